"""Predicting a schedule's latency: from first principles at once, and by XGBoost later."""

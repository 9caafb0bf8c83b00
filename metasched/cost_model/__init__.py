"""Predicting a schedule's latency: an analytic estimate, and the models that correct it."""

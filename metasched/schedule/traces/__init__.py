"""What a schedule records: its steps, and the decisions behind them."""

"""The primitives, as functions from one state to the next. `Schedule` checks and records them."""

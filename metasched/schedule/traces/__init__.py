"""The steps that made a schedule, their decisions, and replaying them."""

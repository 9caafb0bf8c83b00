"""Schedules: their state, primitives, traces and records, and the summary of their loop nests."""

"""Schedules: their state, their primitives, their traces, and the analysis of their loop nests."""

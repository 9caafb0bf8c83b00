"""Searching a design space, and choosing among stored schedules."""

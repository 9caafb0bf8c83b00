"""Building, checking and timing candidates where they can do the tuner no harm."""

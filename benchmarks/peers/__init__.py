"""The libraries and the tuner that metasched is timed against."""

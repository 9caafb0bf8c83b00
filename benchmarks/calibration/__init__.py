"""Measuring the costs behind the estimate. `calibrate.py` is the program."""

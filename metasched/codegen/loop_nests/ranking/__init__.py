"""Top-k and sort as loops: `stage.py` runs over the rows, and each method has a file."""

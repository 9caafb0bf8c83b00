"""The kinds of stage whose points depend on each other. `Form` in `body.py` is their base."""

"""One back end for each kind of hardware, and the functions that turn to a target's own."""

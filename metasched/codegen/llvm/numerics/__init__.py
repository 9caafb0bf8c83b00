"""The arithmetic that takes more than an instruction, written to need no library."""

"""The passes. Each takes a statement tree and gives one that computes the same."""

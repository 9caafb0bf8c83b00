"""Reasoning about expressions: the normal form of indices, their ranges, and proofs."""

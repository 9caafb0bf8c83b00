"""Reasoning about expressions: the normal form of indices, their bounds, and proofs of safety."""

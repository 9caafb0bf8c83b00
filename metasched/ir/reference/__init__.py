"""A workload's meaning, computed with NumPy from its definitions as they were written.

Kernels are judged by it, so its results owe nothing to simplification or lowering.
"""

from metasched.ir.reference.evaluation import evaluate_workload

__all__ = ["evaluate_workload"]

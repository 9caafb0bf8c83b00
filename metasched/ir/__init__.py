"""What a computation is: types, expressions, tensors, workloads and their NumPy meaning."""

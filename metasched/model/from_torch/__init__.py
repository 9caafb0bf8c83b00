"""From PyTorch's ATen graphs to calls of the builder. Importing any part loads PyTorch."""

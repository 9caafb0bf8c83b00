"""The rules for GPUs, one a file."""

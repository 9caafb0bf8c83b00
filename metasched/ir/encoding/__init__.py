"""A workload as JSON: writing it, its key, and reading it with every node checked."""

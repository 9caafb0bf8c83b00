"""One HTML file that shows how a workload or a model was tuned, and why the winner is fast."""

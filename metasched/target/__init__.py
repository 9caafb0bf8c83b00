"""Hardware: this machine, and descriptions of others."""

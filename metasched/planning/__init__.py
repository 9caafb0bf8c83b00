"""How one budget is divided among searches, here or on a service's workers."""

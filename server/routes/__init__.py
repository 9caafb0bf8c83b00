"""The routes, by subject. Each router names the role that it takes."""

"""A model's graph, and its fusion into layers. It belongs to no file format."""

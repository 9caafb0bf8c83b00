"""The points that a stage visits, and whether its reads stay inside their tensors."""

"""The first step of lowering: a schedule's stages, and its bounds checks, as statements."""

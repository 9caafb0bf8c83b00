"""The rule that fuses pipelines of stencils over images, and the parts that it is made of."""

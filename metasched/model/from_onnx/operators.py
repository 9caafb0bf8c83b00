"""Every operator that can be imported."""

from metasched.model.from_onnx import (  # noqa: F401  Each adds its converters.
    arithmetic,
    attention,
    images,
    moving,
    normalization,
    products,
    quantization,
    reducing,
    resizing,
    shapes,
)
from metasched.model.from_onnx.contributed import CONTRIBUTED, CONTRIBUTED_DOMAIN
from metasched.model.from_onnx.node import CONVERTERS

__all__ = [
    "CONTRIBUTED",
    "CONTRIBUTED_DOMAIN",
    "CONVERTERS",
    "EXPANDED",
    "STANDARD_DOMAINS",
    "SUPPORTED",
]

STANDARD_DOMAINS = ("", "ai.onnx")
EXPANDED = frozenset({"GeGLU", "RotaryEmbedding", "SwiGLU"})
"""The standard defines these by other operators, and fusion joins those again."""
SUPPORTED = frozenset({*CONVERTERS, *EXPANDED, "If"})

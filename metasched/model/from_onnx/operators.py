"""Every operator that can be imported."""

import onnx

from metasched.model.from_onnx import (  # noqa: F401  Each adds its converters.
    arithmetic,
    attention,
    images,
    moving,
    normalization,
    products,
    quantization,
    recurrent,
    reducing,
    resizing,
    shapes,
)
from metasched.model.from_onnx.contributed import (  # noqa: F401  And so does each of these.
    fused,
    grouped_query,
    multi_head,
    norms,
    quantized,
    rotary,
)
from metasched.model.from_onnx.contributed.table import (
    BESIDE_THE_STANDARD,
    CONTRIBUTED,
    CONTRIBUTED_DOMAIN,
    Contributed,
)
from metasched.model.from_onnx.node import CONVERTERS

__all__ = [
    "BESIDE_THE_STANDARD",
    "CONTRIBUTED",
    "CONVERTERS",
    "EXPANDED",
    "STANDARD_DOMAINS",
    "SUPPORTED",
    "contributed_as",
]

STANDARD_DOMAINS = ("", "ai.onnx")
EXPANDED = frozenset({"GeGLU", "RotaryEmbedding", "SwiGLU"})
"""The standard defines these by other operators, and fusion joins those again."""
SUPPORTED = frozenset({*CONVERTERS, *EXPANDED, "If"})


def contributed_as(proto: onnx.NodeProto, opset: int) -> Contributed | None:
    """None unless the node is one of ONNX Runtime's own."""
    if proto.domain == CONTRIBUTED_DOMAIN:
        return CONTRIBUTED.get(proto.op_type)
    if proto.domain in STANDARD_DOMAINS and not onnx.defs.has(proto.op_type, opset):
        return BESIDE_THE_STANDARD.get(proto.op_type)
    return None

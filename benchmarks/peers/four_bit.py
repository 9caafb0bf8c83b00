"""The products with 4-bit weights, as ONNX Runtime's `MatMulNBits`."""

from typing import Any

from four_bit import GROUP_SIZE, FourBit
from peers.formulation import Formulation
from peers.in_onnx_runtime import Graph

# It multiplies the rows by a reciprocal, so now and then one rounds to the next int8.
_ROUNDING = {0: 1e-5, 4: 2e-3}


def in_four_bits(product: FourBit, x: Any, *weights: Any) -> Formulation:
    graph = Graph()
    result = graph.MatMulNBits(
        graph.input(x),
        *weights,
        domain="com.microsoft",
        K=product.depth,
        N=product.columns,
        bits=4,
        block_size=GROUP_SIZE,
        accuracy_level=product.level,
    )
    return graph.giving(result)._replace(rounding=_ROUNDING[product.level])

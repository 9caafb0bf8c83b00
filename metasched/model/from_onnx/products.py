"""Matrix products, and their general form."""

from metasched.model.builder.products import einsum, gemm, matmul
from metasched.model.builder.views import matrix_transpose
from metasched.model.from_onnx.node import OnnxNode, converts
from metasched.model.graph.buffers import TensorView


@converts("MatMul")
def _matmul(node: OnnxNode) -> TensorView:
    return matmul(node[0], node[1])


@converts("Gemm")
def general_product(node: OnnxNode) -> TensorView:
    a = matrix_transpose(node[0]) if node("transA") else node[0]
    b = matrix_transpose(node[1]) if node("transB") else node[1]
    return gemm(a, b, node.optional(2), node("alpha"), node("beta"))


@converts("Einsum")
def _einsum(node: OnnxNode) -> TensorView:
    return einsum(node("equation"), node.operands)

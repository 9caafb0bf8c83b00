"""Matrix products, and their general form."""

from metasched.ir.dtypes import DType
from metasched.model.builder.products import einsum, gemm, matmul
from metasched.model.builder.quantization import minus_zero_point
from metasched.model.builder.views import matrix_transpose, reshape
from metasched.model.from_onnx.node import OnnxNode, converts
from metasched.model.graph.buffers import TensorView


@converts("MatMul")
def _matmul(node: OnnxNode) -> TensorView:
    return matmul(node[0], node[1])


@converts("Gemm")
def _gemm(node: OnnxNode) -> TensorView:
    a = matrix_transpose(node[0]) if node("transA") else node[0]
    b = matrix_transpose(node[1]) if node("transB") else node[1]
    return gemm(a, b, node.optional(2), node("alpha"), node("beta"))


@converts("MatMulInteger")
def _integer_matmul(node: OnnxNode) -> TensorView:
    of_rows = node.optional(2)
    if of_rows and of_rows.rank == 1 and node[0].rank > 1:
        of_rows = reshape(of_rows, (of_rows.size, 1))
    a, b = minus_zero_point(node[0], of_rows), minus_zero_point(node[1], node.optional(3))
    return matmul(a, b, DType.INT32)


@converts("Einsum")
def _einsum(node: OnnxNode) -> TensorView:
    return einsum(node("equation"), node.operands)

"""Operators from tensors to tensors. They are written in the public language, so they compose."""

from metasched.ops.activations import elu, gelu, hardswish, leaky_relu, relu, sigmoid, silu, tanh
from metasched.ops.attention import attention
from metasched.ops.broadcasting import add, multiply
from metasched.ops.convolution import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    depthwise_conv2d,
)
from metasched.ops.linear import batch_matmul, dense, matmul
from metasched.ops.movement import pad, transpose
from metasched.ops.normalization import layer_norm, log_softmax, rms_norm, softmax
from metasched.ops.pooling import (
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from metasched.ops.quantized import quantize_weights, quantized_dense
from metasched.ops.recurrent import gru, lstm
from metasched.ops.reductions import argmax, argmin, max, mean, min, norm, prod, sum
from metasched.ops.scans import cummax, cummin, cumprod, cumsum
from metasched.ops.scatters import bincount, histogram, scatter, scatter_add, segment_sum
from metasched.ops.sorting import argsort, sort, top_k
from metasched.ops.state_space import selective_scan

__all__ = [
    "add", "argmax", "argmin", "argsort", "attention", "avg_pool1d", "avg_pool2d", "avg_pool3d",
    "batch_matmul", "bincount", "conv1d", "conv2d", "conv3d", "conv_transpose1d",
    "conv_transpose2d", "conv_transpose3d", "cummax", "cummin", "cumprod", "cumsum", "dense",
    "depthwise_conv2d", "elu", "gelu", "gru", "hardswish", "histogram", "layer_norm", "leaky_relu",
    "log_softmax", "lstm", "matmul", "max", "max_pool1d", "max_pool2d", "max_pool3d", "mean", "min",
    "multiply", "norm", "pad", "prod", "quantize_weights", "quantized_dense", "relu", "rms_norm",
    "scatter", "scatter_add", "segment_sum", "selective_scan", "sigmoid", "silu", "softmax", "sort",
    "sum", "tanh", "top_k", "transpose",
]  # fmt: skip

"""Which of the standard's attributes the converters know.

A newer `onnx` may add one. To ignore it would give a wrong answer, so a node that sets it is
refused.
"""

from collections.abc import Mapping

import onnx

from metasched.errors import ModelError
from metasched.model.from_onnx.operators import SUPPORTED

_WINDOW = "auto_pad dilations kernel_shape pads strides"
_RECURRENT = "activation_alpha activation_beta activations clip direction hidden_size layout"

HEEDED = {
    "ArgMax": "axis keepdims select_last_index",
    "ArgMin": "axis keepdims select_last_index",
    "Attention": "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode "
    "right_window_size scale softcap softmax_precision",
    "AveragePool": f"{_WINDOW} ceil_mode count_include_pad",
    "BatchNormalization": "epsilon training_mode",
    "BitCast": "to",
    "BitShift": "direction",
    "Cast": "to",
    "Celu": "alpha",
    "Clip": "max min",
    "Concat": "axis",
    "Constant": "sparse_value value value_float value_floats value_int value_ints value_string "
    "value_strings",
    "ConstantOfShape": "value",
    "Conv": f"{_WINDOW} group",
    "ConvInteger": f"{_WINDOW} group",
    "ConvTranspose": f"{_WINDOW} group output_padding output_shape",
    "CumProd": "exclusive reverse",
    "CumSum": "exclusive reverse",
    "DepthToSpace": "blocksize mode",
    "DequantizeLinear": "axis block_size output_dtype",
    "Einsum": "equation",
    "Elu": "alpha",
    "EyeLike": "dtype k",
    "Flatten": "axis",
    "GRU": f"{_RECURRENT} linear_before_reset",
    "Gather": "axis",
    "GatherElements": "axis",
    "GatherND": "batch_dims",
    "Gelu": "approximate",
    "Gemm": "alpha beta transA transB",
    "GroupNormalization": "epsilon num_groups stash_type",
    "HardSigmoid": "alpha beta",
    "If": "else_branch then_branch",
    "InstanceNormalization": "epsilon",
    "IsInf": "detect_negative detect_positive",
    "LRN": "alpha beta bias size",
    "LSTM": f"{_RECURRENT} input_forget",
    "LayerNormalization": "axis epsilon stash_type",
    "LeakyRelu": "alpha",
    "LogSoftmax": "axis",
    "LpNormalization": "axis p",
    "MaxPool": f"{_WINDOW} ceil_mode storage_order",
    "Mod": "fmod",
    "OneHot": "axis",
    "Pad": "mode pads value",
    "QLinearConv": f"{_WINDOW} group",
    "QuantizeLinear": "axis block_size output_dtype precision",
    "RMSNormalization": "axis epsilon stash_type",
    "RNN": _RECURRENT,
    "Reshape": "allowzero",
    "Resize": "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
    "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
    "Scatter": "axis",
    "ScatterElements": "axis reduction",
    "ScatterND": "reduction",
    "Selu": "alpha gamma",
    "Shape": "end start",
    "Slice": "axes ends starts",
    "Softmax": "axis",
    "SpaceToDepth": "blocksize mode",
    "Split": "axis num_outputs split",
    "Squeeze": "axes",
    "Swish": "alpha",
    "TensorScatter": "axis mode",
    "ThresholdedRelu": "alpha",
    "TopK": "axis k largest",
    "Transpose": "perm",
    "Trilu": "upper",
    "Unsqueeze": "axes",
    "Upsample": "mode",
} | {name: "axes keepdims noop_with_empty_axes" for name in SUPPORTED if name.startswith("Reduce")}

WITHOUT_EFFECT = {
    # These matter only in training mode, which is refused.
    "BatchNormalization": "momentum",
    "Dropout": "ratio seed",
    # These matter only for floats of 8 bits, which are refused.
    "Cast": "round_mode saturate",
    "CastLike": "round_mode saturate",
    "QuantizeLinear": "saturate",
    # The elements are always computed in float64.
    "Range": "stash_type",
    # The results are always in order.
    "TopK": "sorted",
}


def check_known(schema: onnx.defs.OpSchema, given: Mapping[str, onnx.AttributeProto]) -> None:
    """An unknown attribute at its default asks for what the operator did before it was added."""
    known = f"{HEEDED.get(schema.name, '')} {WITHOUT_EFFECT.get(schema.name, '')}".split()
    value_of = onnx.helper.get_attribute_value
    for name in sorted((given.keys() & schema.attributes.keys()) - set(known)):
        if value_of(given[name]) != value_of(schema.attributes[name].default_value):
            raise ModelError(f"its attribute {name} is not supported")

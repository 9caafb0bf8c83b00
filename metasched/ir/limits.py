"""The stated limits on a workload. Input past one is refused at once."""

MAX_RANK = 16
MAX_REDUCE_AXES = 16
MAX_TUPLE = 16
MAX_STAGES = 10_000
MAX_NODES = 200_000
MAX_NAME_LENGTH = 256
MAX_TENSOR_BYTES = 1 << 40
MAX_JSON_BYTES = 16 << 20

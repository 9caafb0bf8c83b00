"""The stated limits on a workload. Input past one is refused at once."""

from metasched.errors import WorkloadError

MAX_RANK = 16
MAX_REDUCE_AXES = 16
MAX_TUPLE = 16
MAX_CONDITIONS = 1024
MAX_DIMS = 256
MAX_INPUTS = 1024
MAX_STAGES = 10_000
MAX_NODES = 200_000
MAX_NAME_LENGTH = 256
MAX_TENSOR_BYTES = 1 << 40
MAX_JSON_BYTES = 16 << 20


def check_count(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise WorkloadError(f"a workload may have at most {limit} {what}")

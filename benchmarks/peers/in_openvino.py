"""An ONNX graph in OpenVINO, set for the least latency."""

from collections.abc import Callable
from functools import partial
from typing import Any

from peers.formulation import Call


def openvino_call(model: str | bytes, feeds: dict[str, Any], threads: int, floats: str) -> Call:
    return partial(openvino_run(model, feeds, threads, floats), feeds)


def openvino_run(
    model: str | bytes, feeds: dict[str, Any], threads: int, floats: str, **more: str
) -> Callable[[dict[str, Any]], Any]:
    """It takes any inputs of the shapes of `feeds`. With no `feeds`, open sizes stay dynamic.

    `model` is a file's path or its content. `floats` is the least precision, such as "f32".
    `more` are further settings.
    """
    import openvino

    core = openvino.Core()
    graph = core.read_model(model)
    if feeds:
        graph.reshape({name: list(array.shape) for name, array in feeds.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": floats,
        "ENABLE_HYPER_THREADING": True,  # Or it may leave out a virtual machine's cores.
        "ENABLE_CPU_PINNING": False,
    }
    request = core.compile_model(graph, "CPU", settings | more).create_infer_request()
    return lambda given: request.infer(given, share_inputs=True, share_outputs=True).to_tuple()

"""TVM MetaSchedule's side of the race, in a process of its own: tune if need be, then build.

python -m peers.tvm_tuning NAME CACHE_FILE LIBRARY_FOLDER
"""

import json
import os
import sys
import tempfile
import time
import types
from pathlib import Path
from typing import Any

import tvm
from tvm import s_tir
from tvm.s_tir import meta_schedule

import metasched as ms
from peers.tvm_expressions import as_function
from suite import WORKLOADS

TRIALS = 128


def without_gpu_intrinsics() -> None:
    """Each builder process would otherwise spend half a minute importing them."""
    package = types.ModuleType("tvm.s_tir.tensor_intrin")
    package.__path__ = [os.path.join(s_tir.__path__[0], "tensor_intrin")]
    sys.modules[package.__name__] = package


def tune(function: Any, target: Any) -> dict[str, Any]:
    import tvm.s_tir.tensor_intrin.x86  # noqa: F401

    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        cores = ms.Target().threads
        database = meta_schedule.tune_tir(
            function,
            target,
            folder,
            TRIALS,
            builder=meta_schedule.builder.LocalBuilder(
                max_workers=cores, initializer=without_gpu_intrinsics
            ),
            num_tuning_cores=cores,
            seed=0,
        )
        seconds = time.monotonic() - started
        best = meta_schedule.tir_integration.compile_tir(database, function, target)
    return {"seconds": round(seconds, 1), "trace": best.trace.as_json()}


def build(function: Any, target: Any, trace: Any, folder: Path) -> None:
    """`whole` takes the weights as we do. `timed` takes them in the layout that TVM chose."""
    schedule = s_tir.Schedule(tvm.IRModule({"main": function.with_attr("global_symbol", "main")}))
    s_tir.Trace.apply_json_to_schedule(trace, schedule)
    timed = s_tir.transform.RemoveWeightLayoutRewriteBlock(skip_tensor_rewrite=True)(schedule.mod)
    for name, module in (("whole", schedule.mod), ("timed", timed)):
        tvm.tirx.build(module, target).export_library(str(folder / f"{name}.so"))
    described = meta_schedule.arg_info.ArgInfo.from_prim_func(timed["main"])
    arguments = [([int(size) for size in each.shape], str(each.dtype)) for each in described]
    (folder / "arguments.json").write_text(json.dumps(arguments))


def _with_inserted_zeros(workload: ms.Workload) -> ms.Workload:
    """T2D as the MetaSchedule paper has it. On our sub-pixel form, TVM's indices overflow."""
    (x, w), (y,) = workload.inputs, workload.outputs
    padded = ms.ops.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    rh, rw, rc = map(ms.reduce_axis, w.shape[:3])

    def element(n: Any, i: Any, j: Any, c: Any) -> Any:
        on_grid = ((i + rh) % 2 == 0) & ((j + rw) % 2 == 0)
        pixel = ms.where(on_grid, padded[n, (i + rh) // 2, (j + rw) // 2, rc], 0)
        return ms.sum(pixel * w[3 - rh, 3 - rw, rc, c], [rh, rw, rc])

    return ms.Workload([x, w], [ms.compute(y.shape, element)])


def _number(constant: Any) -> Any:
    return constant.value


def main(name: str, cache_file: str, folder: str) -> None:
    without_gpu_intrinsics()
    host, workload, cache = ms.Target(), WORKLOADS[name](), Path(cache_file)
    target = tvm.target.Target({"kind": "llvm", "mcpu": host.cpu_name, "num-cores": host.threads})
    function = as_function(_with_inserted_zeros(workload) if name == "T2D" else workload)
    known = json.loads(cache.read_text()) if cache.exists() else {}
    if known.get(name, {}).get("key") != workload.key:
        known[name] = {"key": workload.key, **tune(function, target)}
        lines = [f'"{each}": {json.dumps(known[each], default=_number)}' for each in known]
        cache.parent.mkdir(exist_ok=True)
        cache.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    build(function, target, json.loads(cache.read_text())[name]["trace"], Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])

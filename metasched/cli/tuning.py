"""`metasched tune`."""

import json
import sys
from typing import Any

from typer import Exit

import metasched
from metasched.cli.display import showing_progress
from metasched.cli.models import ModelFlags, model_in, tune_model
from metasched.cli.options import (
    AsJson,
    Feedback,
    Location,
    Parameters,
    Scheduler,
    Seconds,
    Seed,
    Shapes,
    Source,
    TargetSpec,
    Trials,
    Typical,
    Winograd,
)
from metasched.cli.statuses import INTERRUPTED
from metasched.cli.workloads import load_workload
from metasched.figures import counted, gained, plain, speed
from metasched.search.progress import Progress


def tune(
    source: Source,
    parameters: Parameters = None,
    target: TargetSpec = "cpu",
    trials: Trials = None,
    seconds: Seconds = None,
    database: Location = None,
    seed: Seed = None,
    cluster: Scheduler = None,
    shapes: Shapes = None,
    typical: Typical = None,
    state: Feedback = None,
    winograd: Winograd = True,
    as_json: AsJson = False,
) -> None:
    """Search for a fast schedule and store it. With no budget, stop when nothing improves."""
    options: dict[str, Any] = {"trials": trials, "seconds": seconds, "seed": seed}
    options |= {"database": database, "cluster": cluster}
    if model := model_in(source, parameters, ModelFlags(shapes, typical, state, winograd)):
        return tune_model(model, target, options, as_json=as_json)
    workload = load_workload(source, parameters or ())
    latest, interrupted, gain = Progress(0, 0, None, 0, 0, target), False, None
    try:
        with showing_progress(trials, seconds) as show:

            def report(progress: Progress) -> None:
                nonlocal latest
                show(latest := progress)

            result = metasched.tune(workload, target, progress=report, **options)
        latency, elapsed = result.best.latency if result.best else None, result.seconds
        gain = result.gain
    except KeyboardInterrupt:
        print("interrupted; everything measured so far is stored", file=sys.stderr)
        latency, elapsed, interrupted = latest.best, latest.elapsed, True
    if as_json:
        summary = {"workload": workload.name, "key": workload.key, "target": latest.target}
        figures = {"latency": latency, "gflops": latency and latest.flops / latency / 1e9}
        counts = {"trials": latest.trials, "failures": latest.failures, "seconds": elapsed}
        print(json.dumps(summary | figures | counts | {"interrupted": interrupted, "gain": gain}))
    else:
        failed = f", {latest.failures} failed," if latest.failures else ""
        print(
            f"{plain(workload.name)} {workload.key[:12]}: best {speed(latency, latest.flops)} "
            f"after {counted(latest.trials, 'trial')}{failed} in {elapsed:.1f} s{gained(gain)}"
        )
    if interrupted:
        raise Exit(INTERRUPTED)

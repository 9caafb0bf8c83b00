"""`torch.compile` with our back end, untuned, against Inductor and eager mode."""

import argparse
import copy
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from statistics import geometric_mean
from typing import Any, NamedTuple

import torch
from torch._inductor import config as inductor_config
from torch._subclasses import FakeTensorMode
from torch.nn.functional import cross_entropy
from torch.utils._pytree import tree_leaves

import metasched as ms
from timing import race
from torch_programs import FUNCTIONS, MODELS, TRAINED, Program

_GROUPS = {"models": MODELS, "training": TRAINED, "functions": FUNCTIONS}
_Compile = Callable[[Callable[..., Any]], Callable[..., Any]]


class Side(NamedTuple):
    run: Callable[[], Any]
    first_seconds: float
    results: list[torch.Tensor]


def prepared(program: Program, compile: _Compile, trains: bool) -> Side:
    function, arguments = program[0], tuple(each.clone() for each in program[1])
    run: Callable[[], Any]
    if trains:
        run = _training_step(copy.deepcopy(function), compile, arguments)
    else:
        run = torch.no_grad()(partial(compile(function), *arguments))
    FakeTensorMode.cache_clear()  # Or the second to trace a program would gain from the first.
    started = time.perf_counter()
    results = [each.clone() for each in tree_leaves(run())]
    return Side(run, time.perf_counter() - started, results)


def _training_step(network: Any, compile: _Compile, batch: Sequence[Any]) -> Callable[[], Any]:
    loss = compile(lambda x, labels: cross_entropy(network(x), labels))
    optimizer = torch.optim.SGD(network.parameters(), 1e-4)

    def step() -> list[torch.Tensor]:
        optimizer.zero_grad()
        loss(*batch).backward()
        optimizer.step()
        return [each.grad for each in network.parameters()]

    return step


def arithmetic_in_pytorch(side: Side) -> int:
    with torch.profiler.profile(with_flops=True) as profile:
        side.run()
    return sum(event.flops for event in profile.key_averages())


def error_of(side: Side, eager: Side) -> float:
    pairs = zip(side.results, eager.results, strict=True)
    return max(float((own - theirs).norm() / theirs.norm()) for own, theirs in pairs)


def compare(name: str, program: Program, trains: bool) -> float:
    """Prints a row, and gives our speed over the peer's. In training that is the faster one."""
    torch.compiler.reset()
    eager = prepared(program, lambda function: function, trains)
    untuned = partial(torch.compile, backend="metasched", options={"database": ":memory:"})
    ours = prepared(program, untuned, trains)
    with inductor_config.patch(freezing=not trains):  # Dynamo reads this setting too.
        inductor = prepared(program, torch.compile, trains)
    share = 1 - arithmetic_in_pytorch(ours) / max(arithmetic_in_pytorch(eager), 1)
    of_eager, own, of_inductor = race([eager.run, ours.run, inductor.run])
    ratio = (min(of_eager, of_inductor) if trains else of_inductor) / own
    cells = [
        *(f"{each * 1e3:.3g}" for each in (own, of_inductor, of_eager)),
        f"{ratio:.2f}×",
        f"{ours.first_seconds:.1f}",
        f"{inductor.first_seconds:.1f}",
        f"{share:.0%}",
        f"{error_of(ours, eager):.0e}",
    ]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)
    for each in dict.fromkeys((x.operator, x.reason) for x in ms.torch_fallbacks(clear=True)):
        print("  PyTorch runs {}: {}".format(*each))
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*_GROUPS, *MODELS, *TRAINED, *FUNCTIONS]
    parser.add_argument("names", nargs="*", default=list(_GROUPS), help=", ".join(names))
    parser.add_argument("--warm", action="store_true", help="let Inductor use its cache")
    options = parser.parse_args()
    if unknown := set(options.names) - set(names):
        parser.error(f"there is no program {unknown.pop()}")
    with tempfile.TemporaryDirectory() as folder:
        if not options.warm:
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
        for backend in ("metasched", "inductor"):  # Starting either is not a program's time.
            torch.compile(lambda x: x.sin() + 1, backend=backend)(torch.ones(64))
        print("| Program | metasched, ms | Inductor | Eager | Speed-up |", end=" ")
        print("First result, s | Inductor's | Arithmetic ours | Error |")
        for group, programs in _GROUPS.items():
            chosen = [name for name in programs if {name, group} & set(options.names)]
            torch.manual_seed(0)
            if ratios := [compare(x, programs[x](), programs is TRAINED) for x in chosen]:
                print(f"{group}: {geometric_mean(ratios):.2f}×, least {min(ratios):.2f}×")


if __name__ == "__main__":
    main()

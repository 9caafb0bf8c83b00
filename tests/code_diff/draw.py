"""Draw the corpus again: the benchmarks' workloads, the layers of models, and the fuzzer's."""

import metasched as ms
import networks
from code_diff.corpus import Case, write_corpus
from fuzz.trial import trials_of
from suite import WORKLOADS

CPUS = ["cpu/x86-64-v3/threads=2", "cpu/x86-64-v4/threads=4", "cpu/neoverse-v2/threads=1"]
GPU = "cuda/sm_90"


def sampled(name, workload, targets, samples):
    for target in targets:
        yield Case(f"{name}/untuned", target, workload.to_json(), None)
        space = ms.design_space(workload, target)
        for seed in range(samples):
            yield Case(
                f"{name}/{seed}", target, workload.to_json(), space.sample(seed).trace.to_json()
            )


def of_the_suite():
    for name, make in WORKLOADS.items():
        yield from sampled(f"suite/{name}", make(), [*CPUS, GPU], samples=4)


def of_models():
    models = {
        "resnet": ms.load_onnx(networks.resnet()),
        "decoder": ms.load_onnx(networks.decoder(layers=1, words=5000), {"input_ids": (1, 128)}),
    }
    for name, model in models.items():
        for number, workload in enumerate(model.workloads):
            targets = [CPUS[number % 2], GPU]
            yield from sampled(f"model/{name}-{number}", workload, targets, samples=2)


def of_the_fuzzer(kind, targets, workloads):
    for seed in range(workloads):
        for number, trial in enumerate(trials_of(seed, 3, kind)):
            target = targets[(seed + number) % len(targets)]
            workload = trial.trace.workload.to_json()
            yield Case(f"fuzz/{seed}/{number}", target, workload, trial.trace.to_json())


if __name__ == "__main__":
    write_corpus(
        [
            *of_the_suite(),
            *of_models(),
            *of_the_fuzzer("cpu", [*CPUS, "cpu/x86-64-v2/threads=2"], workloads=500),
            *of_the_fuzzer("cuda", [GPU], workloads=200),
        ]
    )

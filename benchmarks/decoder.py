"""A language model reads a prompt and writes on, against ONNX Runtime and llama.cpp."""

import argparse
import json
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

import metasched as ms
from decoder_files import NAMES, file_of
from metasched.runtime.roofline import roofline_at
from peers.decoders import OnnxRuntimeDecoder

_PROMPT_TOKENS = _WRITTEN_TOKENS = 128
_SUFFIXES = {"float32": ".onnx", "4-bit": "-q4.onnx"}
_TOLERANCES = {"float32": 1e-4, "4-bit": 0.05}
_AVERAGE_PAST = _PROMPT_TOKENS + _WRITTEN_TOKENS // 2
# The libraries keep their threads spinning after a call, which slows whoever comes next.
_PAUSE_SECONDS = 0.15


class Decoder(Protocol):
    """It owns the cache."""

    def reset(self) -> None: ...

    def run(self, inputs: dict[str, Any], /) -> Sequence[Any]: ...


class Rates(NamedTuple):
    """In tokens a second."""

    reading: float
    writing: float


class Text(NamedTuple):
    """`logits` are those that follow the prompt."""

    rates: Rates
    tokens: list[int]
    logits: Any


def generate(decoder: Decoder) -> Text:
    """Greedily. Making each step's inputs and choosing its token count as part of it."""
    length = _PROMPT_TOKENS + _WRITTEN_TOKENS
    mask, positions = np.ones((1, length), np.int64), np.arange(length)[None]
    # Every model here has these tokens.
    new = np.random.default_rng(0).integers(20, 500, (1, _PROMPT_TOKENS))
    decoder.reset()
    tokens, times, past, first_logits = [], [time.perf_counter()], 0, None
    for total in range(_PROMPT_TOKENS, length + 1):
        places = {"attention_mask": mask[:, :total], "position_ids": positions[:, past:total]}
        logits = decoder.run({"input_ids": new, **places})[0]
        first_logits = first_logits if past else logits
        new, past = logits.argmax(-1), total
        tokens.append(new.item())
        times.append(time.perf_counter())
    reading, writing = times[1] - times[0], times[-1] - times[1]
    return Text(Rates(_PROMPT_TOKENS / reading, _WRITTEN_TOKENS / writing), tokens, first_logits)


def _check(ours: Text, theirs: Text, precision: str) -> None:
    error = np.linalg.norm(ours.logits - theirs.logits) / np.linalg.norm(theirs.logits)
    assert error < _TOLERANCES[precision], f"the logits differ by {error:.2g} of their norm"
    # In 4 bits, an activation that rounds the other way soon changes a token.
    if precision == "float32":
        assert ours.tokens == theirs.tokens, f"{ours.tokens} differ from {theirs.tokens}"


def _rates_of(decoder: Decoder) -> Rates:
    return generate(decoder).rates


def _llama_cpp(binaries: Path, path: Path, threads: int, attention: str) -> Rates:
    """It warms up by itself, and writes after a prompt as the others do."""
    command = [str(binaries / "llama-bench"), "-m", str(path), "-t", str(threads), "-fa", attention]

    def rate(prompt: int, written: int, past: int) -> float:
        sizes = ["-p", str(prompt), "-n", str(written), "-d", str(past), "-r", "1", "-o", "json"]
        output = subprocess.run([*command, *sizes], check=True, capture_output=True).stdout
        return float(json.loads(output)[0]["avg_ts"])

    return Rates(rate(_PROMPT_TOKENS, 0, 0), rate(0, _WRITTEN_TOKENS, _PROMPT_TOKENS))


def _race(contenders: dict[str, list[Callable[[], Rates]]], rounds: int) -> dict[str, Rates]:
    """Medians over alternating rounds. Each phase counts the contender's best settings for it."""
    seen: defaultdict[Callable[[], Rates], list[Rates]] = defaultdict(list)
    for _ in range(rounds):
        for setting in (each for settings in contenders.values() for each in settings):
            time.sleep(_PAUSE_SECONDS)
            seen[setting].append(setting())
    medians = {x: list(map(statistics.median, zip(*seen[x], strict=True))) for x in seen}
    return {
        name: Rates(*(max(medians[each][phase] for each in settings) for phase in range(2)))
        for name, settings in contenders.items()
    }


def _bytes_for_a_token(path: Path) -> int:
    """The weights that are not merely looked up, and the cache at its average length."""
    import onnx

    graph = onnx.load(path).graph
    read_whole = {name for node in graph.node if node.op_type != "Gather" for name in node.input}
    weights = sum(len(each.raw_data) for each in graph.initializer if each.name in read_whole)
    shapes = [each.type.tensor_type.shape.dim for each in graph.input if "past" in each.name]
    cache = sum(heads.dim_value * _AVERAGE_PAST * width.dim_value for _, heads, _, width in shapes)
    return int(weights + 4 * cache)


def _ours(path: Path, options: argparse.Namespace) -> Decoder:
    database = path.with_suffix(".db")
    typical = {"batch_size": 1, "sequence_length": _PROMPT_TOKENS}
    typical["past_sequence_length"] = _PROMPT_TOKENS
    model = ms.load_onnx(path, typical=typical, state=True)
    if not options.resume:
        database.unlink(missing_ok=True)
    if options.seconds:
        ms.tune_model(model, seconds=options.seconds, database=database)
    return ms.compile_model(model, database=database if database.exists() else ":memory:").start()


def measure(precision: str, options: argparse.Namespace) -> list[str]:
    path, target = file_of(options.model, _SUFFIXES[precision], options.out), ms.Target()
    ours = _ours(path, options)
    theirs = [OnnxRuntimeDecoder(path, target.threads, binds=each) for each in (False, True)]
    text = generate(ours)
    for each in theirs:
        _check(text, generate(each), precision)
    contenders: dict[str, list[Callable[[], Rates]]] = {
        "metasched": [partial(_rates_of, ours)],
        "ONNX Runtime": [partial(_rates_of, each) for each in theirs],
    }
    if options.llama and precision == "4-bit":
        gguf = file_of(options.model, "-q4.gguf", options.out)
        bench = partial(_llama_cpp, options.llama, gguf, target.threads)
        contenders["llama.cpp, Q4_0"] = [partial(bench, attention) for attention in "01"]
    rates, moved = _race(contenders, options.rounds), _bytes_for_a_token(path)
    own, bandwidth = rates["metasched"], roofline_at(target, moved).bandwidth
    rows = []
    for name, (reading, writing) in rates.items():
        cells = [precision, name, f"{reading:.0f}", f"{writing:.1f}"]
        if name == "metasched":
            cells += ["", "", f"{writing * moved / bandwidth:.0%} of {bandwidth / 1e9:.1f} GB/s"]
        else:
            cells += [f"{own.reading / reading:.2f}", f"{own.writing / writing:.2f}", ""]
        rows.append(f"| {' | '.join(cells)} |")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("precisions", nargs="*", help=f"any of: {', '.join(_SUFFIXES)}")
    parser.add_argument("--model", choices=NAMES, default=NAMES[0])
    parser.add_argument("--seconds", type=float, default=120, help="of tuning for each file")
    parser.add_argument("--rounds", type=int, default=5, help="of which the median counts")
    parser.add_argument("--llama", type=Path, help="a folder that holds llama.cpp's llama-bench")
    parser.add_argument("--out", type=Path, default=Path("build/decoder"), help="a folder")
    parser.add_argument("--resume", action="store_true", help="keep the last run's records")
    options = parser.parse_args()
    if unknown := [each for each in options.precisions if each not in _SUFFIXES]:
        parser.error(f"no precision is named {unknown[0]!r}; --help lists them")
    if options.llama and not (options.llama / "llama-bench").is_file():
        parser.error(f"{options.llama} holds no llama-bench")
    print(
        "| Weights | Runtime | Reading, tokens/s | Writing, tokens/s | Our speed-up, reading "
        "| Our speed-up, writing | Share of the bandwidth, writing |",
        "|---|---|--:|--:|--:|--:|--:|",
        sep="\n",
    )
    for precision in options.precisions or _SUFFIXES:
        print(*measure(precision, options), sep="\n", flush=True)


if __name__ == "__main__":
    main()

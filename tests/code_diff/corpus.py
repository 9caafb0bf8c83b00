"""The stored traces. They are data, so that two commits lower exactly the same schedules."""

import json
import lzma
from pathlib import Path
from typing import NamedTuple

CORPUS = Path(__file__).with_name("corpus.jsonl.xz")


class Case(NamedTuple):
    """A workload and a trace, as JSON. With no trace, it stands for the untuned choice."""

    name: str
    target: str
    workload: str
    trace: str | None


def read_corpus():
    with lzma.open(CORPUS, "rt") as lines:
        return [Case(*json.loads(line)) for line in lines]


def write_corpus(cases):
    with lzma.open(CORPUS, "wt", preset=9) as file:
        file.writelines(f"{json.dumps(case)}\n" for case in cases)

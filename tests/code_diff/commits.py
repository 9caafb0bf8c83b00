"""Lowering cases with another commit's code. What a commit gave is kept for the next run."""

import os
import pickle
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

from code_diff import lowering
from code_diff.lowering import Lowered

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "build" / "code-diff"
_CASES_PER_PROCESS = 200


def lowered_here(cases):
    return _lowered_with(ROOT, cases)


def lowered_at(revision, cases):
    commit = _git("rev-parse", "--verify", f"{revision}^{{commit}}").decode().strip()
    cache = FOLDER / f"{commit}.pickle"
    known = pickle.loads(cache.read_bytes()) if cache.exists() else {}
    if missing := [case for case in cases if case not in known]:
        with tempfile.TemporaryDirectory() as tree:
            archive = _git("archive", commit, "metasched")
            subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
            known |= dict(zip(missing, _lowered_with(tree, missing), strict=True))
        FOLDER.mkdir(parents=True, exist_ok=True)
        cache.write_bytes(pickle.dumps(known))
    return [known[case] for case in cases]


def _git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT)


def _lowered_with(tree, cases):
    environment = os.environ | {"PYTHONPATH": f"{tree}{os.pathsep}{ROOT / 'tests'}"}

    def in_a_process(start):
        batch = pickle.dumps(cases[start : start + _CASES_PER_PROCESS])
        command = [sys.executable, "-P", lowering.__file__]
        return pickle.loads(subprocess.check_output(command, input=batch, env=environment))

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        batches = pool.map(in_a_process, range(0, len(cases), _CASES_PER_PROCESS))
        return [Lowered(*each) for each in chain.from_iterable(batches)]

"""Objects that the first release pickled still load."""

import subprocess
import sys
from pathlib import Path

PROGRAM = """
import pickle, sys
with open(sys.argv[1], "rb") as file:
    old = pickle.load(file)

import numpy as np
import metasched as ms
assert old["kernel"](np.ones(4, np.float32)).tolist() == [1, 2, 3, 4]
assert old["workload"].key == old["kernel"].workload.key
assert old["schedule"].trace == old["trace"] and "vectorize" in str(old["trace"])
assert old["target"] == ms.Target("cpu/x86-64-v3", threads=2)
assert ms.build(old["schedule"], old["target"]).source
assert old["record"].latency > 0 and old["record"].in_model is False
"""


def test_in_a_process_that_has_not_imported_the_package():
    path = Path(__file__).with_name("objects.pickle")
    subprocess.run([sys.executable, "-c", PROGRAM, path], check=True)

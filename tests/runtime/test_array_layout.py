"""NumPy's structs are read directly only where their layout is the expected one."""

import subprocess
import sys

import pytest

from metasched.runtime.array_layout import OFFSETS, Offsets, fit_numpy


def test_the_installed_numpy_has_the_expected_layout():
    assert fit_numpy(OFFSETS)


@pytest.mark.parametrize("field", Offsets._fields)
def test_every_other_place_for_a_field_is_refused(field):
    others = {*range(-8, 200, 4), 1 << 40} - {getattr(OFFSETS, field)}
    assert [x for x in others if fit_numpy(OFFSETS._replace(**{field: x}))] == []


@pytest.mark.large
def test_kernels_work_when_the_offsets_are_wrong():
    program = """if True:
        import numpy as np, metasched as ms
        from metasched.runtime import array_layout
        right = array_layout.OFFSETS
        array_layout.OFFSETS = right._replace(data=right.rank, dtype=right.flags)
        kernel = ms.compile(ms.Workload.from_op("matmul", m=20, n=20, k=20))
        a = np.arange(400, dtype=np.float32).reshape(20, 20)
        for n in range(5):
            np.testing.assert_equal(kernel(a, np.eye(20, dtype=np.float32) * n), a * n)
    """
    subprocess.run([sys.executable, "-c", program], check=True)

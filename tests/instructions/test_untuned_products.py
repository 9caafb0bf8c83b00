"""What the rules make of whole products for other processors, at sizes that nothing divides."""

import re

import pytest

import metasched as ms
from support.c_programs import ARM, call_on_arm, needs
from support.guarded import Judge
from support.repeated import extreme_numbers, outputs_of


def matmul(first="uint8", second="int8"):
    x, w = ms.placeholder((49, 203), first), ms.placeholder((203, 99), second, constant=True)
    total = "float32" if x.dtype.is_float else "int32"
    return ms.Workload([x, w], [ms.ops.matmul(x, w, out_dtype=total)])


def convolution(first="uint8", second="int8"):
    x = ms.placeholder((1, 13, 11, 35), first)
    w = ms.placeholder((3, 3, 35, 21), second, constant=True)
    return ms.Workload([x, w], [ms.ops.conv2d(x, w, stride=2, padding=1)])


def busiest_loop(assembly, mnemonic):
    """The lines of the loop without inner branches that has most of the instruction."""
    loops = re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)*?)\t(?:j|b\.)\w+\t\1$", assembly, re.MULTILINE)
    return max((body for _, body in loops), key=lambda body: body.count(mnemonic)).splitlines()


@pytest.mark.parametrize(
    ("target", "types", "mnemonic"),
    [
        ("alderlake", ("uint8", "int8"), "vpdpbusd"),
        ("cascadelake", ("int16", "int16"), "vpdpwssd"),
        ("znver4", ("bfloat16", "bfloat16"), "vdpbf16ps"),
        ("neoverse-n1", ("int8", "int8"), "sdot"),
        ("neoverse-v2", ("uint8", "int8"), "usmmla"),
    ],
)
def test_the_inner_loop_only_loads_and_multiplies(target, types, mnemonic):
    assembly = ms.compile(matmul(*types), f"cpu/{target}/threads=1").assembly
    on_vectors = [x for x in busiest_loop(assembly, mnemonic) if re.search(r"mm\d|\b[vq]\d", x)]
    others = [line for line in on_vectors if mnemonic not in line]
    assert len(others) < len(on_vectors) / 2
    assert all(re.match(r"\t(ld|vmov|v\w*broadcast)", line) for line in others), others
    assert not any(re.search(r"%rsp|\[sp", line) for line in on_vectors)


@needs(*ARM)
@pytest.mark.parametrize(
    ("target", "make", "types"),
    [
        ("neoverse-n1", convolution, ("uint8", "int8")),
        ("neoverse-v2", matmul, ("int8", "int8")),
        pytest.param("neoverse-n1", matmul, ("uint8", "uint8"), marks=pytest.mark.large),
        pytest.param("neoverse-v2", convolution, ("uint8", "int8"), marks=pytest.mark.large),
        pytest.param("neoverse-v2", matmul, ("bfloat16", "bfloat16"), marks=pytest.mark.large),
    ],
)
def test_they_are_right_on_arm_under_emulation(target, make, types, tmp_path):
    workload = make(*types)
    kernel = ms.compile(workload, f"cpu/{target}/threads=2")
    assert re.search(r"(dot|mmla)\t", kernel.assembly)
    (x, w), outputs = extreme_numbers(workload), outputs_of(workload)
    bound = kernel.bind(**{workload.names[workload.inputs[1]]: w})
    assert call_on_arm(bound, tmp_path, [x], outputs) is None
    assert Judge(workload, [x, w]).expectation.mismatch(outputs) is None


def test_both_operands_may_make_the_same_reads():
    x, y = ms.placeholder((7, 35), "uint8"), ms.placeholder((35, 18), "int8", constant=True)
    k = ms.reduce_axis(35)

    def squared_distance(i, j):
        difference = x[i, k].astype("int32") - y[k, j]
        return ms.sum(difference * difference, k)

    workload = ms.Workload([x, y], [ms.compute((7, 18), squared_distance)])
    kernel = ms.compile(workload)
    arrays = extreme_numbers(workload)
    assert Judge(workload, arrays).expectation.mismatch([kernel(*arrays)]) is None

"""How far apart two commits' results for one case are."""

import difflib
import re
from collections import Counter
from enum import Enum

import metasched as ms
from metasched.codegen.cuda.nvrtc import compile_cubin
from metasched.codegen.llvm.machine import assembly

# The names that the emitters number: LLVM's values and labels, and CUDA's variables.
_NUMBERED = re.compile(r"(?<![\w.])(%t|v|own|loop|then|else|after|unreached|(?<=int )i)\d+\b")


class Verdict(Enum):
    SAME = "the same"
    SAME_MACHINE_CODE = "other text, the same machine code"
    SAME_INSTRUCTIONS = "the same instructions, in another order or other registers"
    OTHER_CODE = "other code"
    OTHER_CHOICE = "another untuned choice"
    FAILS = "fails at one commit only"


def verdict(case, old, new):
    if old.text == new.text:
        return Verdict.SAME
    if old.failed or new.failed:
        return Verdict.FAILS
    if case.trace is None:
        return Verdict.OTHER_CHOICE
    target = ms.Target(case.target)
    if target.kind == "cuda":
        before, after = (compile_cubin(each.text, target.gpu.sm).code for each in (old, new))
        return Verdict.SAME_MACHINE_CODE if before == after else Verdict.OTHER_CODE
    before, after = (_instructions(assembly(each.text, target)) for each in (old, new))
    if before == after:
        return Verdict.SAME_MACHINE_CODE
    same = _mnemonics(before) == _mnemonics(after)
    return Verdict.SAME_INSTRUCTIONS if same else Verdict.OTHER_CODE


def _instructions(listing):
    return [line for line in listing.splitlines() if re.match(r"\t[a-z]", line)]


def _mnemonics(instructions):
    return Counter(line.split()[0] for line in instructions)


def difference(old, new):
    """Without the values' numbers, which one new line would change in all the lines after it."""
    before, after = (_NUMBERED.sub(r"\1", each.text).splitlines() for each in (old, new))
    return "\n".join(difflib.unified_diff(before, after, "before", "after", lineterm=""))

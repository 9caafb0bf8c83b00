"""Joining an export's modules."""

from llvmlite import binding

import metasched as ms
from metasched.runtime.export.linking import linked
from metasched.runtime.export.processors import with_needed_features

PART = """
@text = constant [5 x i8] c"@run\\00"
declare i32 @getpid()
define weak i32 @shared() { ret i32 0 }
define internal i32 @"an odd name"() { %id = call i32 @getpid() ret i32 %id }
define i32 @run() { %id = call i32 @"an odd name"() ret i32 %id }
"""
MAIN = """
declare i32 @one.run()
declare i32 @other.run()
define i32 @run() { call i32 @one.run() %id = call i32 @other.run() ret i32 %id }
"""


def test_parts_are_renamed_and_hidden_but_for_what_is_weak():
    module = binding.parse_assembly(linked(MAIN, {"one": PART, "other": PART}))
    module.verify()
    symbols = {x.name: x.linkage.name for x in [*module.functions, *module.global_variables]}
    hidden = [f"{x}.{y}" for x in ("one", "other") for y in ("text", "an odd name", "run")]
    public = {"run": "external", "getpid": "external", "shared": "weak_any"}
    assert symbols == public | dict.fromkeys(hidden, "internal")


def test_text_that_looks_like_a_symbol_stays_text():
    assert 'c"@run\\00"' in linked("", {"one": PART})


def test_every_function_of_a_kernel_may_use_the_targets_instructions():
    """One that was passed over would still be right, but slow."""
    target = ms.Target("cpu/x86-64-v3", threads=2)
    source = ms.compile(ms.Workload.from_op("softmax"), target).source
    module = binding.parse_assembly(with_needed_features(source, target))
    defined = [function for function in module.functions if not function.is_declaration]
    assert len(defined) > 2
    assert all(b"+avx2" in b" ".join(function.attributes) for function in defined)

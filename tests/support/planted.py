"""Code generators that spoil the candidates that a rule has marked."""

import re
from dataclasses import replace

from metasched.codegen import pipeline
from metasched.codegen.cuda import pipeline as cuda_pipeline
from metasched.ir.nodes import Const

BODIES = {
    "crash": "store volatile i32 0, ptr inttoptr (i64 8 to ptr)\nret i32 0",
    "timeout": "br label %spin\nspin:\nbr label %spin",
    "wrong": "ret i32 0",
    "build": "this is not LLVM",
}
CUDA_LINES = {
    "crash": "*(volatile int*)8 = 0;",
    "timeout": "for (;;) { __syncthreads(); }",
    "wrong": "return;",
    "build": "this is not CUDA",
}
FAULTS = [*BODIES, "memory"]


class Mark:
    """One candidate for each mark, the first one likeliest."""

    def __init__(self, marks):
        self.marks = marks

    def apply(self, schedule, stage):
        schedule.annotate(stage, "fault", schedule.sample_categorical(self.marks))
        return [schedule]


def generate(schedule, target):
    program, fault = pipeline.generate(schedule, target), _fault_of(schedule)
    if fault == "memory":
        return replace(program, scratch_bytes=Const(8 << 30))
    if fault not in BODIES:
        return program
    spoiled = f"define i32 @run(ptr %a, ptr %b, ptr %c, ptr %d) {{\n{BODIES[fault]}\n}}"
    return replace(program, source=program.source.replace("@run(", "@unused(") + spoiled)


def generate_cuda(schedule, target):
    program, fault = cuda_pipeline.generate(schedule, target), _fault_of(schedule)
    if fault == "memory":
        return replace(program, scratch_bytes=(Const(1 << 44),))
    first = CUDA_LINES.get(fault, "")
    return replace(program, source=re.sub(r"(kernel0\([^)]*\) \{)", rf"\1 {first}", program.source))


def _fault_of(schedule):
    (fault,) = {step.args[2] for step in schedule.trace.steps if step.primitive == "annotate"}
    return fault


def generate_with_one_wrong_element(schedule, target):
    """For a float32 workload of two inputs. The element lies some way into the output."""
    if _fault_of(schedule) != "wrong":
        return generate(schedule, target)
    program = pipeline.generate(schedule, target)
    spoiled = """
        define i32 @run(ptr %buffers, ptr %dims, ptr %scratch, ptr %pool) {
          %status = call i32 @sound(ptr %buffers, ptr %dims, ptr %scratch, ptr %pool)
          %slot = getelementptr ptr, ptr %buffers, i64 2
          %output = load ptr, ptr %slot
          %element = getelementptr float, ptr %output, i64 1234567
          store float 0.5, ptr %element
          ret i32 %status
        }"""
    return replace(program, source=program.source.replace("@run(", "@sound(") + spoiled)

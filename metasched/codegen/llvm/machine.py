"""From LLVM IR text to machine code."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

from llvmlite import binding
from llvmlite.binding.newpassmanagers import NewPassManager

from metasched.forks import LLVM_LOCK
from metasched.target.target import Target

with LLVM_LOCK:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()


def compile_object(source: str, target: Target) -> bytes:
    """A position-independent object file."""
    with _optimized(source, target, _machine) as (machine, module):
        return bytes(machine.emit_object(module))


def compile_for_family(source: str, target: Target) -> bytes:
    """For the oldest processor of the target's kind, except in functions that ask for more."""
    with _optimized(source, target, _oldest_machine) as (machine, module):
        return bytes(machine.emit_object(module))


def assembly(source: str, target: Target) -> str:
    with _optimized(source, target, _machine) as (machine, module):
        return str(machine.emit_assembly(module))


@contextmanager
def _optimized(
    source: str, target: Target, machine_for: Callable[[Target], Any]
) -> Iterator[tuple[Any, Any]]:
    # A context keeps every constant and type that it has seen, so each module gets its own.
    with (
        LLVM_LOCK,
        binding.create_context() as context,
        binding.parse_assembly(source, context) as module,
    ):
        machine = machine_for(target)
        module.triple = target.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        _run_passes(module, machine)
        yield machine, module


def enabled_features(target: Target) -> list[str]:
    """As LLVM takes them, each after a plus."""
    # LLVM splits `vpdpwssd` in two to shorten a chain, though a tile has other totals to work on.
    tuning = ["fast-dpwssd"] if target.features & {"avxvnni", "avx512vnni"} else []
    return [f"+{name}" for name in (*sorted(target.features), *tuning)]


@lru_cache(maxsize=16)
def _machine(target: Target) -> Any:
    features = enabled_features(target) + [f"-{name}" for name in sorted(target.missing_features)]
    return binding.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu_name, features=",".join(features), opt=3, reloc="pic", codemodel="small"
    )


def _oldest_machine(target: Target) -> Any:
    binding.initialize_native_asmparser()
    cpu = "x86-64" if target.triple.startswith("x86_64") else "generic"
    return binding.Target.from_triple(target.triple).create_target_machine(
        cpu=cpu, opt=3, reloc="pic", codemodel="small"
    )


def _run_passes(module: Any, machine: Any) -> None:
    """The emitter has vectorized and unrolled already; -O3 would only take three times as long."""
    with ExitStack() as stack:
        options = stack.enter_context(binding.create_pipeline_tuning_options())
        builder = stack.enter_context(binding.create_pass_builder(machine, options))
        passes = binding.create_new_module_pass_manager()
        # In llvmlite 0.50 an empty `_dispose` shadows this one, so `close` frees nothing.
        stack.callback(passes.detach)
        stack.callback(NewPassManager._dispose, passes)
        passes.add_always_inliner_pass()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, builder)

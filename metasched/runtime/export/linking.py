"""Joining LLVM modules into one, in which only the main module's symbols are public."""

from collections.abc import Mapping
from typing import Any

from llvmlite import binding
from llvmlite.binding import Linkage

from metasched.forks import LLVM_LOCK


def linked(main: str, parts: Mapping[str, str]) -> str:
    """`main` declares what it uses of each part as `<the part's key>.<name>`.

    A part's weak symbols keep their names and stay public, so that a program's linker merges them.
    """
    with (
        LLVM_LOCK,
        binding.create_context() as context,
        binding.parse_assembly(main, context) as whole,
    ):
        public = {symbol.name for symbol in _definitions(whole)}
        for prefix, source in parts.items():
            with binding.parse_assembly(source, context) as part:
                for symbol in _definitions(part):
                    if symbol.linkage != Linkage.weak_any:
                        symbol.name = f"{prefix}.{symbol.name}"
                whole.link_in(part)
        # Linking resolves only external symbols, so they are hidden after it.
        for symbol in _definitions(whole):
            if symbol.linkage == Linkage.external and symbol.name not in public:
                symbol.linkage = Linkage.internal
        return str(whole)


def _definitions(module: Any) -> list[Any]:
    symbols = [*module.functions, *module.global_variables]
    return [symbol for symbol in symbols if not symbol.is_declaration]

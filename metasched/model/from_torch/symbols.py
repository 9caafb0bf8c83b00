"""What PyTorch knows of its symbolic sizes, and where a call finds their values."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import sympy
import torch
from torch import fx

from metasched.ir.open_sizes import Size, is_open, open_size
from metasched.model.from_torch.sizes import Symbols, expression_of, hint_of, sizes_in
from metasched.model.graph.assumptions import require_at_least


class Source(NamedTuple):
    """An input that is the size itself, or with an `axis` a tensor that has it."""

    node: fx.Node
    axis: int | None


class GraphSymbols(NamedTuple):
    """Of a graph's inputs. A symbol that is not among them depends on the data."""

    sizes: dict[sympy.Symbol, Size]
    sources: dict[str, Source]
    ranges: dict[sympy.Symbol, Any]

    @classmethod
    def of(cls, inputs: Iterable[fx.Node]) -> "GraphSymbols":
        found = cls({}, {}, {})
        for node in inputs:
            value = node.meta.get("val")
            sizes = sizes_in(value) if isinstance(value, torch.Tensor | torch.SymInt) else ()
            for axis, size in enumerate(sizes):
                symbol = expression_of(size)
                if isinstance(size, int) or not symbol.is_Symbol or symbol in found.sizes:
                    continue
                bounds = size.node.shape_env.var_to_range[symbol]
                # A plain integer may be negative, which no open size is.
                if size.node.hint is not None and bounds.lower >= 0:
                    found.sizes[symbol] = open_size(symbol.name, max(hint_of(size), 1))
                    found.ranges[symbol] = bounds
                    is_tensor = isinstance(value, torch.Tensor)
                    found.sources[symbol.name] = Source(node, axis if is_tensor else None)
        return found


def require_ranges(symbols: Symbols, ranges: Mapping[sympy.Symbol, Any]) -> None:
    """PyTorch has traced for these ranges. Its lower bound of 2 also serves 1, and so do we."""
    for symbol, size in symbols.items():
        if bounds := ranges.get(symbol):
            least = int(bounds.lower)
            reason = f"a size within the range for which it was exported, not {size}"
            reason = "" if is_open(size) else reason
            require_at_least(size, min(least, 1) if least <= 2 else least, reason)
            if bounds.upper.is_Integer:
                require_at_least(int(bounds.upper), size, reason)

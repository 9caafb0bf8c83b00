"""From what a user gives as `state=` to the output that feeds each such input."""

from collections.abc import Mapping, Sequence

from metasched.errors import ArgumentError, unknown_choice

_USUAL_NAMES = (
    ("past_key_values*", "present*"),
    ("past*", "present*"),
    ("*0", "*n"),
    ("*0", "*_n"),
    ("*_0", "*_n"),
    ("h", "hn"),
    ("c", "cn"),
    ("state", "stateN"),
    ("*", "new_*"),
    ("*", "next_*"),
)


def state_pairs(state: object, inputs: Sequence[str], outputs: Sequence[str]) -> dict[str, str]:
    """In the order of the inputs."""
    if state is None or state is False:
        return {}
    pairs = _usual(inputs, outputs) if state is True else _named(state, inputs, outputs)
    fed_by: dict[str, str] = {}
    for name, output in pairs.items():
        if fed_by.setdefault(output, name) != name:
            raise ArgumentError(f"{output!r} cannot feed both {fed_by[output]!r} and {name!r}")
    return {name: pairs[name] for name in inputs if name in pairs}


def _usual(inputs: Sequence[str], outputs: Sequence[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for patterns in _USUAL_NAMES:
        for name, output in _matches(*patterns, inputs).items():
            if output in outputs:
                pairs.setdefault(name, output)
    if not pairs:
        raise ArgumentError(
            "state=True finds no usual names, such as past.0.key and present.0.key; "
            "name the state, as in state={'input': 'output'}"
        )
    return pairs


def _named(state: object, inputs: Sequence[str], outputs: Sequence[str]) -> dict[str, str]:
    if not isinstance(state, Mapping) or not all(
        isinstance(name, str) for pair in state.items() for name in pair
    ):
        raise ArgumentError(f"state must be True, or like {{'h0': 'hn'}}, not {state!r:.80}")
    pairs: dict[str, str] = {}
    for given, wanted in state.items():
        # A star may also be part of a name.
        found = {given: wanted} if given in inputs else _matches(given, wanted, inputs)
        if not found:
            raise ArgumentError(f"state names an {unknown_choice('input', given, inputs)}")
        for name, output in found.items():
            if output not in outputs:
                raise ArgumentError(f"state names an {unknown_choice('output', output, outputs)}")
            if pairs.setdefault(name, output) != output:
                raise ArgumentError(f"both {pairs[name]!r} and {output!r} would feed {name!r}")
    return pairs


def _matches(pattern: str, output_pattern: str, inputs: Sequence[str]) -> dict[str, str]:
    """A star stands for the same text in both."""
    before, star, after = pattern.partition("*")
    if not star:
        return {pattern: output_pattern} if pattern in inputs else {}
    tails = {name: name.removeprefix(before) for name in inputs if name.startswith(before)}
    return {
        name: output_pattern.replace("*", tail.removesuffix(after), 1)
        for name, tail in tails.items()
        if tail.endswith(after)
    }

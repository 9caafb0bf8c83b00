"""Counts, durations, sizes and rates, as people type them."""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from typer import BadParameter, Option

_NUMBER = r"(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:[eE][+-]?\d{1,3})?"
_WITH_UNIT = re.compile(rf"([+-]?{_NUMBER})\s*([A-Za-z]*)")
_TIME_PART = re.compile(rf"({_NUMBER})\s*([a-z]+)\s*")
_CLOCK = re.compile(r"(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:[, ]\d{3})+")

# A small m could be minutes or thousandths.
_MULTIPLES = {"": 1, "k": 10**3, "K": 10**3, "M": 10**6}
_SECONDS = {
    **dict.fromkeys(["ms", "msec", "millisecond", "milliseconds"], 0.001),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86400),
}
_MEGABYTES = {
    **dict.fromkeys(["k", "kb", "kib"], 1 / 1024),
    **dict.fromkeys(["", "m", "mb", "mib"], 1),
    **dict.fromkeys(["g", "gb", "gib"], 1024),
}


def quantity(
    read: Callable[[str], float], help: str, least: float = -math.inf, most: float = math.inf
) -> Any:
    """An option whose text one of this module's functions reads."""

    def parse(given: object) -> float:
        value = read(str(given).strip())  # The default comes this way too, as a number.
        if not least <= value <= most:
            wanted = f"at least {least}" if value < least else f"at most {most}"
            raise BadParameter(f"it must be {wanted}, not {value}")
        return value

    return Option(parser=parse, metavar=read.__name__.upper(), help=help)


def count(text: str) -> int:
    if re.fullmatch(r"[1-9]\d{0,2}\.000", text):
        small, large = text.removesuffix(".000"), text.replace(".", "")
        raise BadParameter(f"{text!r} is ambiguous; write {small} or {large}")
    number = _multiplied(re.sub("[, ]", "", text) if _THOUSANDS.fullmatch(text) else text)
    if number is None or number != number.to_integral_value():
        raise _refusal(text, "a whole number", "500, 1e3 or 2k")
    return int(number)


def duration(text: str) -> float:
    """In seconds."""
    if re.fullmatch(rf"[+-]?{_NUMBER}", text):
        return float(text)
    if clock := _CLOCK.fullmatch(text):
        hours, minutes, seconds = map(float, clock.groups())
        return 3600 * hours + 60 * minutes + seconds
    if unclear := re.fullmatch(r"(\d+):([0-5]\d)", text):
        first, second = unclear.groups()
        raise BadParameter(f"{text!r} is ambiguous; write {first}m{second}s or {first}h{second}m")
    parts = _TIME_PART.findall(text.lower())
    scales = [_SECONDS.get(unit, 0) for _, unit in parts]
    is_all_parts = parts and not _TIME_PART.sub("", text.lower())
    # Each unit is known, and smaller than the one before it.
    if not (is_all_parts and all(scales) and scales == sorted(set(scales), reverse=True)):
        raise _refusal(text, "a duration", "90, 1.5s, 2m or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)


def megabytes(text: str) -> float:
    match = _WITH_UNIT.fullmatch(text.lower())
    if not match or match[2] not in _MEGABYTES:
        raise _refusal(text, "a size", "8, 512KB or 1GB")
    return float(match[1]) * _MEGABYTES[match[2]]


def rate(text: str) -> float:
    """In events a second."""
    if text.lower().removeprefix("+") in ("inf", "infinity"):
        return math.inf
    amount, slash, period = text.partition("/")
    number = _multiplied(amount.strip())
    seconds = _SECONDS.get(period.strip().lower()) if slash else 1
    if number is None or seconds is None:
        raise _refusal(text, "a rate", "100, 2k or 600/min")
    return float(number) / seconds


def _multiplied(text: str) -> Decimal | None:
    """Exact, so that 1.1k is whole."""
    match = _WITH_UNIT.fullmatch(text)
    if not match or match[2] not in _MULTIPLES:
        return None
    return Decimal(match[1]) * _MULTIPLES[match[2]]


def _refusal(text: str, kind: str, examples: str) -> BadParameter:
    return BadParameter(f"{text[:80]!r} is not {kind}; write it like {examples}")

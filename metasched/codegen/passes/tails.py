"""The cases of a tile at the end of its axis: a tail of one known size, or a few ranges of sizes.

A guard's constraint is `room + inner`. `room` is what the loops outside the tile leave, and `inner`
falls as the tile's own loops go on.
"""

from collections.abc import Mapping

from metasched.codegen.passes.versions import Case
from metasched.integers import ceil_div, round_up
from metasched.ir.algebra import index
from metasched.ir.nodes import FALSE, TRUE, Const, Node


def tail_cases(room: Node, inner_parts: Mapping[Node, Node], least_room: int) -> list[Case] | None:
    """A full tile, the one partial tile and an empty one, as far as they can occur.

    `inner_parts` has the `inner` of each guard. None means that partial tiles have several sizes.
    """
    step = index.alignment(room)[0]
    if not step:
        return None
    room_for_all = -min(inner.lo for inner in inner_parts.values())
    room_for_any = -max(inner.hi for inner in inner_parts.values())
    first_room = round_up(least_room, step)
    first_partial = max(round_up(room_for_any, step), first_room)
    partial_rooms = range(first_partial, min(room_for_all, room.hi + 1), step)
    if partial_rooms[1:]:
        return None

    cases = [Case(_has_room(room, room_for_all), dict.fromkeys(inner_parts, TRUE))]
    for amount in partial_rooms:
        fixed_guards = {
            guard: index.nonnegative(index.shift(inner, amount))
            for guard, inner in inner_parts.items()
        }
        cases.append(Case(_has_room(room, amount), fixed_guards))
    if first_room < first_partial:
        return [*cases, Case(TRUE, dict.fromkeys(inner_parts, FALSE))]
    # No tile is empty, so the last case needs no test.
    return [*cases[:-1], Case(TRUE, cases[-1].known)]


def open_tail_cases(
    room: Node, inner_parts: Mapping[Node, Node], least_room: int, unit: int, most_ranges: int
) -> list[Case]:
    """A full tile, and partial ones in a few ranges of sizes, for a tail that a dim decides.

    `unit` is the room that one row or one vector takes. Each range's guards see the room clamped
    to it, so that unrolling settles them for all but the last few units.
    """
    room_for_all = -min(inner.lo for inner in inner_parts.values())
    room_for_any = -max(inner.hi for inner in inner_parts.values())
    units = max(ceil_div(room_for_all - room_for_any, unit), 1)
    cases = [Case(_has_room(room, room_for_all), dict.fromkeys(inner_parts, TRUE))]
    too_much = room_for_all
    for ranges_left in reversed(range(1, min(most_ranges, units) + 1)):
        units -= ceil_div(units, ranges_left)
        least = room_for_any + units * unit if units else least_room
        clamped = index.minimum(index.maximum(room, Const(least)), Const(too_much - 1))
        guards = {
            guard: index.nonnegative(index.add(clamped, inner))
            for guard, inner in inner_parts.items()
        }
        cases.append(Case(_has_room(room, least) if units else TRUE, guards))
        too_much = least
    return cases


def _has_room(room: Node, amount: int) -> Node:
    return index.nonnegative(index.shift(room, -amount))

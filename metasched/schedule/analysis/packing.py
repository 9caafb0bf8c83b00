"""What a schedule keeps of its constants, so that several schedules can share one copy."""

from metasched.schedule.analysis.constants import constant_groups
from metasched.schedule.analysis.fingerprint import digest_of, of_expressions
from metasched.schedule.analysis.storage import Storage
from metasched.schedule.analysis.summary import Group
from metasched.schedule.body import Body, Buffer, Role

Contents = int
"""Equal for buffers of one workload that hold the same values at the same places, in a process."""

Packing = dict[Contents, int]
"""The constant inputs and the prepared buffers that each call reads, with their bytes."""

# A table of sums or scales may come on top of the weights, but never a second copy of them.
_SPARE_SHARE, _SPARE_BYTES = 1 / 16, 256


def prepared_contents(prepared: list[Group]) -> dict[Buffer, Contents]:
    """For the buffers that these constant groups leave behind. Their loops make no difference."""
    bodies = {
        buffer: nest.stage.body
        for group in prepared
        for nest in group.nests.values()
        for buffer in nest.stage.body.outputs
    }
    meanings: dict[Buffer, int] = {}

    def meaning(buffer: Buffer) -> int:
        if buffer not in bodies:
            return buffer.slot
        if buffer not in meanings:
            body = bodies[buffer]
            sources = {each: meaning(each) for each in body.reads}
            formula = _formula(body, sources)
            meanings[buffer] = digest_of((formula, body.outputs.index(buffer), buffer.dtype.value))
        return meanings[buffer]

    return {
        buffer: digest_of((meaning(buffer), _arrangement(storage)))
        for group in prepared
        for buffer, storage in results_of(group).items()
    }


def results_of(group: Group) -> dict[Buffer, Storage]:
    """The buffers that outlast the group."""
    return {
        buffer: storage
        for id, storage in group.storage.items()
        if storage.site is None
        for buffer in group.nests[id].stage.body.outputs
    }


def reads_of(group: Group) -> set[Buffer]:
    return {buffer for nest in group.nests.values() for buffer in nest.stage.body.reads}


def packing_of(groups: list[Group]) -> Packing:
    prepared = constant_groups(groups)
    contents = prepared_contents(prepared)
    storages = {buffer: x for group in prepared for buffer, x in results_of(group).items()}
    packing: Packing = {}
    for buffer in set[Buffer]().union(*(reads_of(x) for x in groups if x not in prepared)):
        if buffer in contents:
            packing[contents[buffer]] = storages[buffer].size.hi * buffer.dtype.itemsize
        elif buffer.role is Role.INPUT and buffer.constant:
            packing[buffer.slot] = Storage.dense(buffer).size.hi * buffer.dtype.itemsize
    return packing


def shares(packing: Packing, kept: Packing) -> bool:
    """Whether a schedule with this packing needs next to nothing beside what is kept anyway."""
    more = sum(size for contents, size in packing.items() if contents not in kept)
    return more <= max(_SPARE_SHARE * sum(kept.values()), _SPARE_BYTES)


def _formula(body: Body, sources: dict[Buffer, int]) -> object:
    positions = {axis.variable: position for position, axis in enumerate(body.axes)}
    extents = [axis.extent for axis in body.axes]
    combining = (*body.combiner.results, *body.combiner.identity) if body.combiner else ()
    parts = extents, body.terms, body.conditions, body.roots, combining
    form = body.form and (body.form.noun, body.form.settings)
    return form, len(body.spatial), of_expressions(parts, positions, sources.__getitem__)


def _arrangement(storage: Storage) -> object:
    windows = [(window.base, window.width) for window in storage.region]
    return storage.layout, storage.alignment, of_expressions(windows, {})

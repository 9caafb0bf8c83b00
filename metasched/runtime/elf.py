"""Loading an x86-64 object file into this process, without LLVM.

LLVM takes more memory than a small model's weights, and a process that finds its code in the cache
has no other use for it. This knows what LLVM writes for position-independent code, and no more.
"""

import ctypes
import mmap
import struct
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from metasched.integers import round_up

# 64 bits, little-endian; a relocatable file, for x86-64.
_IDENTITY, _KIND_AND_MACHINE = b"\x7fELF\2\1", struct.pack("<HH", 1, 62)
_SECTION, _SYMBOL, _RELOCATION = map(struct.Struct, ("<IIQQQQIIQQ", "<IBBHQQ", "<QIIq"))
_SYMBOLS, _RELOCATIONS, _ZEROS, _UNWINDING = 2, 4, 8, 0x70000001
_WRITTEN, _LOADED, _THREAD_LOCAL = 1, 2, 0x400
_ABSOLUTE, _RELATIVE, _CALL, _THROUGH_TABLE = 1, 2, 4, (9, 41, 42)
# `jmp [rip + 2]`, and the address that it reads. Code reaches all that lies far away through one.
_JUMP, _STUB_BYTES = b"\xff\x25\2\0\0\0\xcc\xcc", 16


class UnknownObjectError(Exception):
    """It needs more than this loader knows."""


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_bytes: int


class _Symbol(NamedTuple):
    """`section` is 0 for one that the process must have."""

    name: str
    section: int
    offset: int


class _Layout(NamedTuple):
    """Offsets: a stub for each symbol, code and constants, then from `data` on what is written."""

    sections: dict[int, int]
    data: int
    size: int


class LoadedObject:
    def __init__(self, code: bytes) -> None:
        sections = _sections_of(code)
        symbols = _symbols_of(code, sections)
        layout = _layout_of(sections, len(symbols))
        self._size, self._base = layout.size, _new_pages(layout.size)
        try:
            places = [_place_of(each, layout, self._base) for each in symbols]
            image = _image_of(code, sections, layout, places, self._base)
            ctypes.memmove(self._base, bytes(image), len(image))
            if _libc().mprotect(self._base, layout.data, mmap.PROT_READ | mmap.PROT_EXEC):
                raise UnknownObjectError("its pages cannot be made executable")
        except BaseException:
            self.close()
            raise
        self._addresses = {x.name: at for x, at in zip(symbols, places, strict=True) if x.section}

    def get_function_address(self, name: str) -> int:
        return self._addresses.get(name, 0)

    def close(self) -> None:
        _libc().munmap(self._base, self._size)


def _sections_of(code: bytes) -> list[_Section]:
    if not code.startswith(_IDENTITY) or code[16:20] != _KIND_AND_MACHINE:
        raise UnknownObjectError("it is no ELF object for x86-64")
    start, count = struct.unpack_from("<Q12xH", code, 40)
    table = code[start : start + count * _SECTION.size]
    return [_Section(*each) for each in _SECTION.iter_unpack(table)]


def _contents(code: bytes, section: _Section) -> bytes:
    return code[section.offset : section.offset + section.size]


def _symbols_of(code: bytes, sections: list[_Section]) -> list[_Symbol]:
    (table,) = (each for each in sections if each.kind == _SYMBOLS)
    names = _contents(code, sections[table.link])
    return [
        _Symbol(names[name : names.index(0, name)].decode(errors="replace"), section, offset)
        for name, _, _, section, offset, _ in _SYMBOL.iter_unpack(_contents(code, table))
    ]


def _layout_of(sections: list[_Section], symbols: int) -> _Layout:
    offsets, ends, end = {}, [], symbols * _STUB_BYTES
    for wanted in (_LOADED, _LOADED | _WRITTEN):
        for number, section in enumerate(sections):
            if section.flags & _THREAD_LOCAL or section.alignment > mmap.PAGESIZE:
                raise UnknownObjectError("a section needs a place of its own")
            if section.flags & (_LOADED | _WRITTEN) == wanted and section.kind != _UNWINDING:
                offsets[number] = round_up(end, max(section.alignment, 1))
                end = offsets[number] + section.size
        ends.append(end := round_up(end, mmap.PAGESIZE))
    return _Layout(offsets, *ends)


def _place_of(symbol: _Symbol, layout: _Layout, base: int) -> int:
    """0 if it has none, as with the name of the source file."""
    if symbol.section in layout.sections:
        return base + layout.sections[symbol.section] + symbol.offset
    if symbol.section or not symbol.name:
        return 0
    return _libc().dlsym(None, symbol.name.encode()) or 0


def _image_of(
    code: bytes, sections: list[_Section], layout: _Layout, places: list[int], base: int
) -> bytearray:
    """It ends before the last zeros, so that their pages take no memory until they are used."""
    image = bytearray(b"".join(_JUMP + struct.pack("<Q", each) for each in places))
    for number, offset in layout.sections.items():
        if sections[number].kind != _ZEROS:
            image += bytes(offset - len(image)) + _contents(code, sections[number])
    for offset, kind, symbol, addend in _relocations(code, sections, layout):
        place, stub = places[symbol], base + symbol * _STUB_BYTES
        is_near = base <= place <= base + layout.size
        if not place:
            raise UnknownObjectError("this process lacks one of its symbols")
        if kind == _ABSOLUTE:
            struct.pack_into("<Q", image, offset, place + addend)
            continue
        if kind in _THROUGH_TABLE:
            place = stub + len(_JUMP)
        elif kind == _CALL and not is_near:
            place = stub
        elif not (kind in (_CALL, _RELATIVE) and is_near):
            raise UnknownObjectError(f"it has a relocation of type {kind}")
        struct.pack_into("<i", image, offset, place + addend - (base + offset))
    return image


def _relocations(
    code: bytes, sections: list[_Section], layout: _Layout
) -> Iterator[tuple[int, int, int, int]]:
    """Each one's offset in the image, its type, its symbol's number, and its addend."""
    for table in sections:
        if table.kind == _RELOCATIONS and table.info in layout.sections:
            for offset, kind, symbol, addend in _RELOCATION.iter_unpack(_contents(code, table)):
                yield layout.sections[table.info] + offset, kind, symbol, addend


def _new_pages(size: int) -> int:
    access, sharing = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    address: int = _libc().mmap(None, size, access, sharing, -1, 0)
    if address == -1:
        raise MemoryError(f"{size} bytes of code cannot be mapped")
    return address


@cache
def _libc() -> ctypes.CDLL:
    libc, pointer, size, flag = ctypes.CDLL(None), ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    libc.mmap.argtypes = [pointer, size, flag, flag, flag, ctypes.c_int64]
    libc.mmap.restype = ctypes.c_ssize_t
    libc.mprotect.argtypes, libc.munmap.argtypes = [pointer, size, flag], [pointer, size]
    libc.dlsym.argtypes, libc.dlsym.restype = [pointer, ctypes.c_char_p], pointer
    return libc

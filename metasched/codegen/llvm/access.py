"""The instructions that read and write memory: scalar, contiguous, strided and scattered."""

from collections.abc import Iterable, Sequence

from metasched.codegen.llvm.builder import Function, Value, constant, type_name
from metasched.codegen.llvm.control import either
from metasched.codegen.llvm.masked import MaskedAccess
from metasched.ir.dtypes import DType

_ZEROS = "@zeros = private constant [512 x i8] zeroinitializer, align 64"


def stored_type(dtype: DType) -> DType:
    return DType.INT8 if dtype is DType.BOOL else dtype


def vector_of(numbers: Iterable[int], dtype: DType = DType.INT32) -> Value:
    items = [str(constant(number, dtype)) for number in numbers]
    return Value(dtype, len(items), f"<{', '.join(items)}>")


def element_address(function: Function, dtype: DType, base: str, offset: Value) -> str:
    """A vector of offsets gives a vector of addresses."""
    return function.assign(f"getelementptr {type_name(stored_type(dtype))}, ptr {base}, {offset}")


def or_zeros(function: Function, address: str, valid: Value) -> str:
    """The address if it is valid, and else one that any vector can be read from."""
    function.module.definitions["zeros"] = _ZEROS
    return function.assign(f"select {valid}, ptr {address}, ptr @zeros")


def load(function: Function, dtype: DType, lanes: int, address: str, mask: Value | None) -> Value:
    stored = stored_type(dtype)
    instruction = f"load {type_name(stored, lanes)}, ptr {address}, align {stored.itemsize}"
    if mask:
        instruction = MaskedAccess("load", stored, lanes).call(function.module, address, mask)
    return _from_stored(function, function.emit(stored, lanes, instruction), dtype)


def load_strided(
    function: Function, dtype: DType, lanes: int, address: str, stride: int, mask: Value | None
) -> Value:
    first = min(0, stride * (lanes - 1))
    places = [lane * stride - first for lane in range(lanes)]
    width = 1 << max(places).bit_length()
    spread = [places.index(place) if place in places else lanes for place in range(width)]
    if mask:
        wide_mask = shuffle(function, mask, spread)
    else:
        wide_mask = vector_of((lane < lanes for lane in spread), DType.BOOL)
    start = element_address(function, dtype, address, constant(first, DType.INT64))
    return shuffle(function, load(function, dtype, width, start, wide_mask), places)


def gather(
    function: Function, dtype: DType, lanes: int, addresses: str, mask: Value | None
) -> Value:
    stored = stored_type(dtype)
    mask = mask or constant(True, DType.BOOL, lanes)
    instruction = MaskedAccess("gather", stored, lanes).call(function.module, addresses, mask)
    return _from_stored(function, function.emit(stored, lanes, instruction), dtype)


def store(function: Function, value: Value, address: str, mask: Value | None) -> None:
    value = _to_stored(function, value)
    align = value.dtype.itemsize
    if mask and "avx512f" in function.module.features and type_name(value.dtype).startswith("i"):
        mask = _opaque(function, mask)
    if mask:
        masked = MaskedAccess("store", value.dtype, value.lanes)
        function.line(masked.call(function.module, address, mask, value.ref))
    else:
        function.line(f"store {value}, ptr {address}, align {align}")


def store_past_cache(function: Function, value: Value, address: str) -> None:
    """A non-temporal store needs an aligned address. Any other gets a plain one."""
    value = _to_stored(function, value)
    size = value.lanes * value.dtype.itemsize
    number = function.assign(f"ptrtoint ptr {address} to i64")
    excess = function.assign(f"and i64 {number}, {size - 1}")
    for is_aligned in either(function, function.emit(DType.BOOL, 1, f"icmp eq i64 {excess}, 0")):
        hints = f"{size}, !nontemporal !{{i32 1}}" if is_aligned else value.dtype.itemsize
        function.line(f"store {value}, ptr {address}, align {hints}")


def store_first(function: Function, value: Value, address: str, count: int) -> None:
    """The first lanes, in one plain store for each binary digit of their count."""
    if value.lanes == 1:
        value = function.broadcast(value, max(1 << (count - 1).bit_length(), 2))
    if count == value.lanes:
        return store(function, value, address, None)
    done = 0
    while done < count:
        width = 1 << ((count - done).bit_length() - 1)
        if width == 1:
            piece = function.emit(value.dtype, 1, f"extractelement {value}, i32 {done}")
        else:
            piece = shuffle(function, value, range(done, done + width))
        start = element_address(function, value.dtype, address, constant(done, DType.INT64))
        store(function, piece, start, None)
        done += width


def scatter(function: Function, value: Value, addresses: str, mask: Value | None) -> None:
    value, lanes = _to_stored(function, value), value.lanes
    mask = mask or constant(True, DType.BOOL, lanes)
    masked = MaskedAccess("scatter", value.dtype, lanes)
    function.line(masked.call(function.module, addresses, mask, value.ref))


def _opaque(function: Function, mask: Value) -> Value:
    """LLVM 22 drops the narrowing from a narrowing store whose mask it knows to have one lane."""
    bits, word = f"i{mask.lanes}", "i64"
    packed = function.assign(f"bitcast {mask} to {bits}")
    wide = packed if bits == word else function.assign(f"zext {bits} {packed} to {word}")
    hidden = function.assign(
        f'call i64 asm "", "=r,0"(i64 {wide}) nounwind willreturn memory(none)'
    )
    narrow = hidden if bits == word else function.assign(f"trunc i64 {hidden} to {bits}")
    return function.emit(DType.BOOL, mask.lanes, f"bitcast {bits} {narrow} to {mask.type}")


def prefetch(function: Function, address: str) -> None:
    function.line(f"call void @llvm.prefetch.p0(ptr {address}, i32 0, i32 3, i32 1)")


def shuffle(
    function: Function, value: Value, lanes: Sequence[int], second: Value | None = None
) -> Value:
    """Lane numbers past the vector's end are those of the second, which by default is zero."""
    if _repeats_a_word(value, lanes):
        # Arm has no vector as short as a word, so LLVM would widen the lanes and narrow them again.
        word = function.emit(DType.INT32, 1, f"bitcast {value} to i32")
        words, result = function.broadcast(word, len(lanes) // value.lanes), len(lanes)
        return function.emit(
            value.dtype, result, f"bitcast {words} to {type_name(value.dtype, result)}"
        )
    other = second or f"{value.type} zeroinitializer"
    instruction = f"shufflevector {value}, {other}, {vector_of(lanes)}"
    return function.emit(value.dtype, len(lanes), instruction)


def _repeats_a_word(value: Value, lanes: Sequence[int]) -> bool:
    is_word = value.lanes * value.dtype.itemsize == 4 and value.dtype is not DType.BOOL
    copies = len(lanes) // value.lanes
    return is_word and copies > 1 and list(lanes) == [*range(value.lanes)] * copies


def _from_stored(function: Function, value: Value, dtype: DType) -> Value:
    if dtype is not DType.BOOL:
        return value
    return function.emit(dtype, value.lanes, f"icmp ne {value}, zeroinitializer")


def _to_stored(function: Function, value: Value) -> Value:
    if value.dtype is not DType.BOOL:
        return value
    widened = type_name(DType.INT8, value.lanes)
    return function.emit(DType.INT8, value.lanes, f"zext {value} to {widened}")

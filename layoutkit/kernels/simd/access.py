"""Loads and stores. Each takes an optional `count`: only that many lanes touch memory, and the rest load as zero."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from layoutkit.kernels import host
from layoutkit.kernels.simd.arithmetic import at_least, at_most, dtype_of, lane_numbers
from layoutkit.kernels.simd.bridge import unrolled
from layoutkit.kernels.simd.control import address, either
from layoutkit.kernels.simd.values import (
    I32,
    Pointer,
    Tile,
    builder,
    call_llvm,
    cast,
    element_type,
    integer,
    type_suffix,
)


@unrolled
def load(pointer: Pointer, lanes: int | None = None, count: Any = None) -> Tile:
    """One vector; by default, one register's worth."""
    return load_rows(pointer, 0, 1, lanes, count)


@unrolled
def store(pointer: Pointer, vector: Tile, count: Any = None) -> None:
    store_rows(pointer, 0, vector, count)


@unrolled
def load_rows(pointer: Pointer, step: Any, rows: int, lanes: int | None = None, count: Any = None) -> Tile:
    """A tile whose row r is at `pointer + r * step`, or at `pointer + step[r]` if the step is a table."""
    kind = ir.VectorType(element_type(pointer.dtype), lanes or pointer.lanes)
    sources = _row_addresses(pointer, step, rows, kind)

    def whole() -> Tile:
        return Tile(pointer.dtype, [builder().load(source, align=1) for source in sources])

    def part() -> Tile:
        name, mask, zeros = f"llvm.masked.load.{type_suffix(kind)}.p0", _first(count, kind.count), kind(None)
        return Tile(pointer.dtype, [call_llvm(name, kind, source, I32(1), mask, zeros) for source in sources])

    return either(_is_whole(count, kind.count), whole, part)


@unrolled
def store_rows(pointer: Pointer, step: Any, tile: Tile, count: Any = None) -> None:
    """The reverse of `load_rows`."""
    kind = ir.VectorType(element_type(pointer.dtype), tile.lanes)
    rows = list(zip(tile.registers, _row_addresses(pointer, step, tile.rows, kind), strict=True))

    def whole() -> None:
        for register, destination in rows:
            builder().store(register, destination, align=1)

    def part() -> None:
        mask = _first(count, tile.lanes)
        for register, destination in rows:
            call_llvm("llvm.masked.store.{}.p0", ir.VoidType(), register, destination, I32(1), mask)

    either(_is_whole(count, tile.lanes), whole, part)


@unrolled
def stream_rows(pointer: Pointer, step: Any, tile: Tile) -> None:
    """Store past the caches. Each row must be aligned to a register, and the kernel must end with `fence`."""
    kind = tile.registers[0].type
    alignment = min(tile.lanes * tile.bits // 8, host.VECTOR_BYTES)
    for register, destination in zip(tile.registers, _row_addresses(pointer, step, tile.rows, kind), strict=True):
        instruction = builder().store(register, destination, align=alignment)
        instruction.set_metadata("nontemporal", builder().module.add_metadata([I32(1)]))


@unrolled
def fence() -> None:
    """Make streamed stores visible to other threads."""
    builder().fence("seq_cst")


@unrolled
def take_next(counter: Pointer) -> Tile:
    """Add one to a counter that threads share, and return what it held."""
    return Tile(counter.dtype, [builder().atomic_rmw("add", counter.address, integer(1), "monotonic")])


@unrolled
def prefetch(pointer: Pointer, level: int = 1) -> None:
    """Start fetching a line into the cache of this level. Any address is safe."""
    line = builder().bitcast(pointer.address, cgutils.voidptr_t)
    call_llvm("llvm.prefetch.p0", ir.VoidType(), line, I32(0), I32(4 - level), I32(1))


@unrolled
def local(like: Any, count: int) -> Pointer:
    """A few aligned elements on the kernel's stack; some threads have small stacks, so keep it to 32 KB in all."""
    dtype = dtype_of(like)
    with builder().goto_entry_block():
        slots = builder().alloca(element_type(dtype), count)
    slots.align = host.LINE_BYTES
    return Pointer(dtype, slots)


@unrolled
def words(values: tuple[Any, ...]) -> Pointer:
    """Integers and pointers, side by side on the kernel's stack. A named tuple so stored is a record."""
    slots = local("int64", len(values))
    for slot, value in enumerate(values):
        slots[slot] = address(value)
    return slots


@unrolled
def pointer_to(like: Any, address: Any) -> Pointer:
    """An address, or another pointer, as a pointer to this dtype."""
    kind = element_type(dtype_of(like)).as_pointer()
    if isinstance(address, Pointer):
        return Pointer(dtype_of(like), builder().bitcast(address.address, kind))
    return Pointer(dtype_of(like), builder().inttoptr(integer(address), kind))


def _row_addresses(pointer: Pointer, step: Any, rows: int, kind: ir.Type) -> list[ir.Value]:
    offsets = [step[row] if isinstance(step, Pointer | tuple | list) else row * step for row in range(rows)]
    return [builder().bitcast((pointer + offset).address, kind.as_pointer()) for offset in offsets]


def _is_whole(count: Any, lanes: int) -> Any:
    """Whether to do without a mask. AVX-512's masks are free, so there it is not worth a branch."""
    return count is None or (not (host.AVX512 and isinstance(count, Tile)) and count >= lanes)


def _first(count: Any, lanes: int) -> ir.Value:
    return (lane_numbers(lanes) < at_least(at_most(cast(count, types.int64), lanes), 0)).register

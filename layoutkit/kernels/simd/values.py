"""The values that an `unrolled` function computes with. Each operation on one emits LLVM instructions."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from layoutkit.kernels import host

I32, I64 = ir.IntType(32), ir.IntType(64)

_builders: list[ir.IRBuilder] = []  # Numba's compiler lock makes one stack enough


def builder() -> ir.IRBuilder:
    return _builders[-1]


@contextmanager
def emitting_to(target: ir.IRBuilder) -> Iterator[None]:
    _builders.append(target)
    try:
        yield
    finally:
        _builders.pop()


def element_type(dtype: types.Type) -> ir.Type:
    if isinstance(dtype, types.Float):
        return {16: ir.HalfType, 32: ir.FloatType, 64: ir.DoubleType}[dtype.bitwidth]()
    return ir.IntType(1 if dtype == types.boolean else dtype.bitwidth)


def call_llvm(name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Call an LLVM intrinsic. In the name, `{}` stands for the suffix of the first argument's type."""
    if "{}" in name:
        name = name.format(type_suffix(arguments[0].type))
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder().call(cgutils.get_or_insert_function(builder().module, signature, name), arguments)


def type_suffix(kind: ir.Type) -> str:
    return f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name


def _arithmetic(for_floats: str | None, for_signed: str, for_unsigned: str | None = None) -> tuple[Any, Any]:
    def emit(x: Any, y: Any) -> "Tile":
        dtype = common_dtype(x, y)
        if isinstance(dtype, types.Float) and for_floats:
            # `contract` allows fused multiply-add, and nothing that would lose a NaN or an infinity.
            return elementwise(lambda a, b: getattr(builder(), for_floats)(a, b, flags=["contract"]), x, y)
        name = for_signed if getattr(dtype, "signed", True) else for_unsigned or for_signed
        return elementwise(getattr(builder(), name), x, y)

    return emit, lambda x, y: emit(y, x)


def _comparison(symbol: str) -> Any:
    def emit(x: Any, y: Any) -> "Tile":
        dtype = common_dtype(x, y)
        if isinstance(dtype, types.Float):
            compare = builder().fcmp_unordered if symbol == "!=" else builder().fcmp_ordered
        else:
            compare = builder().icmp_signed if getattr(dtype, "signed", False) else builder().icmp_unsigned
        return elementwise(lambda a, b: compare(symbol, a, b), x, y, result=types.boolean)

    return emit


class Tile:
    """Rows of vectors, held in registers. A vector is a tile of one row, and a scalar one with no lanes.

    Operators work lane by lane. Scalars and single rows are broadcast, and take the dtype of the vectors.
    """

    def __init__(self, dtype: types.Type, registers: Sequence[ir.Value]) -> None:
        self.dtype = dtype
        self.registers = list(registers)

    @property
    def rows(self) -> int:
        return len(self.registers)

    @property
    def lanes(self) -> int:
        return getattr(self.registers[0].type, "count", 0)

    @property
    def bits(self) -> int:
        """The width of one element."""
        return self.dtype.bitwidth

    @property
    def register(self) -> ir.Value:
        (only,) = self.registers
        return only

    def __getitem__(self, rows: int | slice) -> "Tile":
        return Tile(self.dtype, self.registers[rows] if isinstance(rows, slice) else [self.registers[rows]])

    def __iter__(self) -> Iterator["Tile"]:
        return map(self.__getitem__, range(self.rows))

    def __bool__(self) -> bool:
        raise TypeError("an unrolled function cannot branch on a run-time value; use `where`, `when` or `either`")

    def __neg__(self) -> "Tile":
        return elementwise(builder().fneg, self) if isinstance(self.dtype, types.Float) else 0 - self

    def __abs__(self) -> "Tile":
        return elementwise(lambda a: call_llvm("llvm.fabs.{}", a.type, a), self)

    def __invert__(self) -> "Tile":
        return self ^ -1

    __add__, __radd__ = _arithmetic("fadd", "add")
    __sub__, __rsub__ = _arithmetic("fsub", "sub")
    __mul__, __rmul__ = _arithmetic("fmul", "mul")
    __truediv__, __rtruediv__ = _arithmetic("fdiv", "sdiv", "udiv")  # integers truncate
    __mod__, __rmod__ = _arithmetic(None, "srem", "urem")
    __and__, __rand__ = _arithmetic(None, "and_")
    __or__, __ror__ = _arithmetic(None, "or_")
    __xor__, __rxor__ = _arithmetic(None, "xor")
    __lshift__, __rlshift__ = _arithmetic(None, "shl")
    __rshift__, __rrshift__ = _arithmetic(None, "ashr", "lshr")
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_comparison, ("<", "<=", ">", ">=", "==", "!="))


OPERATORS = "add sub mul truediv and_ or_ xor lshift rshift lt le gt ge eq ne neg invert getitem"


class Pointer:
    """The address of an element. `p + n` moves it by elements, and `p[n]` reads or writes one."""

    def __init__(self, dtype: types.Type, address: ir.Value) -> None:
        self.dtype = dtype
        self.address = address

    @property
    def lanes(self) -> int:
        """How many of these elements fill a register."""
        return host.VECTOR_BYTES * 8 // self.dtype.bitwidth

    @property
    def line(self) -> int:
        """How many of them fill a cache line."""
        return host.LINE_BYTES * 8 // self.dtype.bitwidth

    def __add__(self, elements: Any) -> "Pointer":
        return Pointer(self.dtype, builder().gep(self.address, [integer(elements)]))

    def __sub__(self, elements: Any) -> "Pointer":
        return self + -elements

    def __getitem__(self, index: Any) -> Any:
        return Tile(self.dtype, [builder().load((self + index).address)])

    def __setitem__(self, index: Any, value: Any) -> None:
        builder().store(cast(value, self.dtype).register, (self + index).address)


class Record:
    """A read-only record in memory, with fields of eight bytes. `records[n]` is the n-th of a table."""

    def __init__(self, kind: Any, address: ir.Value) -> None:
        self._kind = kind
        self._address = address

    def __getitem__(self, index: Any) -> Any:
        return Record(self._kind, builder().gep(self._address, [integer(index * len(self._kind.fields))]))

    def __getattr__(self, name: str) -> Any:
        if name not in self._kind.fields:
            raise AttributeError(f"{self._kind.label} has no field {name!r}")
        field = self._kind.fields[name]
        word = builder().load(builder().gep(self._address, [I64(list(self._kind.fields).index(name))]))
        word.set_metadata("invariant.load", builder().module.add_metadata([]))  # so stores do not force a reload
        if isinstance(field, types.Number):
            return Tile(field, [builder().bitcast(word, element_type(field))])
        if isinstance(field, types.CPointer):
            return Pointer(field.dtype, builder().inttoptr(word, element_type(field.dtype).as_pointer()))
        return Record(field, builder().inttoptr(word, I64.as_pointer()))


def common_dtype(*operands: Any) -> types.Type:
    """The dtype of the first vector; among scalars, that of the first float; and otherwise int64."""
    tiles = [x for x in operands if isinstance(x, Tile)]
    for tile in sorted(tiles, key=lambda tile: not tile.lanes):
        if tile.lanes or isinstance(tile.dtype, types.Float):
            return tile.dtype
    if any(isinstance(x, float) for x in operands):
        return types.float64
    return tiles[0].dtype if tiles and len({tile.dtype for tile in tiles}) == 1 else types.int64


def cast(value: Any, dtype: types.Type) -> Tile:
    """The value converted as C would. A Python number becomes a scalar."""
    element = element_type(dtype)
    if not isinstance(value, Tile):
        return Tile(dtype, [element(float(value) if isinstance(dtype, types.Float) else operator.index(value))])
    target = ir.VectorType(element, value.lanes) if value.lanes else element
    source, signed = value.dtype, getattr(value.dtype, "signed", False)
    if value.registers[0].type == target:
        return Tile(dtype, value.registers)
    widens = source == types.boolean or source.bitwidth < dtype.bitwidth
    if isinstance(dtype, types.Float):
        from_float = isinstance(source, types.Float)
        name = ("fpext" if widens else "fptrunc") if from_float else "sitofp" if signed else "uitofp"
    elif isinstance(source, types.Float):
        name = "fptosi" if dtype.signed else "fptoui"
    else:
        name = ("sext" if signed else "zext") if widens else "trunc"
    return Tile(dtype, [getattr(builder(), name)(register, target) for register in value.registers])


def integer(value: Any) -> ir.Value:
    return cast(value, types.int64).register


def broadcast(value: Any, dtype: types.Type, rows: int, lanes: int) -> Tile:
    """The value as a tile of this dtype and size."""
    tile = cast(value, dtype)
    registers = tile.registers
    if lanes and not tile.lanes:
        vector, first = ir.VectorType(element_type(dtype), lanes), ir.Constant(ir.VectorType(I32, lanes), None)
        inserted = [builder().insert_element(ir.Constant(vector, None), x, I32(0)) for x in registers]
        registers = [builder().shuffle_vector(x, x, first) for x in inserted]
    if tile.lanes not in (0, lanes) or tile.rows not in (1, rows):
        raise TypeError(f"a tile of {tile.rows}×{tile.lanes} does not broadcast to {rows}×{lanes}")
    return Tile(dtype, registers * (rows // tile.rows))


def extent(*operands: Any) -> tuple[int, int]:
    """The rows and lanes that the operands broadcast to."""
    tiles = [x for x in operands if isinstance(x, Tile)]
    return max((tile.rows for tile in tiles), default=1), max((tile.lanes for tile in tiles), default=0)


def elementwise(emit: Callable[..., ir.Value], *operands: Any, result: types.Type | None = None) -> Tile:
    """Apply `emit` to each row of the operands, once they are of one dtype and size."""
    dtype, size = common_dtype(*operands), extent(*operands)
    columns = [broadcast(x, dtype, *size).registers for x in operands]
    return Tile(result or dtype, list(map(emit, *columns)))

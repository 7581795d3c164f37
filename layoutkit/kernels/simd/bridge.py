"""Teaches Numba the types of `values`, and lets kernels call functions that are written on them."""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import errors
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, infer_global
from numba.extending import lower_builtin, lower_getattr_generic, models, register_model

from layoutkit.kernels.simd.values import I64, OPERATORS, Pointer, Record, Tile, builder, element_type, emitting_to


class TileType(types.Type):
    def __init__(self, dtype: types.Type, rows: int, lanes: int) -> None:
        self.dtype, self.rows, self.lanes = dtype, rows, lanes
        super().__init__(f"{dtype}x{rows}x{lanes}")


class PointerType(types.CPointer):
    """A C pointer with arithmetic. It is a subclass so that other people's pointers gain nothing."""

    def __init__(self, dtype: types.Type) -> None:
        super().__init__(dtype)
        self.name = f"{dtype}_pointer"


class RecordType(types.Type):
    def __init__(self, label: str, fields: dict[str, types.Type], is_table: bool = False) -> None:
        self.label, self.fields, self.is_table = label, fields, is_table
        super().__init__(label)

    @property
    def key(self) -> object:
        return self.label, tuple(self.fields.items())

    def __hash__(self) -> int:
        return hash(self.label)  # hashing the fields too would be a fifth of the time to plan


@register_model(TileType)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: TileType) -> None:
        element = element_type(kind.dtype)
        row = ir.VectorType(element, kind.lanes) if kind.lanes else element
        super().__init__(manager, kind, ir.ArrayType(row, kind.rows))


@register_model(RecordType)
class _RecordModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: RecordType) -> None:
        super().__init__(manager, kind, I64.as_pointer())


register_model(PointerType)(models.PointerModel)


def _wrap(kind: types.Type, value: ir.Value) -> Any:
    """What an unrolled function sees of an argument. A constant of the kernel is a plain Python value."""
    if isinstance(kind, types.Literal):
        return kind.literal_value
    if isinstance(kind, types.NoneType):
        return None
    if isinstance(kind, TileType):
        return Tile(kind.dtype, [builder().extract_value(value, row) for row in range(kind.rows)])
    if isinstance(kind, types.CPointer):
        return Pointer(kind.dtype, value)
    if isinstance(kind, RecordType):
        return Record(kind, value)
    if isinstance(kind, types.BaseTuple):
        return tuple(_wrap(item, builder().extract_value(value, i)) for i, item in enumerate(kind))
    if isinstance(kind, types.Number | types.Boolean):
        return Tile(kind, [value])
    raise TypeError(f"an unrolled function cannot take {kind}")


def _unwrap(result: Any) -> tuple[types.Type, ir.Value]:
    """The Numba type and the value of what an unrolled function returned."""
    context = cpu_target.target_context
    if result is None:
        return types.none, context.get_dummy_value()
    if isinstance(result, Tile):
        if result.rows == 1 and not result.lanes:
            return result.dtype, result.register
        kind = TileType(result.dtype, result.rows, result.lanes)
        return kind, context.make_tuple(builder(), kind, result.registers)
    if isinstance(result, Pointer):
        return PointerType(result.dtype), result.address
    if isinstance(result, Record):
        return result._kind, result._address
    if isinstance(result, tuple):
        kinds, values = zip(*map(_unwrap, result), strict=True)
        return types.Tuple(kinds), context.make_tuple(builder(), types.Tuple(kinds), values)
    if isinstance(result, float):
        return types.float64, ir.DoubleType()(result)
    return types.literal(result), context.get_constant(types.literal(result).literal_type, result)


def _emit(function: Callable[..., Any], target: ir.IRBuilder, kinds: Any, values: Any) -> tuple[types.Type, ir.Value]:
    with emitting_to(target):
        return _unwrap(function(*map(_wrap, kinds, values)))


@cache
def _result_type(function: Callable[..., Any], kinds: tuple[types.Type, ...]) -> types.Type:
    """Found by a rehearsal in a module that is thrown away, so that each function is written only once."""
    signature = ir.FunctionType(ir.VoidType(), map(cpu_target.target_context.get_value_type, kinds))
    rehearsal = ir.Function(ir.Module(), signature, "rehearsal")
    try:
        return _emit(function, ir.IRBuilder(rehearsal.append_basic_block()), kinds, rehearsal.args)[0]
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        raise errors.TypingError(f"{function.__name__}{kinds}: {error!r}") from error


def _register(
    name: Any, function: Callable[..., Any], patterns: list[tuple[Any, ...]], applies: Callable[..., bool]
) -> None:
    class Template(AbstractTemplate):
        key = name
        prefer_literal = True

        def generic(self, kinds: tuple[types.Type, ...], keywords: dict[str, Any]) -> Any:
            if keywords:
                raise errors.TypingError(f"a kernel passes arguments to {function.__name__} by position")
            return _result_type(function, tuple(kinds))(*kinds) if applies(*kinds) else None

    infer_global(name, types.Function(Template))
    for pattern in patterns:
        lower_builtin(name, *pattern)(lambda _, target, call, values: _emit(function, target, call.args, values)[1])


def unrolled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Lets a kernel call this function. Python runs it while the kernel compiles, and its operations are pasted in.

    So its loops unroll, its `if`s test constants, and it costs almost no compile time. Whole numbers, strings and
    `None` that are constant in the kernel arrive as themselves; other numbers arrive as scalar tiles.
    """
    _register(function, function, [(types.VarArg(types.Any),)], lambda *kinds: True)
    return function


def _register_operator(name: Any, function: Callable[..., Any], kind: type, either_side: bool) -> None:
    patterns: list[tuple[Any, ...]] = [(kind,), (kind, types.Any)]
    if either_side:
        patterns += [(types.Number, kind), (types.Boolean, kind)]
    _register(name, function, patterns, lambda *kinds: any(isinstance(k, kind) for k in kinds[: 1 + either_side]))


for _name in OPERATORS.split():
    _function = getattr(operator, _name)
    for _spelling in {_function, getattr(operator, "i" + _name.rstrip("_"), _function)}:
        _register_operator(_spelling, _function, TileType, either_side=_name != "getitem")
for _spelling, _function in [(operator.add,) * 2, (operator.iadd, operator.add), (operator.sub,) * 2]:
    _register_operator(_spelling, _function, PointerType, either_side=False)
_register_operator(abs, abs, TileType, either_side=False)
_register_operator(operator.getitem, operator.getitem, RecordType, either_side=False)

_getter = cache(lambda name: lambda value: getattr(value, name))

for _kind in (TileType, PointerType, RecordType):

    @infer_getattr
    class _Attributes(AttributeTemplate):
        key = _kind

        def generic_resolve(self, kind: types.Type, name: str) -> types.Type:
            return _result_type(_getter(name), (kind,))

    lower_getattr_generic(_kind)(lambda _, target, kind, value, name: _emit(_getter(name), target, [kind], [value])[1])

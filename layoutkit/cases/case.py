"""One call of one operation, with everything but the data."""

import inspect
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from types import MappingProxyType
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from layoutkit.cases.notation import likeliest_operation
from layoutkit.cases.table import OPERATIONS, Operation, row_of
from layoutkit.comparison.values import POISON, stored
from layoutkit.dtypes import as_dtype
from layoutkit.layout import Layout, Shape, as_shape
from layoutkit.placement import dense
from layoutkit.problems import Operand, Problem
from layoutkit.tensors import Tensor, TensorLike

Role = Literal["data", "weights", "vector"]
_ROLES: dict[str, Role] = {"w": "weights", **dict.fromkeys(("bias", "mean", "var", "gamma", "beta"), "vector")}


@dataclass(frozen=True, repr=False)
class Case:
    """An operation with its shapes, options and layouts. It is checked when made, and hashes and pickles.

    `shapes` and `layouts` have an entry for each input, in the order of `input_names`; a list such as `xs` is spread
    out. A shape of `None` leaves an optional input out, and a layout of `None` is plain. Trailing entries may be
    omitted. Change a field with `dataclasses.replace`.

    >>> from layoutkit.cases import Case
    >>> Case("conv", [(1, 3, 8, 8), (16, 3, 3, 3)], {"padding": 1}).in_layout("nhwc")
    Case('conv', ((1, 3, 8, 8), (16, 3, 3, 3)), {'padding': 1}, layouts=('nhwc',))
    """

    operation: str
    shapes: Sequence[Shape | None]
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    layouts: Sequence[str | None] = ()
    result_layout: str | None = None  # of the first result; `None` is the operation's default
    dtype: str = "float32"  # of every input
    name: str = field(default="", compare=False)  # such as "resnet18.conv1"

    def __post_init__(self) -> None:
        row = self.row
        if not isinstance(self.name, str) or not self.name.isprintable():
            raise ValueError(f"a case's name is printable text, not {reprlib.repr(self.name)}")
        count = len(self.shapes) if "xs" in row.parameters else len(row.kind.input_names)
        if max(len(self.shapes), len(self.layouts)) > count:
            raise ValueError(f"{self.operation} has room for only {count} inputs here")
        shapes = _padded([None if shape is None else as_shape(shape) for shape in self.shapes], count)
        layouts = [tag if shape else None for shape, tag in zip(shapes, _padded(self.layouts, count), strict=True)]
        for name in self.options.keys() - row.defaults.keys():
            raise ValueError(f"{self.operation} has no option {name!r}; it has {', '.join(row.defaults) or 'none'}")
        options = {name: _literal(value) for name, value in self.options.items()}
        changed = {name: value for name, value in options.items() if value != row.defaults[name]}
        vars(self).update(shapes=shapes, layouts=tuple(layouts), options=MappingProxyType(changed))
        for name, shape, tag in zip(self.input_names, shapes, layouts, strict=True):
            if shape is not None:
                Layout(tag, shape)
            elif name not in row.kind.optional:
                raise ValueError(f"{self.operation} needs a shape for {name}")
        Layout(None if self.result_layout == "any" else self.result_layout, self.problem.results[0].shape)

    @classmethod
    def parse(cls, text: str, operation: str | None = None, **options: Any) -> "Case":
        """The case of a problem string, in plain layouts and with every optional input but `residual`.

        Without an `operation`, the keys decide. `options` add what a string cannot say, such as `kind="tanh"`.
        """
        text = text.strip()
        row = row_of(operation or likeliest_operation(text))
        try:
            shapes, found = row.notation.read(text)
            case = cls((row.forward or row).name, shapes, found | options)
        except ValueError as error:
            raise ValueError(f"cannot read {reprlib.repr(text)} as a problem of {row.name}: {error}") from None
        return case.backward() if row.forward else case

    @property
    def text(self) -> str:
        """The problem string. It holds the geometry, but not the layouts or every option."""
        return self.row.notation.write(getattr(self.problem, "forward", self.problem))

    @property
    def row(self) -> Operation:
        return row_of(self.operation)

    @cached_property
    def problem(self) -> Problem:
        """Its `results` give the name and shape of each result."""
        operands = [None if shape is None else Operand(shape, as_dtype(self.dtype)) for shape in self.shapes]
        options = self.row.defaults | dict(self.options)
        for name, value in options.items():
            if value is inspect.Parameter.empty:
                raise ValueError(f"{self.operation} needs the option {name!r}")
        return self.row.kind.describe(operands, *options.values())

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(map(self.row.kind.input_name, range(len(self.shapes))))

    @property
    def roles(self) -> tuple[Role, ...]:
        """What each input is: activations or their gradient, weights, or one value for each channel."""
        return tuple(_ROLES.get(name, "data") for name in self.input_names)

    @property
    def result_layouts(self) -> list[Layout]:
        """The layout of each result. For `"any"`, the default."""
        layouts = []
        for _, shape, like, _ in self.problem.results:
            same_rank = like is not None and len(self.shapes[like] or ()) == len(shape)
            layouts.append(Layout(self.layouts[like or 0] if same_rank else None, shape))
        if self.result_layout not in (None, "any"):
            layouts[0] = Layout(self.result_layout, layouts[0].shape)
        return layouts

    def in_layout(self, tag: str | None, weights: str | None = None) -> "Case":
        """The same case with its activations in one layout, and its weights in another.

        An activation of another rank than the first, such as the `dy` of `linear`, stays plain.
        """
        rank = len(self.shapes[self.input_names.index("x") if "x" in self.input_names else 0] or ())
        layouts = [
            weights if role == "weights" else tag if role == "data" and len(shape or ()) == rank else None
            for role, shape in zip(self.roles, self.shapes, strict=True)
        ]
        return replace(self, layouts=layouts)

    def with_options(self, **options: Any) -> "Case":
        return replace(self, options={**self.options, **options})

    def without(self, *names: str) -> "Case":
        """The same case with these optional inputs left out."""
        kept = zip(self.input_names, self.shapes, strict=True)
        return replace(self, shapes=[None if name in names else shape for name, shape in kept])

    def with_residual(self) -> "Case":
        """The same convolution, with a residual in the layout of `x`."""
        shapes, layouts = (*self.shapes[:3], self.problem.results[0].shape), (*self.layouts[:3], self.layouts[0])
        return replace(self, shapes=shapes, layouts=layouts)

    def backward(self) -> "Case":
        """The backward pass of this forward case, with `dy` in the layout of its result."""
        if f"{self.operation}_backward" not in OPERATIONS:
            raise ValueError(f"{self.operation} has no backward pass")
        row, y = OPERATIONS[f"{self.operation}_backward"], self.problem.results[0].shape
        tag = self.result_layout or (self.layouts[0] if len(self.shapes[0] or ()) == len(y) else None)
        kept = [i for i, name in enumerate(self.input_names) if name in row.parameters or "xs" in row.parameters]
        shapes = [y, *(self.shapes[i] for i in kept)]
        layouts = [None if tag == "any" else tag, *(self.layouts[i] for i in kept)]
        options = {name: value for name, value in self.options.items() if name in row.defaults}
        return Case(row.name, shapes, options, layouts, None, self.dtype, self.name)

    def arrays(self, seed: int = 0, integers: bool = False) -> list[NDArray[Any] | None]:
        """Seeded values for each input, in logical order. They do not depend on the layouts.

        They are normal, with weights scaled to keep results near 1, or else integers from -3 to 3, on which direct
        convolution is exact. A variance is positive.
        """
        rng, dtype = np.random.default_rng(seed), as_dtype(self.dtype)

        def draw(name: str, shape: Shape) -> NDArray[Any]:
            if name == "var":
                return rng.integers(1, 5, shape) if integers else rng.uniform(0.5, 2, shape)
            if integers or dtype.kind in "iu":
                largest = 3 if integers else 100
                return rng.integers(0 if dtype.kind == "u" else -largest, largest + 1, shape, np.int8)
            values = rng.standard_normal(shape, np.float64 if dtype == np.float64 else np.float32)
            return values / max(prod(shape[1:]), 1) ** 0.5 if name == "w" else values

        inputs = zip(self.input_names, self.shapes, strict=True)
        return [None if shape is None else np.asarray(draw(name, shape), dtype) for name, shape in inputs]

    def tensors(self, seed: int = 0, integers: bool = False, constants: bool = False) -> list[Tensor | None]:
        """The same values, each stored in its layout by NumPy alone. `constants` makes all but the data constant."""
        tensors = []
        for array, tag, role in zip(self.arrays(seed, integers), self.layouts, self.roles, strict=True):
            x = None if array is None else stored(array, tag, Tensor)
            if x is not None and constants and role != "data":
                x = Tensor(dense(x.layout.format, x.shape, x.dtype, constant=True), x.address, x.owner, writable=False)
            tensors.append(x)
        return tensors

    def outs(self, req: str | Sequence[str] = "write", seed: int = 0) -> tuple[Tensor, ...]:
        """An `out` for each result, in its layout: seeded values to add to, and otherwise poison."""
        layouts, rng, outs = self.result_layouts, np.random.default_rng([seed, 1]), []
        for layout, request in zip(layouts, [req] * len(layouts) if isinstance(req, str) else req, strict=True):
            outs.append(stored(np.asarray(rng.uniform(1, 4, layout.shape), self.problem.dtype), layout, Tensor))
            if request != "add":
                outs[-1].buffer.view(np.uint8).fill(POISON)
        return tuple(outs)

    def arguments(self, operands: Sequence[TensorLike]) -> tuple[list[Any], dict[str, Any]]:
        """The positional and keyword arguments of the public function, with these operands for the inputs."""
        parameters, names = self.row.parameters, self.row.kind.input_names
        given = dict(zip(names, operands, strict=False))
        named = {name: x for name, x in given.items() if parameters[name].kind is inspect.Parameter.KEYWORD_ONLY}
        positional = _trimmed([x for name, x in given.items() if name not in named])
        listed = [list(operands[len(names) :])] if "xs" in parameters else []
        return [*positional, *listed], {name: x for name, x in named.items() if x is not None} | dict(self.options)

    def run(self, operands: Sequence[TensorLike] | None = None, **keywords: Any) -> Any:
        """Call the public function, by default on `tensors()`. Keywords such as `out=` and `backend=` pass through."""
        positional, named = self.arguments(self.tensors() if operands is None else operands)
        if keywords.get("out") is None:
            named["layout"] = self.result_layout
        return self.row.function(*positional, **named | keywords)

    def results(self, operands: Sequence[TensorLike] | None = None, **keywords: Any) -> tuple[Any, ...]:
        """As `run`, but always a tuple."""
        results = self.run(operands, **keywords)
        return (results,) if self.problem.single else tuple(results)

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self.operation, self.shapes, dict(self.options), self.layouts, self.result_layout, self.dtype
        return Case, (*fields, self.name)

    def __repr__(self) -> str:
        shapes, layouts = _trimmed(self.shapes), _trimmed(self.layouts)
        named = {"layouts": layouts, "result_layout": self.result_layout}
        named["dtype"] = None if self.dtype == "float32" else self.dtype
        parts = [repr(self.operation), repr(shapes), *([repr(dict(self.options))] if self.options else [])]
        return f"Case({', '.join(parts + [f'{name}={value!r}' for name, value in named.items() if value])})"

    def __str__(self) -> str:
        """A short label, for a table or a test's id."""
        layouts = "+".join(dict.fromkeys(filter(None, self.layouts))) or "plain"
        result = f">{self.result_layout}" if self.result_layout else ""
        return f"{self.operation} {self.name or self.text} {layouts}{result}"


def _padded(entries: Sequence[Any], count: int) -> tuple[Any, ...]:
    return (*entries, *[None] * (count - len(entries)))


def _trimmed(entries: Sequence[Any]) -> tuple[Any, ...]:
    """Without the trailing `None`s."""
    return tuple(entries[: max((i + 1 for i, entry in enumerate(entries) if entry is not None), default=0)])


def _literal(value: Any) -> Any:
    """An option as plain numbers and tuples, whose `repr` reads back."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return tuple(map(_literal, value)) if isinstance(value, list | tuple) else value

"""The same values in every kind of storage."""

from collections.abc import Iterator, Sequence

import numpy as np

from layoutkit import tags
from layoutkit.cases.generate import COMMON_TAGS
from layoutkit.comparison.values import POISON, Array, filled, stored
from layoutkit.layout import Layout
from layoutkit.placement import dense
from layoutkit.problems.base import words
from layoutkit.tensors import Tensor, TensorLike, as_tensor


class Variant(Tensor):
    """A tensor with a name, which pytest takes as the id of a parameter."""

    __name__: str

    @property
    def id(self) -> str:
        return self.__name__


def variants(array: TensorLike, layouts: Sequence[str] | None = None) -> list[Variant]:
    """Tensors that all hold these values: in each layout, with NaN in the padding, as views, and with odd strides.

    Each has memory of its own and an `id`, which `pytest.mark.parametrize` uses. `layouts` limits them to those tags.

    >>> [x.id for x in lk.testing.variants(np.ones((2, 3, 4, 4), "float32"), ["nChw8c"])]
    ['nChw8c', 'nChw8c-dirty-padding', 'nChw8c-view', 'nChw8c-reversed-view']
    """
    values, found = as_tensor(array).gather(), []
    for name, x in _storages(values, layouts):
        found.append(Variant(x.placement, x.address, x.owner, x.writable))
        found[-1].__name__ = name
    return found


def _storages(values: Array, tags_given: Sequence[str] | None) -> Iterator[tuple[str, Tensor]]:
    usual = [None] if not values.ndim else ["a", "A8a", "A16a"] if values.ndim == 1 else [*COMMON_TAGS, "ABx4b2a2b"]
    chosen = usual if tags_given is None else words(tags_given)
    for layout in dict.fromkeys(Layout(tag, values.shape) for tag in chosen):
        name = layout.name or "scalar"
        yield name, stored(values, layout, Tensor)
        if layout.is_padded:
            yield f"{name}-dirty-padding", stored(values, layout, Tensor, POISON)
        if values.ndim:
            yield f"{name}-view", view_of(values, layout.format, [1] * values.ndim)
            yield f"{name}-reversed-view", view_of(values, layout.format, [-1] * values.ndim)
    if tags_given is None and values.ndim:
        plain = Layout(None, values.shape).format
        yield "gapped", view_of(values, plain, [2 if axis in (1, values.ndim - 1) else 1 for axis in plain.order])
        yield "fortran", as_tensor(values.copy("F"))
        yield "reshaped", stored(values.reshape(-1), None, Tensor).reshape(values.shape)
        frozen = stored(values, None, Tensor)
        frozen.writable = False
        yield "read-only", frozen


def view_of(values: Array, format: tags.Format, steps: Sequence[int]) -> Tensor:
    """The values as a slice of a poisoned parent. It leaves a margin on the first two axes and on the last."""
    margins = [int(axis in (0, 1, values.ndim - 1)) for axis in range(values.ndim)]
    shape = tuple(
        size * abs(step) + 2 * margin for size, step, margin in zip(values.shape, steps, margins, strict=True)
    )
    parent = filled(dense(format, shape, values.dtype), POISON)
    inside = tuple(slice(margin, size - margin) for size, margin in zip(shape, margins, strict=True))
    view = Tensor(parent.placement, parent.address, parent.owner)[inside][
        tuple(slice(None, None, step) for step in steps)
    ]
    view.scatter(np.asarray(values))
    return view

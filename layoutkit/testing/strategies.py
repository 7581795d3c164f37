"""Hypothesis strategies. Each imports Hypothesis when it is called, so the rest of `lk.testing` works without it."""

from collections.abc import Sequence
from random import Random
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from layoutkit import tags
from layoutkit.cases import OPERATIONS, Case, random_case
from layoutkit.cases.generate import COMMON_TAGS
from layoutkit.comparison.values import stored
from layoutkit.dtypes import as_dtype
from layoutkit.layout import Layout, Shape
from layoutkit.problems.base import words
from layoutkit.tensors import Tensor
from layoutkit.testing.storages import view_of

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

_SEEDS = 2**32 - 1


def layouts(shape: "Shape | SearchStrategy[Shape] | None" = None) -> "SearchStrategy[Layout]":
    """Layouts of this shape, or of small 4-D ones: the common tags, and any order of axes with up to three blocks.

    >>> from hypothesis import find
    >>> find(lk.testing.layouts((1, 3, 2, 2)), lambda layout: True)
    Layout('nchw', (1, 3, 2, 2))
    """
    from hypothesis import strategies as st

    def of_shape(sizes: Shape) -> "SearchStrategy[Layout]":
        rank = len(sizes)
        blocks = st.lists(st.tuples(st.integers(0, max(rank - 1, 0)), st.integers(2, 8)), max_size=3 if rank else 0)
        formats = st.builds(tags.format_of, st.permutations(range(rank)).map(tuple), blocks.map(tuple))
        spelled = formats.map(lambda format: format.spell(tags.LETTERS))
        return st.builds(Layout, st.sampled_from(COMMON_TAGS) | spelled if rank > 1 else spelled, st.just(sizes))

    if shape is None:
        shape = st.tuples(st.integers(1, 3), st.integers(1, 33), st.integers(1, 5), st.integers(1, 5))
    return shape.flatmap(of_shape) if isinstance(shape, st.SearchStrategy) else of_shape(tuple(shape))


def tensors(
    shape: "Shape | SearchStrategy[Shape] | None" = None,
    layout: str | None = None,
    dtype: DTypeLike = "float32",
    views: bool = True,
) -> "SearchStrategy[Tensor]":
    """Tensors of random values, in one layout or in any. With `views`, some are slices of a parent full of NaN.

    >>> from hypothesis import find
    >>> find(lk.testing.tensors(layout="nChw8c", views=False), lambda x: True).layout
    Layout('nChw8c', (1, 1, 1, 1))
    """
    from hypothesis import strategies as st

    def build(drawn: Layout, seed: int, step: int) -> Tensor:
        chosen, rng = drawn if layout is None else Layout(layout, drawn.shape), np.random.default_rng(seed)
        whole = as_dtype(dtype).kind in "iub"
        values: Any = rng.integers(0, 100, chosen.shape) if whole else rng.standard_normal(chosen.shape)
        values = np.asarray(values).astype(as_dtype(dtype))
        return view_of(values, chosen.format, [step] * values.ndim) if step else stored(values, chosen, Tensor)

    return st.builds(build, layouts(shape), st.integers(0, _SEEDS), st.sampled_from([0, 1, -1, 2] if views else [0]))


def cases(operation: str | Sequence[str] | None = None) -> "SearchStrategy[Case]":
    """Random cases of one operation, of several or of all. `sweep` gives a smallest case; these do not shrink well.

    >>> from hypothesis import find
    >>> find(lk.testing.cases("lrn"), lambda case: True).operation
    'lrn'
    """
    from hypothesis import strategies as st

    names = words(operation or OPERATIONS)
    return st.builds(random_case, st.integers(0, _SEEDS).map(Random), st.sampled_from(names))

"""The types of the keywords that several operations take."""

from collections.abc import Sequence

from layoutkit.tensors import LayoutLike, TensorLike

Sizes = int | Sequence[int]  # one for all spatial axes, or one for each
Padding = int | str | Sequence[int | Sequence[int]]

# An operation with several results takes one of these for each, with None for the default.
Layouts = LayoutLike | Sequence[LayoutLike]
Outs = TensorLike
Reqs = str | Sequence[str | None]

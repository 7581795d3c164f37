"""Problem strings, as benchdnn and oneDNN's logs write them: `mb1ic64ih56oc64kh3ph1`, or `2x19x8x8`.

Each family of operations has a reader, from text to shapes and options, and a writer, from a problem to text.
As in benchdnn, the batch defaults to 2, dilation counts the gaps, and an axis that is left out copies the one before.
"""

import re
import reprlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from layoutkit.layout import Shape
from layoutkit.problems import Concat, Conv, Deconv, Linear, Lrn, Pool, Window
from layoutkit.wording import dims

Sketch = tuple[tuple[Shape | None, ...], dict[str, Any]]  # the shape of each input, and the options

_FIELD = re.compile(r"_?([a-z]+)(-?[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?)")
_LABEL = re.compile(r'_?n("[^"]*"|[^"]*)$')  # benchdnn's trailing name; no field's key holds an n
_DIMS = re.compile(r"[0-9]+(x[0-9]+)*")
_EXAMPLES = "such as 'mb1ic64ih56oc64kh3ph1' or '2x19x8x8'"
_AXES = "dhw"
_WINDOW_KEYS = [part + axis for axis in _AXES for part in "ioksdp"]
_SIZE_KEYS = _WINDOW_KEYS[::6]


class Notation(NamedTuple):
    read: Callable[[str], Sketch]
    write: Callable[[Any], str]
    template: str  # a small problem with `{c}` channels, and `{k}` of a second kind if it has any


def likeliest_operation(text: str) -> str:
    """The operation that a string suggests when none is named."""
    if text[:1].isdigit():
        return "concat" if ":" in text else "reorder"
    keys = {key for key, _ in _FIELD.findall(_LABEL.sub("", text))}
    if keys & {"kd", "kh", "kw"}:
        return "conv" if "oc" in keys else "max_pool"
    return "linear" if "oc" in keys else "lrn" if "ls" in keys else "batch_norm"


def _fields(text: str, sizes: Iterable[str], constants: Iterable[str] = ()) -> dict[str, Any]:
    """The numbers of a string by key: `mb`, `ic` and the other `sizes` as integers, and the `constants` as floats."""
    body, sizes = _LABEL.sub("", text), ["mb", "ic", *sizes]
    if not body or _FIELD.sub("", body):
        raise ValueError(f"write keys and numbers, {_EXAMPLES}")
    fields: dict[str, Any] = {}
    for key, value in _FIELD.findall(body):
        if key in fields:
            raise ValueError(f"it gives {key} twice")
        if key in constants:
            fields[key] = float(value)
        elif key not in sizes:
            raise ValueError(f"{key} is not one of this operation's keys, which are {', '.join([*sizes, *constants])}")
        elif not value.isdecimal():
            raise ValueError(f"{key} must be a whole number, at least 0, not {value}")
        else:
            fields[key] = int(value)
    for key in ("ic", "oc"):
        if key in sizes and key not in fields:
            raise ValueError(f"it has no {key}, the number of {'input' if key == 'ic' else 'output'} channels")
    return {"mb": 2} | fields


def _axes(fields: dict[str, Any]) -> list[dict[str, int]]:
    """The fields of each spatial axis, by their first letter."""
    axes: list[dict[str, int]] = []
    for axis in _AXES:
        given = {key[0]: fields[key] for key in _WINDOW_KEYS if key[1] == axis and key in fields}
        if given and "i" not in given:
            raise ValueError(f"it has {next(iter(given))}{axis} but no i{axis}, the input's size")
        if given or axes:
            axes.append(given or axes[-1])
    return axes


def _x_shape(fields: dict[str, Any]) -> Shape:
    return fields["mb"], fields["ic"], *(axis["i"] for axis in _axes(fields))


def _windows(fields: dict[str, Any], transposed: bool = False) -> list[Window]:
    """A string gives only the padding before an axis; that after it is the same, if the output's size allows."""
    windows = []
    for axis in _axes(fields) or [{}]:
        if "k" not in axis or axis.get("s") == 0:
            raise ValueError("each spatial axis needs a size, a kernel and a stride above 0, as in ih56kh3sh1")
        window = Window(axis["i"], 0, axis["k"], axis.get("s", 1), axis.get("d", 0) + 1)
        before, span, stride = axis.get("p", 0), window.span, window.stride
        if transposed:
            size, out = axis.get("o", (axis["i"] - 1) * stride + span - 2 * before), axis["i"]
        else:
            size, out = axis["i"], axis.get("o", (axis["i"] + 2 * before - span) // stride + 1)
        needed = (out - 1) * stride + span - size
        before = axis.get("p", max(needed // 2, 0) if "o" in axis else 0)
        after = before if 0 <= 2 * before - needed < stride else max(needed - before, 0)
        if before + after - needed >= (max(stride, window.dilation) if transposed else stride):
            raise ValueError(f"an input of {axis['i']} cannot give an output of {axis['o']} with this window")
        windows.append(window._replace(size=size, out=out, before=before, after=after))
    return windows


def _short(values: Iterable[Any]) -> Any:
    """One integer if it serves for every axis."""
    first, *_ = values = tuple(values)
    return first if isinstance(first, int) and len(set(values)) == 1 else values


def _window_options(windows: list[Window], **more: Any) -> dict[str, Any]:
    padding = _short(w.before if w.before == w.after else (w.before, w.after) for w in windows)
    options = {"stride": _short(w.stride for w in windows), "padding": padding, **more}
    return options | ({"dilation": _short(w.dilation for w in windows)} if any(w.dilation > 1 for w in windows) else {})


def _read_convolution(text: str, transposed: bool) -> Sketch:
    fields = _fields(text, ["g", "oc", *_WINDOW_KEYS])
    groups, windows = fields.get("g", 1), _windows(fields, transposed)
    if not groups or fields["ic"] % groups or fields["oc"] % groups:
        raise ValueError(f"g{groups} must divide both ic and oc, which count the channels of all groups")
    whole, split = (fields["ic"], fields["oc"]) if transposed else (fields["oc"], fields["ic"])
    options = _window_options(windows, **({"groups": groups} if groups > 1 else {}))
    extras = [w.size + w.before + w.after - (w.out - 1) * w.stride - w.span for w in windows]
    if transposed and any(extras):
        options["output_padding"] = _short(extras)
    return (_x_shape(fields), (whole, split // groups, *(w.kernel for w in windows)), (fields["oc"],)), options


def _read_pool(text: str) -> Sketch:
    fields = _fields(text, _WINDOW_KEYS)
    windows = _windows(fields)
    return (_x_shape(fields),), {"kernel": _short(w.kernel for w in windows)} | _window_options(windows)


def _read_linear(text: str) -> Sketch:
    fields = _fields(text, ["oc", *_SIZE_KEYS])
    x = _x_shape(fields)
    return (x, (fields["oc"], *x[1:]), (fields["oc"],)), {}


def _read_lrn(text: str) -> Sketch:
    fields = _fields(text, ["ls", *_SIZE_KEYS], ["alpha", "beta", "k"])
    size = fields.get("ls", 5)
    options = {"size": size} | {key: fields[key] for key in ("alpha", "beta", "k") if key in fields}
    if size and size % 2 == 0:  # oneDNN then sums one channel fewer, but still divides by the even size
        options |= {"size": size - 1, "alpha": options.get("alpha", 1e-4) * (size - 1) / size}
    return (_x_shape(fields),), options


def _read_batch_norm(text: str, vectors: int) -> Sketch:
    fields = _fields(text, _SIZE_KEYS, ["eps"])
    return (_x_shape(fields), *[(fields["ic"],)] * vectors), {"eps": fields["eps"]} if "eps" in fields else {}


def _read_shapes(text: str) -> tuple[Shape, ...]:
    if not all(map(_DIMS.fullmatch, text.split(":"))):
        raise ValueError(f"write sizes joined by x, such as '2x19x8x8', not {reprlib.repr(text)}")
    return tuple(tuple(map(int, sizes.split("x"))) for sizes in text.split(":"))


def _read_sum(text: str) -> Sketch:
    shapes = _read_shapes(text)
    return shapes * 2 if len(shapes) == 1 else shapes, {}


def _read_concat(text: str) -> Sketch:
    shapes = _read_shapes(text)
    differing = [axis for axis, sizes in enumerate(zip(*shapes, strict=False)) if len(set(sizes)) > 1]
    return shapes, {"axis": differing[0] if differing else min(1, len(shapes[0]) - 1)}


def _write_axes(axes: list[dict[str, int]]) -> str:
    """Only the first axis, if the others copy it."""
    named = list(zip(_AXES[len(_AXES) - len(axes) :], axes, strict=True))
    shown = named[:1] if all(axis == axes[0] for axis in axes) else named
    return "_".join("".join(f"{key}{letter}{value}" for key, value in axis.items()) for letter, axis in shown)


def _write_x(shape: Shape) -> str:
    sizes = [{"i": size} for size in shape[2:]]
    return f"mb{shape[0]}ic{shape[1]}{_write_axes(sizes)}" if len(sizes) <= len(_AXES) else dims(shape)


def _write_windows(windows: Iterable[Window], transposed: bool = False) -> str:
    axes = []
    for w in windows:
        sizes = {"i": w.out, "o": w.size} if transposed else {"i": w.size, "o": w.out}
        steps = ({"s": w.stride} if w.stride > 1 else {}) | ({"d": w.dilation - 1} if w.dilation > 1 else {})
        axes.append(sizes | {"k": w.kernel} | steps | {"p": w.before})
    return _write_axes(axes)


def _write_convolution(problem: Conv | Deconv) -> str:
    conv = problem.conv if isinstance(problem, Deconv) else problem
    reads, writes = (conv.in_channels, conv.out_channels)[:: 1 if conv is problem else -1]
    groups = f"g{conv.groups}" if conv.groups > 1 else ""
    return f"{groups}mb{conv.batch}ic{reads}oc{writes}_{_write_windows(conv.windows, conv is not problem)}"


def _write_pool(pool: Pool) -> str:
    return f"{_write_x(pool.x_shape[:2])}_{_write_windows(pool.windows)}"


def _write_linear(linear: Linear) -> str:
    return f"{_write_x(linear.x_shape)}oc{linear.w_shape[0]}"


def _write_lrn(lrn: Lrn) -> str:
    return f"{_write_x(lrn.shape)}ls{lrn.size}beta{lrn.beta:g}"


def _write_concat(concat: Concat) -> str:
    return ":".join(map(dims, concat.shapes))


_IMAGE, _TWO_KINDS = "mb2ic{c}ih5iw4", "mb2ic{c}oc{k}_ih5kh3ph1_iw4kw3pw1"

CONV = Notation(lambda text: _read_convolution(text, transposed=False), _write_convolution, _TWO_KINDS)
DECONV = Notation(lambda text: _read_convolution(text, transposed=True), _write_convolution, _TWO_KINDS)
POOL = Notation(_read_pool, _write_pool, "mb2ic{c}_ih5kh3sh2ph1_iw4kw3sw2pw1")
LINEAR = Notation(_read_linear, _write_linear, _IMAGE + "oc{k}")
LRN = Notation(_read_lrn, _write_lrn, _IMAGE + "alpha1")
BATCH_NORM = Notation(lambda text: _read_batch_norm(text, vectors=4), lambda norm: _write_x(norm.shape), _IMAGE)
BATCH_NORM_TRAINING = BATCH_NORM._replace(read=lambda text: _read_batch_norm(text, vectors=2))
REORDER = Notation(lambda text: (_read_shapes(text), {}), lambda problem: dims(problem.shape), "2x{c}x5x4")
ACTIVATION = REORDER._replace(read=lambda text: (_read_shapes(text), {"kind": "relu"}))
SUM = REORDER._replace(read=_read_sum)
CONCAT = Notation(_read_concat, _write_concat, "2x{c}x5x4:2x{k}x5x4")

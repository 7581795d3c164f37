"""Storing, reading and checking tensors with NumPy alone, so that no kernel has a say in what a test expects."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path

import numpy as np

import layoutkit as lk
from tests import guards, reference

ROOT = Path(__file__).parent.parent

# Of the largest expected value, or of 1: the tests' inputs are of order 1.
TOLERANCES = {"float32": 1e-5, "float64": 1e-12}


def physical(values, tag, padding=0):
    """The flat buffer of these values under a tag in oneDNN's letters, by pad, reshape and transpose."""
    order = [ord(letter) - ord("a") for letter in re.match("[a-z]*", tag.lower())[0]]
    blocks = [(ord(letter) - ord("a"), int(size)) for size, letter in re.findall(r"(\d+)([a-z])", tag)]
    widths, split, names = [], [], []
    for axis, extent in enumerate(values.shape):
        own = {("block", number): size for number, (blocked, size) in enumerate(blocks) if blocked == axis}
        block = prod(own.values())
        widths.append(extent + -extent % block)
        split += [widths[-1] // block, *own.values()]
        names += [axis, *own]
    padded = np.full(widths, padding, values.dtype)
    padded[tuple(map(slice, values.shape))] = values
    memory_order = [*order, *[("block", number) for number in range(len(blocks))]]
    return padded.reshape(split).transpose([names.index(name) for name in memory_order]).flatten()


def stored(values, tag=None, padding=np.nan):
    """A tensor of these values in any tag. Its padding is dirty unless told otherwise."""
    layout = lk.Layout(tag, values.shape)
    return lk.from_buffer(guards.copy(physical(values, layout.tag, padding)), layout)


def poisoned(shape, tag=None, dtype="float32"):
    """A tensor with NaN in every slot, to be written to."""
    return stored(np.full(shape, np.nan, dtype), tag)


def normal(*shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def assert_close(actual, expected, exact=False, name="the result"):
    """A tensor holds these values, within its dtype's tolerance, and any padding that it owns is zero."""
    assert actual.shape == np.shape(expected)
    values, expected = actual.gather(), np.asarray(expected, np.float64)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    tolerance = 0 if exact else TOLERANCES[actual.dtype.name] * scale
    close = np.isclose(values.astype(np.float64), expected, rtol=0, atol=tolerance, equal_nan=True)
    if not close.all():
        first = tuple(map(int, np.argwhere(~close)[0]))
        raise AssertionError(
            f"{name}, {actual.layout}, has {np.count_nonzero(~close)} wrong elements of {close.size}; "
            f"the first is at {first}: {values[first]} for {expected[first]}"
        )
    if actual.placement.has_padding:
        is_padding = physical(np.zeros(actual.shape, bool), actual.layout.tag, True)
        assert not actual.buffer[is_padding].any(), f"the padding of {name}, {actual.layout}, is not zero"


def python(*arguments, cwd=ROOT, status=0, **variables):
    """The output of a new Python process, with these environment variables set, or unset by `None`."""
    environment = {name: str(value) for name, value in (os.environ | variables).items() if value is not None}
    command = [sys.executable, *map(str, arguments)]
    # The limit only turns a hang into a failure, so it is far beyond what a busy machine needs.
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=1200)
    assert done.returncode == status, f"{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout.strip()


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


@dataclass(frozen=True)
class Call:
    """One call of an operation, which layoutkit and the reference can both run. Its inputs go by name."""

    name: str
    inputs: dict
    options: dict = field(default_factory=dict)

    def map(self, function):
        """The same call, with the function applied to each input."""
        inputs = {
            name: [function(x) for x in value] if isinstance(value, list) else function(value)
            for name, value in self.inputs.items()
        }
        return replace(self, inputs=inputs)

    @property
    def operands(self):
        return [x for value in self.inputs.values() for x in (value if isinstance(value, list) else [value])]

    def expected(self):
        return as_tuple(getattr(reference, self.name)(**self.inputs, **self.options))

    def run(self, **keywords):
        return as_tuple(getattr(lk, self.name)(**self.inputs, **self.options, **keywords))

    def backward(self):
        """The backward pass of this call, for a random `dy`."""
        dy = normal(*self.expected()[0].shape, dtype=self.operands[0].dtype, seed=99)
        inputs = {name: x for name, x in self.inputs.items() if name not in ("bias", "beta", "residual")}
        options = {name: value for name, value in self.options.items() if name != "activation"}
        return Call(f"{self.name}_backward", {"dy": dy, **inputs}, options)

    def __repr__(self):
        shapes = self.map(lambda x: x.layout if isinstance(x, lk.Tensor) else x.shape).inputs
        return f"{self.name}({', '.join(f'{name}={value!r}' for name, value in (shapes | self.options).items())})"


def onednn_may_refuse(call):
    """Whether the call is one of the documented cases that oneDNN defines differently or not at all."""
    operation, options = call.name.removesuffix("_backward"), call.options
    if any(x.dtype == "float64" for x in call.operands):
        return True
    if operation == "lrn":
        return np.ptp(options.get("size", 5)) > 0  # its windows are centred
    if operation == "max_pool":
        return np.greater(options.get("dilation", 1), call.inputs["x"].shape[2:]).any()
    if operation == "deconv":  # its right padding, less the output padding, must exceed -stride
        padding = np.asarray(options.get("padding", 0))
        after = padding[:, 1] if padding.ndim == 2 else padding
        return np.any(options.get("output_padding", 0) >= after + options.get("stride", 1))
    return False


def check(call, backend, tag_of=lambda shape: None, exact=False):
    """The call matches the reference, with NaN in the inputs' padding and in all of the outputs beforehand."""
    expected, dtype = call.expected(), call.operands[0].dtype
    placed = call.map(lambda x: stored(x, tag_of(x.shape)))
    before = [x.buffer.tobytes() for x in placed.operands]
    outs = tuple(poisoned(values.shape, tag_of(values.shape), dtype) for values in expected)
    try:
        placed.run(out=outs, backend=backend)
    except lk.Unsupported:
        if backend == "onednn" and onednn_may_refuse(call):
            return
        raise
    for number, (out, values) in enumerate(zip(outs, expected, strict=True)):
        assert_close(out, values, exact, f"result {number} of {placed}")
    assert [x.buffer.tobytes() for x in placed.operands] == before, f"{placed} changed an input"

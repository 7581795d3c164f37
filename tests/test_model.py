"""Random slices, reshapes, writes and operations, against a plain NumPy model of all the memory."""

from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices
from hypothesis.stateful import Bundle, RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

import layoutkit as lk
from tests import reference
from tests.calls import layouts, reshapes
from tests.support import normal, physical, stored


class Handle(NamedTuple):
    tensor: lk.Tensor
    cells: np.ndarray  # where the model keeps each of its elements


# Each takes two operands of the result's shape, and is run by `lk` and by `reference`.
OPERATIONS = {
    "reorder": lambda library, a, b, **keywords: library.reorder(a, **keywords),
    "sum": lambda library, a, b, **keywords: library.sum([a, b], [0.5, -1], **keywords),
    "tanh": lambda library, a, b, **keywords: library.activation(a, "tanh", **keywords),
    "tanh_backward": lambda library, a, b, **keywords: library.activation_backward(a, b, "tanh", **keywords),
    "rotation": lambda library, a, b, **keywords: library.concat([a[1:], b[:1]], 0, **keywords),
    "lrn": lambda library, a, b, **keywords: library.lrn(a, 3, 1.0, **keywords),
    "avg_pool": lambda library, a, b, **keywords: library.avg_pool(a, 3, stride=1, padding=1, **keywords),
    "conv": lambda library, a, b, **keywords: library.conv(a, weights_for(a), padding=1, residual=b, **keywords),
}
LEAST_RANK = {"rotation": 1, "lrn": 2, "avg_pool": 3, "conv": 3}


def weights_for(x):
    return normal(x.shape[1], x.shape[1], *[3] * (x.ndim - 2)) / 16


class Memory(RuleBasedStateMachine):
    handles = Bundle("handles")

    def __init__(self, backend):
        super().__init__()
        self.backend, self.values, self.parents = backend, np.empty(0, "float32"), []

    def adopt(self, tensor, values):
        """Start to model a tensor with memory of its own."""
        cells = len(self.values) + np.arange(values.size).reshape(values.shape)
        self.values = np.append(self.values, values)
        self.parents.append(Handle(tensor, np.asarray(cells)))
        return self.parents[-1]

    @initialize(target=handles, layout=layouts())
    def first(self, layout):
        return self.new(layout)

    @rule(target=handles, layout=layouts())
    def new(self, layout):
        values = np.asarray(normal(*layout.shape, seed=len(self.parents)))
        return self.adopt(stored(values, layout), values)

    @rule(target=handles, x=handles, data=st.data())
    def index(self, x, data):
        key = data.draw(basic_indices(x.cells.shape, allow_newaxis=True, max_dims=5))
        view = Handle(x.tensor[key], np.asarray(x.cells[key]))
        return view if view.cells.size else x

    @rule(target=handles, x=handles, data=st.data())
    def reshape(self, x, data):
        shape = data.draw(reshapes(x.cells.shape))
        result, cells = x.tensor.reshape(shape), x.cells.reshape(shape)
        return Handle(result, cells) if result.writable else self.adopt(result.copy(), self.values[cells])

    def operands(self, data, out, *others):
        """Views of one shape. Each other one is cut from its handle if their ranks agree, or else from `out`."""
        chosen = [out, *[x if x.cells.ndim == out.cells.ndim else out for x in others]]
        common = map(min, *[x.cells.shape for x in chosen])
        shape = [max(size - data.draw(st.integers(0, 1)), 1) for size in common]
        for x in chosen:
            starts = [data.draw(st.integers(0, whole - size)) for whole, size in zip(x.cells.shape, shape, strict=True)]
            key = tuple(slice(start, start + size) for start, size in zip(starts, shape, strict=True))
            yield Handle(x.tensor[key], np.asarray(x.cells[key]))

    @rule(x=handles, value=st.integers(-3, 3))
    def fill(self, x, value):
        x.tensor[...] = self.values[x.cells] = value

    @rule(out=handles, x=handles, adds=st.booleans(), data=st.data())
    def assign(self, out, x, adds, data):
        out, x = self.operands(data, out, x)
        if adds:
            out.tensor[...] += x.tensor
            self.values[out.cells] += self.values[x.cells]
        else:
            out.tensor[...] = x.tensor
            self.values[out.cells] = self.values[x.cells]

    @rule(out=handles, a=handles, b=handles, req=st.sampled_from(["write", "add"]), data=st.data())
    def operate(self, out, a, b, req, data):
        out, a, b = self.operands(data, out, a, b)
        rank = out.cells.ndim if out.cells.ndim <= 5 else 2
        name = data.draw(st.sampled_from([name for name in OPERATIONS if LEAST_RANK.get(name, 0) <= rank][::-1]))
        expected = OPERATIONS[name](reference, *[np.asarray(self.values[x.cells]) for x in (a, b)])
        expected = expected + (self.values[out.cells] if req == "add" else 0)
        try:
            OPERATIONS[name](lk, a.tensor, b.tensor, out=out.tensor, req=req, backend=self.backend)
        except lk.Unsupported:
            assert (self.backend, name) == ("onednn", "reorder")  # of a view that oneDNN cannot describe
            assert not (a.tensor.placement.dense and out.tensor.placement.dense)
            return
        np.testing.assert_allclose(
            out.tensor.gather(), expected, rtol=0, atol=1e-5 * np.abs(self.values).max(initial=1)
        )
        self.values[out.cells] = out.tensor.gather()  # so that rounding does not pile up

    @rule(x=handles)
    def read(self, x):
        assert np.array_equal(x.tensor.numpy(), self.values[x.cells])

    @invariant()
    def all_memory_matches(self):
        for tensor, cells in self.parents:
            expected = physical(np.asarray(self.values[cells]), tensor.layout.tag, np.nan)
            is_padding = np.isnan(expected)
            assert np.array_equal(tensor.buffer[~is_padding], expected[~is_padding])
            assert not np.nan_to_num(tensor.buffer[is_padding]).any(), "padding is left as NaN, or else zeroed"


@pytest.mark.parametrize("runs", [30, pytest.param(400, marks=pytest.mark.slow)])
def test_tensors_behave_as_the_model(backend, runs):
    run_state_machine_as_test(lambda: Memory(backend), settings=settings(max_examples=runs, stateful_step_count=25))

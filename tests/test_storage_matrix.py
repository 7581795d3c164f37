"""Every operation in the table of cases × kind of input × kind of output × request, on both backends."""

import inspect
from itertools import product
from random import Random

import numpy as np
import pytest

import layoutkit as lk
from layoutkit.cases import OPERATIONS, examples, random_cases
from tests import guards
from tests.support import Call, assert_close, normal, onednn_may_refuse, physical, stored


def for_rank(tag, values):
    return "A8a" if values.ndim == 1 and "B" in tag else tag


def whole(tag, dirty=False):
    def kind(values, filler):
        tensor = stored(values, for_rank(tag, values), filler if dirty else 0)
        return tensor, tensor

    return kind


def view(tag, starts, steps):
    """Part of a larger tensor. The starts and steps are those of the first, the second and the other axes."""

    def kind(values, filler):
        shape, key = [], []
        for axis, size in enumerate(values.shape):
            start, step = starts[min(axis, 2)], steps[min(axis, 2)]
            shape.append(start + size * abs(step) + (start > 0 and axis > 0))
            key.append(slice(start, start + size * step, step) if step > 0 else slice(start + size - 1, start - 1, -1))
        around = np.full(shape, filler, values.dtype)
        around[tuple(key)] = values
        parent = stored(around, for_rank(tag, values), filler)
        return parent[tuple(key)], parent

    return kind


def reshaped(values, filler):
    """A blocked tensor whose spatial axes were one."""
    merged = values.reshape(*values.shape[:2], -1) if values.ndim > 1 else values.reshape(1, -1)
    parent = stored(merged, "aBx16b", filler)
    return parent.reshape(values.shape), parent


# Each stores values, with a filler in any other memory, and returns the tensor and the dense one that it is part of.
KINDS = {
    "plain": whole("abx"),
    "channels last": whole("axb"),
    "blocked": whole("aBx8b"),
    "dirty padding": whole("aBx16b", dirty=True),
    "crop of plain": view("abx", (1, 2, 1), (1, 1, 1)),
    "stepped view of plain": view("abx", (0, 1, 1), (2, -1, 2)),
    "view through a block": view("aBx8b", (1, 3, 1), (1, 1, 1)),
    "view from a block's edge": view("aBx16b", (0, 16, 0), (1, 1, 1)),
    "stepped view of blocked": view("aBx8b", (1, 1, 1), (-1, 3, -1)),
    "last items of blocked": view("aBx8b", (1, 0, 0), (1, 1, 1)),
    "reshaped": reshaped,
}


def call_of(case):
    positional, named = case.arguments(case.arrays())
    arguments = inspect.signature(case.row.function).bind(*positional, **named).arguments
    inputs = {name: x for name, x in arguments.items() if name not in case.options and x is not None}
    direct = {"algorithm": "direct"} if "algorithm" in case.row.defaults else {}
    return Call(case.operation, inputs, {**case.options, **direct})


def outside(tensor, parent):
    """The parent's slots that are neither elements of the tensor nor its own padding."""
    own = np.arange(tensor.layout.size) if tensor.placement.dense else tensor.placement.offsets()
    return np.delete(parent.buffer, (tensor.address - parent.address) // tensor.dtype.itemsize + own.ravel())


def runs(call, backend, **keywords):
    """The results, or `None` if oneDNN refuses for a documented reason."""
    try:
        return call.run(backend=backend, **keywords)
    except lk.Unsupported:
        has_views = any(x is not None and not x.placement.dense for x in (*call.operands, *keywords.get("out", ())))
        if backend == "onednn" and (onednn_may_refuse(call) or (call.name == "reorder" and has_views)):
            return None
        raise


def check_cell(call, expected, backend, input_kind, output_kind):
    placed = call.map(lambda x: KINDS[input_kind](x, np.nan)[0])
    inputs_before = [x.memory().tobytes() for x in placed.operands]
    starts = [normal(*values.shape, seed=5) for values in expected]
    outs, parents = zip(*[KINDS[output_kind](start, 7) for start in starts], strict=True)

    # The same outs serve each request in turn, so the later ones are given reused memory.
    for req, times in (("null", 0), ("add", 1), ("write", 1), ("add", 2)):
        before = [parent.buffer.tobytes() for parent in parents]
        results = runs(placed, backend, out=outs, req=req)
        if results is None or req == "null":
            assert results in (None, (None,) * len(outs))
            assert [parent.buffer.tobytes() for parent in parents] == before
            if results is None:
                return
            continue
        if req == "write":
            starts = [0] * len(outs)
        for result, out, parent, start, values in zip(results, outs, parents, starts, expected, strict=True):
            cell = f"{req} from {input_kind} to {output_kind} in {placed}"
            assert result is out
            assert_close(out, start + times * values, name=cell)
            assert (outside(out, parent) == 7).all(), f"{cell} wrote outside out"
    assert [x.memory().tobytes() for x in placed.operands] == inputs_before


@pytest.mark.parametrize("operation", OPERATIONS)
def test_each_kind_of_input_and_of_output(backend, operation):
    call, kinds = call_of(examples(operation)[0]), list(KINDS)
    expected = call.expected()
    for input_kind, output_kind in [*zip(kinds, kinds, strict=True), *zip(kinds, kinds[3:] + kinds[:3], strict=True)]:
        check_cell(call, expected, backend, input_kind, output_kind)


@pytest.mark.slow
@pytest.mark.parametrize("case", [case for case in examples() if "dtype" not in case.options], ids=str)
def test_every_pair_of_kinds(backend, case):
    call = call_of(case)
    expected = call.expected()
    for input_kind, output_kind in product(KINDS, KINDS):
        check_cell(call, expected, backend, input_kind, output_kind)


@pytest.mark.parametrize("count", [15, pytest.param(150, marks=pytest.mark.slow)])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_random_cases_with_a_kind_and_a_request_for_each_operand(backend, operation, count):
    rng, kinds = Random(count), list(KINDS.values())
    for case in random_cases(count, seed=count, operations=[operation]):
        call = call_of(case)
        if "dtype" in call.options or case.dtype != "float32" or not all(x.size and x.ndim for x in call.operands):
            continue
        placed, expected = call.map(lambda x: rng.choice(kinds)(x, np.nan)[0]), call.expected()
        starts = [normal(*values.shape, seed=5) for values in expected]
        outs, parents = zip(*[rng.choice(kinds)(start, 7) for start in starts], strict=True)
        reqs = rng.choices(["write", "add", "null"], [2, 2, len(outs) > 1], k=len(outs))
        if runs(placed, backend, out=outs, req=reqs):
            for req, out, parent, start, values in zip(reqs, outs, parents, starts, expected, strict=True):
                cell = f"{reqs} to {out.placement.axes} in {placed}"
                if req == "null":
                    assert np.array_equal(out.gather(), start), cell
                else:
                    assert_close(out, values + start * (req == "add"), name=cell)
                assert (outside(out, parent) == 7).all(), f"{cell} wrote outside out"


@pytest.mark.parametrize("operation", OPERATIONS)
def test_new_results_take_the_inputs_format_and_are_clean_in_reused_memory(backend, operation):
    case = examples(operation)[0]
    call = call_of(case)
    expected = call.expected()
    for kind in KINDS.values():
        placed = call.map(lambda x, kind=kind: kind(x, np.nan)[0])
        for layout in (None, None, "any", "aBx4b"):
            results = runs(placed, backend, layout=layout) or ()
            for position, result in enumerate(results):
                assert_close(result, expected[position], name=f"result {position} of {placed}, layout={layout}")
                like = case.problem.results[position].like
                if layout is None and like is not None and placed.operands[like].ndim == result.ndim:
                    assert result.layout.tag == placed.operands[like].layout.tag
                result.buffer.fill(np.nan)  # for whoever is given this memory next
            if results and layout == "aBx4b":
                assert results[0].layout == lk.Layout(layout, results[0].shape)
            results = result = None


@pytest.mark.parametrize("operation", OPERATIONS)
def test_each_input_in_turn_is_the_output(backend, operation):
    """An input of the result's shape is the out itself. Any input may also lie under an out that starts elsewhere."""
    call = call_of(examples(operation)[0])
    expected = call.expected()
    for position, (number, values), req in product(range(len(call.operands)), enumerate(expected), ("write", "add")):
        x, pairs = call.operands[position], []
        if x.shape == values.shape:
            pairs += [(KINDS[kind](x, np.nan)[0],) * 2 for kind in ("plain", "dirty padding", "view through a block")]
        for tag, shift in (("abx", 0), ("aBx8b", 8)):
            flat, layout = physical(x, lk.Layout(tag, x.shape).tag), lk.Layout(tag, values.shape)
            memory = guards.copy(np.pad(flat, (0, max(shift + layout.size - flat.size, 0))))
            pairs.append((lk.from_buffer(memory, tag, x.shape), lk.from_buffer(memory[shift:], layout)))
        for operand, out in pairs:
            placed = call.map(lambda array, x=x, operand=operand: operand if array is x else stored(array, "aBx8b"))
            start = out.gather().copy() if req == "add" else 0
            outs, reqs = [None] * len(expected), ["write"] * len(expected)
            outs[number], reqs[number] = out, req
            for other, result in enumerate(runs(placed, backend, out=tuple(outs), req=tuple(reqs)) or ()):
                cell = f"result {other}, with {req} of result {number} over input {position} of {placed}"
                assert_close(result, expected[other] + (start if other == number else 0), name=cell)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_constants_give_the_same_results_each_time(backend, operation):
    call = call_of(examples(operation)[0])
    constants, expected = call.map(lk.constant), call.expected()
    for layout in ("aBx8b", "aBx8b", "axb", "aBx16b"):
        for result, values in zip(constants.run(layout=layout, backend=backend), expected, strict=True):
            assert_close(result, values)

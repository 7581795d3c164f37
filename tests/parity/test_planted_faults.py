"""Each fault is planted in a backend's plan, and must be caught, described and blamed on that backend."""

import re
import shlex
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest

import layoutkit as lk
from layoutkit import dispatch
from layoutkit.cli import main
from layoutkit.comparison.operations import altered
from layoutkit.placement import dense
from layoutkit.storage import Storage
from tests.support import normal, stored

pytestmark = pytest.mark.onednn

X, W = stored(normal(2, 19, 7, 6), "nChw8c", 0), stored(normal(19, 19, 3, 3), "OIhw8i8o", 0)


@pytest.fixture
def plant(monkeypatch):
    """Give a backend a fault in an operation on nChw8c: `fault(request, plan_for)` returns the faulty plan."""

    def plant(operation, fault, backend="kernels"):
        module = import_module(f"layoutkit.{backend}")
        sound = module.plan

        def plan(request):
            hit = request.problem.name == operation and request.inputs[0].layout.blocks
            return fault(request, sound) if hit else sound(request)

        monkeypatch.setattr(module, "plan", plan)
        dispatch.clear_plans()

    yield plant
    dispatch.clear_plans()


def afterwards(spoil):
    """A fault that calls `spoil(buffer, old)` on the result's memory, as an array of shape (n, C, h, w, 8c)."""

    def fault(request, plan_for):
        plan = plan_for(request)

        def run(*addresses):
            y = plan.results[0]
            buffer = Storage(y, addresses[len(plan.inputs)], None).memory().reshape(y.layout.physical_shape)
            old = buffer.copy()
            plan.run(*addresses)
            spoil(buffer, old)

        return replace(plan, run=run)

    return fault


@afterwards
def drops_the_tail(buffer, old):
    buffer[:, -1, ..., :3] = old[:, -1, ..., :3]


@afterwards
def dirties_the_padding(buffer, old):
    buffer[:, -1, ..., 3:] = 0.5


@afterwards
def makes_a_nan(buffer, old):
    buffer[1, 0, 2, 3, 4] = np.nan


def ignores_add(request, plan_for):
    return replace(plan_for(replace(request, targets=(request.target._replace(add=False),))), adds=(0,))


def pads_one_less_before(request, plan_for):
    height, width = request.problem.windows
    return plan_for(
        replace(request, problem=altered(request.problem, windows=(height._replace(before=0, after=2), width)))
    )


def forgets_to_count_padding(request, plan_for):
    return plan_for(replace(request, problem=altered(request.problem, count_include_pad=False)))


def mislabelled(placement):
    return dense("OIhw8o8i", placement.shape, placement.dtype)


def reads_8i8o_as_8o8i(request, plan_for):
    def run(x, w, *others):
        misread = lk.Tensor(mislabelled(request.inputs[1]), w, None).gather()
        y = lk.Tensor(request.target.placement, others[-1], None)
        with lk.use_backend("numba"):
            lk.conv(lk.Tensor(request.inputs[0], x, None).gather(), misread, padding=1, out=y)

    return replace(plan_for(request), run=run, inputs=request.inputs, results=(request.target.placement,), packings={})


def writes_8o8i_for_8i8o(request, plan_for):
    target = request.target
    plan = plan_for(replace(request, targets=(target._replace(placement=mislabelled(target.placement)),)))
    return replace(plan, results=(target.placement,))


@pytest.mark.parametrize(("module", "culprit"), [("kernels", "numba"), ("onednn", "onednn")])
def test_a_dropped_tail_block(plant, module, culprit):
    plant("activation", drops_the_tail, module)
    report = lk.cross_check(lk.activation, X, "tanh")
    assert report.wrong_count == 2 * 3 * 7 * 6
    assert "only the last partial block of 8 is wrong, at channels 16 to 18" in str(report)
    assert f"float64 says that {culprit} is off" in str(report)
    assert ("never written" in str(report)) == (culprit == "numba")


def test_weights_read_with_their_blocks_swapped(plant):
    plant("conv", reads_8i8o_as_8o8i)
    report = lk.cross_check(lk.conv, X, W, padding=1)
    assert "blocks are swapped: numba reads w as OIhw8o8i, but it is OIhw8i8o" in str(report)
    assert "float64 says that numba is off" in str(report)


def test_weights_written_with_their_blocks_swapped(plant):
    plant("reorder", writes_8o8i_for_8i8o)
    report = lk.cross_check(lk.reorder, stored(normal(16, 24, 3, 3), "Oihw8o"), "OIhw8i8o")
    assert "the right values in another layout: the memory is OIhw8o8i, but is labelled OIhw8i8o" in str(report)


def test_padding_off_by_one(plant):
    plant("conv", pads_one_less_before)
    assert "shifted by -1 along h: the padding or an index is off by one" in str(
        lk.cross_check(lk.conv, X, W, padding=1)
    )


def test_a_wrong_border(plant):
    plant("avg_pool", forgets_to_count_padding)
    assert "only the border is wrong, 1 deep" in str(lk.cross_check(lk.avg_pool, X, 3, stride=1, padding=1))


def test_add_ignored(plant):
    plant("sum", ignores_add)
    report = lk.cross_check(lk.sum, [X, X], out=stored(normal(*X.shape, seed=1), "nChw8c", 0), req="add")
    assert "req='add' is ignored: numba overwrote out" in str(report)
    assert str(report).endswith("--req add")


@pytest.mark.parametrize(("module", "culprit"), [("kernels", "numba"), ("onednn", "onednn")])
def test_dirty_padding(plant, module, culprit):
    plant("activation", dirties_the_padding, module)
    report = lk.cross_check(lk.activation, X, "tanh")
    assert (report.ok, report.wrong_count) == (False, 0)
    assert f"420 of the 420 padding slots of {culprit} are not zero" in str(report)


def test_a_nan(plant):
    plant("lrn", makes_a_nan)
    report = lk.cross_check(lk.lrn, X)
    assert (report.wrong_count, report.worst_index, report.max_error) == (1, (1, 4, 2, 3), np.inf)
    assert "only numba has NaN" in str(report)
    assert "known difference" not in str(report)


def test_a_tiny_error_in_a_tiny_channel(plant):
    @afterwards
    def scales_channel_2(buffer, old):
        buffer[:, 0, ..., 2] *= 1.0001

    plant("sum", scales_channel_2)
    x = stored(X.gather() * np.where(np.arange(19) == 2, 1e-12, 1e3).astype("float32")[:, None, None], "nChw8c")
    report = lk.cross_check(lk.sum, [x, x])
    assert "only channel 2 is wrong" in str(report)
    assert "1.0001 times" in str(report)


def test_the_printed_line_repeats_the_case(plant, capsys):
    plant("lrn", drops_the_tail)
    report = lk.cross_check(lk.lrn, X, size=3, alpha=np.float32(0.5))
    command = shlex.split(re.search("layoutkit (check .*)", str(report))[1])
    assert main(command) == 1
    assert report.details[-1] in capsys.readouterr().out


def test_check_mode_raises_at_the_first_operation_that_disagrees(plant):
    plant("lrn", drops_the_tail)
    out, ran = lk.zeros(X.shape, "nChw8c"), []
    with lk.use_backend("check"), pytest.raises(lk.Mismatch, match="lrn: numba and onednn differ in 252"):
        for step in lk.activation, lk.lrn, lk.activation:
            ran.append(step(X, "relu") if step is lk.activation else step(X, out=out))
    assert len(ran) == 1
    assert not out.buffer.any()


def test_cross_check_names_the_operation_within_a_function(plant):
    plant("lrn", drops_the_tail)
    report = lk.cross_check(lambda x: lk.max_pool(lk.lrn(x + x), 2), X)
    assert report.summary.startswith("lrn:")
    assert "this is operation 2 of 3" in str(report)

"""The tensor: what copies and what does not, assignment, and the NumPy, DLPack and pickle protocols."""

import copy
import gc
import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

import layoutkit as lk
from tests import reference
from tests.calls import layouts, reshapes, typical
from tests.support import ROOT, assert_close, normal, stored

VALUES = normal(2, 20, 3, 3)
TAGS = ["nchw", "nhwc", "nChw8c"]


@pytest.mark.parametrize("tag", TAGS)
def test_reorder_to_copy_and_tensor_with_a_tag_always_copy(tag):
    x = stored(VALUES, tag)
    for twin in (lk.reorder(x), x.to(tag), x.copy(), lk.tensor(x, tag), lk.constant(x), copy.copy(x)):
        assert twin.layout == x.layout
        assert np.array_equal(twin.gather(), VALUES)
        assert not np.shares_memory(twin.buffer, x.buffer)


def test_numpy_gives_a_view_or_else_a_read_only_copy():
    plain, blocked = stored(VALUES, "nhwc"), stored(VALUES, "nChw8c")
    for view in (plain.numpy(), np.asarray(plain), plain.numpy(copy=False)):
        assert view.flags.writeable and np.shares_memory(view, plain.buffer)
    for frozen in (blocked.numpy(), np.asarray(blocked)):
        assert not frozen.flags.writeable and np.array_equal(frozen, VALUES)
    for x in (plain, blocked):
        for own in (x.numpy(copy=True), np.array(x), np.array(x, "float64")):
            assert own.flags.writeable and not np.shares_memory(own, x.buffer) and np.array_equal(own, VALUES)
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(blocked, copy=False)


@given(layouts(), st.data())
def test_a_write_to_a_reshaped_tensor_is_never_lost(layout, data):
    values, shape = np.asarray(normal(*layout.shape)), data.draw(reshapes(layout.shape))
    x = stored(values, layout)
    reshaped = x.reshape(shape)
    assert np.array_equal(reshaped.numpy(), values.reshape(shape))
    if reshaped.writable:
        reshaped[...] = 5
        assert (x.gather() == 5).all()
    else:
        with pytest.raises(ValueError, match="read-only"):
            reshaped[...] = 5


def test_reshape_works_out_one_size():
    x = lk.zeros((2, 3, 4))
    assert x.reshape(2, -1).shape == x.reshape([-1, 12]).shape == (2, 12)
    assert lk.zeros((0, 3)).reshape(3, -1).shape == (3, 0)
    for shape in ((5, -1), (-1, -1), (-2, -12), (0, -1), (25,)):
        with pytest.raises(ValueError, match=r"reshape: .* cannot hold the 24 elements"):
            x.reshape(shape)


def test_copying_between_shapes_of_equal_size(backend):
    x, y = stored(VALUES, "nChw8c"), lk.zeros((6, 10, 6), "nCw4c")
    assert_close(lk.reorder(x.reshape(y.shape), out=y, backend=backend), VALUES.reshape(y.shape), exact=True)


@pytest.mark.parametrize("tag", ["oihw", "hwio", "OIhw8i8o", "gOIhw8i8o", "Goihw16g", "hwigo"])
@pytest.mark.parametrize("operation", ["conv", "deconv"])
def test_grouped_weights_may_have_an_axis_for_the_groups_or_not(backend, operation, tag):
    w = normal(20, 10, 3, 3)
    given = stored(w.reshape(2, 10, 10, 3, 3) if "g" in tag else w, tag)
    y = getattr(lk, operation)(stored(VALUES, "nChw8c"), given, groups=2, backend=backend)
    assert_close(y, getattr(reference, operation)(VALUES, w, groups=2))


@pytest.mark.parametrize("key", [np.s_[1:], np.s_[:, 16:32], np.s_[:, :, 1:]], ids=["items", "blocks", "rows"])
@pytest.mark.parametrize("operation", ["sum", "conv", "max_pool", "lrn", "batch_norm"])
def test_a_view_that_a_kernel_can_use_is_not_copied(operation, key):
    x, y = (lk.zeros((2, 48, 5, 5), "nChw16c")[key] for _ in range(2))
    call = typical(operation, x.shape).map(lambda operand: x if operand.shape == x.shape else lk.constant(operand))
    call.run(out=y, req="add", backend="numba")  # which packs any weights
    with lk.trace() as steps:
        call.run(out=y, req="add", backend="numba")
    assert [step.operation for step in steps] == [operation]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_reading_a_tensor_works_whichever_backend_is_in_force(backend, dtype):
    view, expected = stored(VALUES.astype(dtype), "nChw8c")[:, 3:11, ::-1], VALUES[:, 3:11, ::-1]
    with lk.use_backend(backend):
        for twin in (view.numpy(), view.reshape(-1), pickle.loads(pickle.dumps(view)), lk.constant(view)):
            assert np.array_equal(np.ravel(twin), expected.ravel())
        assert repr(view).startswith(f"Tensor(view of nChw8c, shape (2, 8, 3, 3), {dtype})")


@pytest.mark.parametrize("tag", TAGS)
def test_assignment_broadcasts_and_converts(tag):
    x, expected = stored(VALUES, tag, 0), VALUES.copy()
    for target in (x, expected):
        target[0, 3:11] = 2
        target[1, :, 0] = [1, 2, 3]
        target[:, 7] = np.arange(9).reshape(1, 1, 3, 3)
        target[:, 12:, 1] = np.float64(0.1)
        target[:, 1:] = target[:, :-1]
        target[:, ::-1] = target
        target[:, 5:9] += target[:, 7:11]
    assert_close(x, expected, exact=True)
    with pytest.raises(ValueError, match=r"shape \(2,\) does not broadcast to shape \(20, 3, 3\)"):
        x[0] = [1, 2]


def test_a_write_to_a_view_of_two_blocked_axes_spares_its_neighbours():
    values = normal(17, 17)
    w = stored(values, "OI8o8i", 0)
    w[16:, 3] = values[16:, 3] = 1
    assert_close(w, values, exact=True)


def test_plus_keeps_the_layout_and_plus_equals_the_memory():
    x, y = stored(VALUES, "nChw8c"), stored(VALUES, "nhwc")
    assert ((x + y).layout, (y + x).layout) == (x.layout, y.layout)
    assert_close(sum([x, y, x]) + 1, 3 * VALUES + 1)
    alias = x
    x += VALUES
    assert x is alias
    assert_close(x, 2 * VALUES, exact=True)


def test_iteration_gives_views_and_a_scalar_converts():
    x = stored(VALUES, "nChw8c")
    assert [item.address for item in x] == [x[0].address, x[1].address]
    assert (float(x[1, 17, 2, 0]), bool(x[0, 0, 0, 0])) == (VALUES[1, 17, 2, 0], True)


def test_nothing_can_write_to_a_constant():
    w = lk.constant(VALUES)
    for write in (
        lambda: w.__setitem__(0, 1),
        lambda: w.__iadd__(1),
        lambda: w.buffer.fill(0),
        lambda: w[0].numpy().fill(0),
        lambda: w.reshape(-1).numpy().fill(0),
        lambda: lk.reorder(VALUES[0], out=w[0]),
    ):
        with pytest.raises(ValueError, match="read-only"):
            write()
    np.from_dlpack(w).fill(0)
    w.copy()[...] = 0
    assert_close(w, VALUES, exact=True)


def test_views_of_a_constant_keep_their_packed_forms_apart(backend):
    values, x = normal(16, 20, 3, 3), stored(VALUES, "nChw8c")
    w = lk.constant(values)
    for key in (np.s_[:8], np.s_[8:], np.s_[7::-1], np.s_[:], np.s_[:, ::-1]):
        assert_close(lk.conv(x, w[key], padding=1, backend=backend), reference.conv(VALUES, values[key], padding=1))


@pytest.mark.parametrize("copies", [1, 10], ids=["small", "pooled"])
def test_whatever_looks_at_memory_keeps_it_out_of_the_pool(copies):
    def result():
        return lk.reorder(np.tile(VALUES, (1, copies, 1, 1)))

    kept = result().numpy(), result().buffer, result()[1], np.from_dlpack(result())
    gc.collect()
    for other in [result() for _ in range(8)]:
        other.buffer.fill(0)
    assert all(np.array_equal(np.ravel(x)[-180:], VALUES[1].ravel()) for x in kept)


def test_dlpack_exports_a_view_or_else_a_copy():
    plain, blocked = stored(VALUES, "nhwc"), stored(VALUES, "nChw8c")
    assert np.shares_memory(np.from_dlpack(plain[:, 3:]), plain.buffer)
    assert not np.shares_memory(np.from_dlpack(plain, copy=True), plain.buffer)
    assert np.array_equal(np.from_dlpack(blocked), VALUES)
    with pytest.raises(BufferError, match="needs a copy"):
        np.from_dlpack(blocked, copy=False)


def test_dlpack_never_exports_a_negative_stride():
    """PyTorch aborts the process on one."""
    exported = np.from_dlpack(stored(VALUES)[::-1])
    assert min(exported.strides) > 0 and np.array_equal(exported, VALUES[::-1])


@given(layouts(), st.sampled_from(["float32", ml_dtypes.bfloat16, "int8"]), st.integers(2, 5), st.data())
def test_pickles_and_deep_copies_keep_values_and_format(layout, dtype, protocol, data):
    values = np.asarray(9 * normal(*layout.shape)).astype(dtype)
    key = data.draw(st.just(...) | basic_indices(layout.shape))
    x = stored(values, layout, 0)[key]
    for twin in (pickle.loads(pickle.dumps(x, protocol)), copy.deepcopy(x)):
        assert (twin.layout, twin.dtype, twin.writable) == (x.layout, x.dtype, True)
        assert_close(twin, values[key], exact=True)
        assert not twin.shares_elements(x)


def test_a_pickle_holds_only_the_tensors_own_values():
    assert len(pickle.dumps(lk.zeros((100, 100, 100), "nCw8c")[::50, 3:5, ::50])) < 1000
    w = lk.constant(normal(20, 20, 3, 3))
    lk.conv(stored(VALUES, "nChw8c"), w)
    assert len(pickle.dumps(w)) < w.buffer.nbytes + 1000


def test_pickles_of_the_first_release_still_open():
    """Never write this file anew: users' files hold the same bytes."""
    saved = pickle.loads((ROOT / "tests/data/tensors-0.1.pickle").read_bytes())
    values = np.arange(18).reshape(1, 9, 1, 2)
    assert saved["layout"] == lk.Layout("OIhw4i16o4i", (32, 20, 3, 3))
    for name, expected in (("blocked", values), ("view", values[:, 3:]), ("constant", values)):
        assert (saved[name].layout.name, saved[name].writable) == ("nChw8c", name != "constant")
        assert_close(saved[name], expected, exact=True)


def test_equality_is_by_element_and_hashing_by_identity():
    x, other = stored(VALUES, "nChw8c"), np.where(VALUES > 0, VALUES, 7)
    for y in (other, stored(other, "nhwc")):
        assert np.array_equal(x == y, VALUES > 0) and np.array_equal(y != x, VALUES <= 0)
    assert len({x, x, x.copy()}) == 2


def test_plus_broadcasts_either_side_and_takes_any_scalar():
    x, row = stored(VALUES, "nChw8c"), VALUES[0, 0, 0]
    for y, expected in ((lk.tensor(row) + x, row + VALUES), (x + np.sqrt(4), VALUES + 2), (2 + x, VALUES + 2)):
        assert (y.layout, y.dtype) == (x.layout, x.dtype)
        assert_close(y, expected, exact=True)
    assert_close(lk.tensor(row) + row[:, None], row + row[:, None], exact=True)


@pytest.mark.parametrize("kind", [list, np.array, np.float32, np.longdouble])
def test_assignment_rounds_and_saturates_whatever_holds_the_values(kind):
    x = lk.zeros(4, dtype="int8")
    x[:2], x[2:] = kind([1.7, np.nan]), kind([300, -300])
    assert [int(item) for item in x] == [2, 0, 127, -128]


def test_whole_numbers_can_be_assigned_to_bfloat16():
    x = lk.zeros(3, dtype="bfloat16")
    x[:] = np.arange(3)
    assert x.numpy().tolist() == [0, 1, 2]


@pytest.mark.parametrize("key", [..., np.s_[::-1, 3:], np.s_[0, :7, :6, :5], np.s_[0, 0], np.s_[0, 0, 0, 0, ...]])
def test_repr_prints_what_numpy_would(key):
    values = np.arange(2 * 20 * 9 * 8, dtype="int32").reshape(2, 20, 9, 8)
    printed = repr(stored(values, "nChw8c", 0)[key]).partition("\n")[2]
    assert printed == np.array2string(values[key], separator=", ", threshold=200)


def test_repr_copies_nothing():
    x = lk.from_buffer(np.zeros(2**24, "int8"), "nChw8c", (1, 64, 512, 512))
    with lk.trace() as steps:
        assert len(repr(x)) < 3000
    assert not steps


def test_dlpack_never_shares_memory_that_is_read_only():
    """PyTorch ignores the flag, and a write to a read-only mapping ends the process."""
    x = lk.from_buffer(VALUES.tobytes(), "nchw", VALUES.shape, "float32")
    assert not np.shares_memory(np.from_dlpack(x), x.buffer)


def test_from_buffer_takes_a_tensor_as_its_memory():
    x = stored(VALUES, "nhwc")
    assert_close(lk.from_buffer(x, "nchw", (2, 3, 3, 20)), VALUES.transpose(0, 2, 3, 1), exact=True)


def test_equal_layouts_keep_their_own_names_through_the_plan_cache():
    for name in ("nhwc", "ohwi"):
        layout = lk.Layout(name, VALUES.shape)
        assert lk.reorder(VALUES, layout).layout.name == lk.reorder(VALUES, [layout]).layout.name == name


def test_the_sign_of_a_zero_scale_does_not_depend_on_earlier_calls():
    first = lk.reorder(np.ones(3, "float32"), scale=-0.0), lk.reorder(np.ones(5, "float32"), scale=0.0)
    later = lk.reorder(np.ones(3, "float32"), scale=0.0), lk.reorder(np.ones(5, "float32"), scale=-0.0)
    assert not any(np.signbit(y).any() for y in (*first, *later))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lk.tensor(b"raw"), "from_buffer"),
        (lambda: lk.tensor(iter([1.0])), "expected a tensor, an array or a list"),
        (lambda: lk.zeros(3, "float64"), "is a dtype, so pass it as dtype="),
        (lambda: lk.zeros(4).reshape(2.0, 2), "reshape: a shape is a sequence of integers"),
        (lambda: lk.reorder(np.zeros(3, object)), "reorder: dtype object"),
        (lambda: lk.reorder(np.zeros(3), out=np.zeros(3, object)), "reorder: dtype object"),
        (lambda: lk.reorder(np.zeros((1,) * 13)), "reorder: the shape has more than 12 axes"),
        (lambda: lk.compare(VALUES, VALUES, atol=VALUES), "atol must be a finite number"),
    ],
)
def test_a_slip_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()

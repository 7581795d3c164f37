"""NumPy arrays as they really come, lists, DLPack and raw buffers."""

import array
import re

import ml_dtypes
import numpy as np
import pytest

import layoutkit as lk
from tests.calls import OPERATIONS, typical
from tests.support import assert_close, normal, physical, stored


class Foreign:
    """An array of another library, which speaks only DLPack."""

    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def unaligned(x):
    twin = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    twin[...] = x
    return twin


def field_of_records(x):
    records = np.zeros(x.shape, [("value", x.dtype), ("flag", "u1")])
    records["value"] = x
    return records["value"]


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1) if x.ndim > 1 else x.copy()


WRITABLE = {
    "Fortran order": lambda x: x.copy("F"),
    "negative strides": lambda x: np.flip(np.flip(x).copy()),
    "gapped strides": lambda x: np.repeat(x, 3, -1)[..., ::3],
    "unaligned": unaligned,
    "field of records": field_of_records,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "masked, with nothing hidden": lambda x: np.ma.array(x, copy=True),
    "channels last": channels_last,
}
FORMS = WRITABLE | {"read-only": read_only, "DLPack": lambda x: Foreign(channels_last(x))}


@pytest.mark.parametrize("operation", OPERATIONS)
def test_every_operation_takes_arrays_in_any_form(operation):
    call = typical(operation, (2, 5, 3, 4), 3)
    expected = call.expected()
    for name, form in FORMS.items():
        for result, values in zip(call.map(form).run(), expected, strict=True):
            assert_close(result, values, name=name)


@pytest.mark.parametrize("form", WRITABLE)
def test_out_may_be_an_array_in_any_form(backend, form):
    x = normal(2, 9, 3)
    out = WRITABLE[form](x)
    result = lk.sum([stored(x, "nCw8c"), out], out=out, req="add", backend=backend)
    assert_close(result, 3 * x)
    assert np.array_equal(out, result.numpy())


def test_memory_mapped_files_are_read_and_written(tmp_path, backend):
    x = normal(2, 9, 3)
    np.save(tmp_path / "x.npy", x)
    out = np.lib.format.open_memmap(tmp_path / "y.npy", "w+", x.dtype, x.shape)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    lk.sum([mapped, mapped], out=out, backend=backend)
    out.flush()
    assert np.array_equal(np.load(tmp_path / "y.npy"), 2 * x)
    with pytest.raises(ValueError, match="out is read-only"):
        lk.reorder(x, out=mapped, backend=backend)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (1,) * 12], ids=str)
def test_the_smallest_and_the_highest_ranks(backend, shape):
    x = np.full(shape, -2, "float32")
    assert_close(lk.reorder(x, backend=backend), x)
    assert_close(lk.sum([x, x], backend=backend), 2 * x)
    assert_close(lk.activation(x, "leaky_relu", slope=0.5, backend=backend), x / 2)


def test_lists_take_the_dtype_of_the_arrays_beside_them():
    assert lk.linear(np.ones((1, 2), "float32"), [[1, 2]], (3,)).numpy().tolist() == [[6]]
    assert lk.linear(np.ones((1, 2), "float32"), [[1, 2]]).dtype == "float32"
    assert lk.linear([[1, 1]], [[1, 2]]).dtype == "float64"
    assert lk.reorder([1, 2], dtype="float32").numpy().tolist() == [1, 2]


@pytest.mark.parametrize(
    "wrap", [list, np.array, lk.tensor, lambda values: range(1, 3)], ids=["list", "array", "tensor", "range"]
)
def test_options_may_be_any_sequence(wrap):
    x = np.ones((1, 2, 2, 4), "float32")
    assert lk.reorder(x, scale=wrap([1, 2])).numpy()[0, :, 0, 0].tolist() == [1, 2]
    assert lk.max_pool(x, wrap([1, 2])).shape == (1, 2, 2, 2)


@pytest.mark.parametrize("form", ["Fortran order", "negative strides", "gapped strides", "channels last"])
@pytest.mark.parametrize("wrap", [np.asarray, Foreign], ids=["NumPy", "DLPack"])
def test_tensor_makes_no_copy(form, wrap):
    x = FORMS[form](normal(2, 3, 4, 5))
    view = lk.tensor(wrap(x)).numpy()
    assert (view.ctypes.data, view.strides) == (x.ctypes.data, x.strides)


@pytest.mark.parametrize("form", ["unaligned", "byte-swapped", "field of records", "read-only"])
def test_a_write_that_could_not_reach_the_array_is_refused(form):
    with pytest.raises(ValueError, match="read-only"):
        lk.tensor(FORMS[form](normal(2, 3)))[0] = 1


def test_an_arrays_strides_give_its_format():
    x = normal(2, 3, 4, 5)
    assert [lk.tensor(form).layout.tag for form in (x, channels_last(x), x.copy("F"))] == ["abcd", "acdb", "dcba"]


def test_a_refusal_by_dlpack_says_what_would_work():
    with pytest.raises(TypeError, match="it must be on the CPU, need no gradient, and have a dtype that NumPy has"):
        lk.tensor(Foreign(np.zeros(2, "datetime64[s]")))


VALUES = normal(2, 11, 3, 2)
BLOCKED = physical(VALUES, "aBcd8b")


@pytest.mark.parametrize(
    ("raw", "dtype"),
    [
        (BLOCKED, None),
        (BLOCKED.reshape(2, 2, 3, 2, 8), None),
        (BLOCKED.reshape(2, -1), "float32"),
        (np.append(BLOCKED, BLOCKED), None),
        (BLOCKED.tobytes(), "float32"),
        (bytearray(BLOCKED.tobytes() + b"\n"), np.float32),
        (memoryview(b"#" + BLOCKED.tobytes())[1:], "float32"),
        (BLOCKED.astype(">f4").tobytes(), ">f4"),
        (BLOCKED.view("uint8"), "float32"),
        (array.array("f", BLOCKED), None),
        (BLOCKED.tolist(), "float32"),
        (Foreign(BLOCKED), None),
    ],
    ids=lambda value: type(value).__name__,
)
def test_from_buffer_reads_memory_in_any_wrapping(raw, dtype):
    assert_close(lk.from_buffer(raw, "nChw8c", VALUES.shape, dtype), VALUES, exact=True)


def test_from_buffer_makes_no_copy():
    raw = bytearray(32)
    lk.from_buffer(raw, "nC8c", (1, 3), "float32").buffer[1] = 1
    assert raw[4:8] == np.float32(1).tobytes()


def test_from_buffer_takes_the_shape_from_the_array():
    image = np.arange(120, dtype="uint8").reshape(1, 5, 6, 4)
    for pixels in (image, image[:, 1:, ::2, 2::-1]):  # whole; and cropped, from RGBA to BGR
        assert np.array_equal(lk.from_buffer(pixels, "nhwc").numpy(), pixels.transpose(0, 3, 1, 2))
    assert lk.from_buffer(image, "nhwc", dtype="int8").shape == (1, 4, 5, 6)
    assert lk.from_buffer(BLOCKED.reshape(2, 2, 3, 2, 8), "aBx8b").shape == (2, 16, 3, 2)


def test_from_buffer_reads_bfloat16_from_its_bits():
    x = lk.from_buffer(np.array([0x3F80, 0xC000], "uint16"), "x", dtype="bfloat16")
    assert (x.dtype, x.numpy().tolist()) == (ml_dtypes.bfloat16, [1, -2])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((VALUES.ravel(), "nChw8c", VALUES.shape), ValueError, "has 132 elements, but Layout('nChw8c', (2, 11, 3, 2))"),
        ((BLOCKED.tobytes()[:-1], "nChw8c", VALUES.shape, "float32"), ValueError, "has 191 elements"),
        ((np.zeros((1, 8, 8, 3)), "nchw", (1, 3, 8, 8)), ValueError, "shape (1, 8, 8, 3) contradicts"),
        ((np.zeros((1, 16, 5, 5)), "nChw8c", (1, 16, 5, 5)), ValueError, "whose memory has shape (1, 2, 5, 5, 8)"),
        ((np.zeros((1, 1, 5, 5, 16)), "nChw8c"), ValueError, "contradicts"),
        ((BLOCKED, "nChw8c"), lk.LayoutError, "so pass shape="),
        ((np.repeat(BLOCKED, 2)[::2], "nChw8c", VALUES.shape), ValueError, "pass np.ascontiguousarray of it"),
        ((bytes(8), "x"), TypeError, "bytes need a dtype"),
        ((bytes(8), "x", None, "S"), TypeError, "not a plain value of fixed size"),
        ((bytes(8), "x", None, object), TypeError, "not a plain value of fixed size"),
        ((np.zeros(4), "x", None, "float32"), TypeError, "the buffer holds float64, not float32"),
        (("dump.bin", "x"), TypeError, "a bytes-like object is required, not 'str'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_from_buffer_refuses_what_it_would_misread(arguments, error, message):
    with pytest.raises(error, match=f"^from_buffer: .*{re.escape(message)}"):
        lk.from_buffer(*arguments)


def test_a_pending_negation_is_refused_and_not_dropped():
    class Negated:
        __dlpack__ = np.ones(3).__dlpack__

        def is_neg(self):
            return True

    with pytest.raises(TypeError, match="resolve_neg"):
        lk.tensor(Negated())


def test_a_huge_out_of_sliding_windows_is_refused_without_counting_its_elements():
    windows = np.lib.stride_tricks.sliding_window_view(np.zeros(2**21, "float32"), 2**20, writeable=True)
    with pytest.raises(ValueError, match="share memory"):
        lk.reorder(windows, out=windows)


def test_an_out_may_overlap_its_input_at_another_dtype():
    memory = np.arange(4096, dtype="float32")
    halves = memory.view("float16")[4096:]
    lk.reorder(memory, out=halves)
    assert np.array_equal(halves, np.arange(4096).astype("float16"))

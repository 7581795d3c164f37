"""Every format that oneDNN names, against oneDNN's own reorder. It is called by enum, so our parser has no say."""

import ctypes
import re
from itertools import count, takewhile
from math import prod

import numpy as np
import pytest

import layoutkit as lk
from layoutkit.onednn import api, availability, descriptors
from layoutkit.onednn.api import Arg
from layoutkit.onednn.loading import library
from layoutkit.onednn.primitives import Primitive, Recipe, Slot
from layoutkit.placement import dense

pytestmark = pytest.mark.onednn
FLOAT32 = api.DATA_TYPES["float32"]


@pytest.fixture(scope="module")
def formats():
    """The enum value of each tag."""
    name_of = ctypes.CDLL(availability().path).dnnl_fmt_tag2str
    name_of.restype = ctypes.c_char_p
    names = takewhile(lambda name: name != "format_tag_last", (name_of(value).decode() for value in count(2)))
    found = {name: value for value, name in enumerate(names, 2)}
    assert len(found) >= 760
    return found


def shape_for(tag):
    """Each blocked axis ends in a partial block, and has a whole one before it unless the blocks are large."""
    letters = sorted(re.match("[a-z]+", tag.lower())[0])
    blocks = [prod(map(int, re.findall(rf"(\d+){letter}", tag))) for letter in letters]
    shape = [block + block // 2 + 1 if block > 2 else 3 if block == 2 else 2 for block in blocks]
    return tuple(shape) if prod(blocks) <= 4096 else tuple(min(size, 67) for size in shape)


def by_enum(shape, value):
    return library().create(
        "memory_desc", len(shape), api.dims(shape), FLOAT32, value, by="memory_desc_create_with_tag"
    )


def packed_by_onednn(values, plain, value):
    source, target, engine = by_enum(values.shape, plain), by_enum(values.shape, value), library().engine
    recipe = Recipe("reorder", source, engine, target, engine)
    packed = np.full(descriptors.size_of(target) // 4, np.nan, "float32")
    scratch = np.empty(descriptors.size_of(recipe.descriptor(Arg.SCRATCHPAD)) + 1, "uint8")
    slots = {Arg.SRC: Slot(0), Arg.DST: Slot(1), Arg.SCRATCHPAD: Slot(2)}
    Primitive(recipe, slots, {}).run([array.ctypes.data for array in (values, packed, scratch)])
    return packed


def test_numba_writes_the_same_bytes_as_onednn_in_every_format(formats, set_threads):
    set_threads(1)
    for tag, value in formats.items():
        shape = shape_for(tag)
        values = np.arange(1, prod(shape) + 1, dtype="float32").reshape(shape)
        expected = packed_by_onednn(values, formats["abcdefghijkl"[: len(shape)]], value)
        out = lk.zeros(shape, tag)
        assert out.layout.is_padded == bool(out.layout.blocks), tag
        out.buffer[:] = np.nan
        lk.reorder(values, out=out, backend="numba")
        assert out.buffer.tobytes() == expected.tobytes(), f"{tag} at {shape}"


def test_every_format_reads_back_from_its_descriptor(formats):
    for tag, value in formats.items():
        shape = shape_for(tag)
        assert descriptors.placement_of(by_enum(shape, value)).matches(dense(tag, shape, np.dtype("float32"))), tag

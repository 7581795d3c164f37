"""The tag grammar: every spelling that it accepts, and what it says of the rest."""

import re
from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import layoutkit as lk
from tests.calls import tags

SPELLINGS = {
    "abcd": ["nchw", "oihw", "NCHW", "abx", "ldnc", "ldio", "nChw1c"],
    "acdb": ["nhwc", "NHWC", "axb", "ohwi"],
    "cdba": ["hwio", "xba", "HWIO"],
    "aBcd8b": ["nChw8c", "aBx8b", "NCHW8c", "nchw8c", "abcd8b", "nChw8C"],
    "aBcd3b": ["nChw3c"],
    "aBcde16b": ["nCdhw16c", "aBx16b"],
    "ABcd8b8a": ["OIhw8i8o", "ABx8b8a"],
    "ABcd16b16a": ["OIHW16i16o"],
    "ABcd4b16a4b": ["OIhw4i16o4i"],
    "aBCde8c8b": ["gOIhw8i8o"],
    "Abcde16a": ["Goihw16g"],
    "decab": ["hwigo"],
    "abdec": ["ldgoi"],
    "bac": ["ntc"],
    "ba": ["cn", "io", "xba"],
    "aB8b": ["nC8c", "aBx8b"],
    "A8a": ["X8x"],
    "a": ["x", "abx", "axb", "aBx8b"],
}


@pytest.mark.parametrize(("letters", "spelling"), [(key, one) for key, many in SPELLINGS.items() for one in many])
def test_spellings_of_one_format_give_equal_layouts(letters, spelling):
    shape = (2, 3, 4, 5, 6)[: len(re.match("[A-Za-z]+", letters)[0])]
    layout = lk.Layout(spelling, shape)
    assert layout.tag == letters
    assert layout == lk.Layout(letters, shape)
    assert hash(layout) == hash(lk.Layout(letters, shape))


@pytest.mark.parametrize(
    "pasted",
    [
        " nChw8c\r\n",
        "\ufeffnChw8c",
        "\xa0nChw8c",
        "'nChw8c'",
        "`nChw8c`",
        "“nChw8c”",
        "dnnl_nChw8c",
        "mkldnn_nChw8c",
        "dnnl::memory::format_tag::nChw8c",
        "tag.nChw8c",
    ],
    ids=ascii,
)
def test_a_tag_may_be_pasted_as_it_stands(pasted):
    assert lk.Layout(pasted, (1, 8, 2, 2)).name == "nChw8c"


@pytest.mark.parametrize(
    ("tag", "message"),
    [
        ("nChw", "capital 'C' but no block for it; write 'nchw', or 'nChw8c'"),
        ("nchwc", "names axis 'c' twice"),
        ("nChw8", "cannot read tag 'nChw8'"),
        ("nChw8.5c", "cannot read tag"),
        ("n,c,h,w", "cannot read tag"),
        ("nChw٨c", "cannot read tag"),
        ("nChw0c", "a block of size 0"),
        ("nchw8o", "has a block 8o, but its axes are n, c, h, w"),
        ("abx8e", "has a block 8e"),
        ("ncw", "has 3 axes but the shape has 4"),
        ("x", "has 1 axes but the shape has 4"),
        ("", "has 0 axes but the shape has 4"),
        ("abce", "no one alphabet"),
        ("nihw", "no one alphabet"),
        ("ncx", "'x' goes with the letters a, b, c"),
        ("any", "a definite tag is needed"),
        ("Abcd" + "2a" * 13, "13 blocks; the limit is 12"),
        ("a" * 10**6, "the limit is 200"),
        (b"nchw", "a tag is a string"),
        (4, "a tag is a string"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_a_bad_tag_is_refused_with_the_cause(tag, message):
    with pytest.raises(lk.LayoutError, match=re.escape(message)):
        lk.Layout(tag, (1, 8, 2, 2))


@pytest.mark.parametrize(
    ("tag", "name"), [("aBcd8b", "nChw8c"), ("acdb", "nhwc"), ("ABcd8b8a", "OIhw8i8o"), ("aBCde8c8b", "gOIhw8i8o")]
)
def test_letters_get_familiar_names(tag, name):
    assert lk.Layout(tag, (2,) * len(re.match("[A-Za-z]+", tag)[0])).name == name


@given(st.integers(0, 12).flatmap(lambda rank: st.tuples(tags(rank), st.just((2,) * rank))))
@settings(max_examples=200)
def test_both_printed_forms_parse_back(arguments):
    layout = lk.Layout(*arguments)
    assert lk.Layout(layout.tag, layout.shape) == lk.Layout(layout.name, layout.shape) == layout


NEARLY_TAGS = st.lists(st.sampled_from([*"abcdxnhwoigtlABCXNOI:._ ", "0", "1", "8", "16", "9" * 10]), max_size=9)


@given(st.text() | NEARLY_TAGS.map("".join) | st.from_regex(r"[a-dxA-D]{1,4}(\d[a-ex]){0,3}"), st.integers(0, 6))
@example("A" + "999999999a" * 12, 1)
@example("a." * 99 + "!", 1)
@settings(max_examples=500)
def test_fuzzing_raises_only_the_parsers_own_error(text, rank):
    with suppress(lk.LayoutError):
        layout = lk.Layout(text, (3,) * rank)
        assert lk.Layout(layout.name, layout.shape) == layout

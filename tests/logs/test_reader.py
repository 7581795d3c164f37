import gzip
import re
from pathlib import Path

import pytest

import layoutkit as lk

RECORDINGS = Path(__file__).parent / "recordings"
STEPS = {"libdnnl3.13_all_ops": 17, "libdnnl3.2_all_ops": 17, "mxnet1.9.1_dnnl2.4": 8, "torch2.13_train_step": 27}
LINE = "onednn_verbose,exec,cpu,reorder,jit:uni,undef,src_f32::blocked:ab::f0 dst_f32::blocked:ba::f0,,,3x3,0.25\n"

SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "byte-order mark": lambda text: re.sub(".*info.*\n", "", text).encode("utf-8-sig"),
    "blank lines": lambda text: text.replace("\n", " \n\n").encode(),
    "title": lambda text: f"Läuft: grep onednn_verbose,exec run.log\n====\n{text}".encode("cp1252"),
    "no last line end": lambda text: text.rstrip().encode(),
    "other output": lambda text: text.replace("\n", "\nloss, 0.5\n 40%|██ | 2/5").encode(),
    "logger prefix": lambda text: re.sub("(?m)^", "12:00:01,5 [rank 0] ", text).encode(),
    "timestamps": lambda text: re.sub("(_verbose,(v1,)?)", r"\g<1>1693533460193.346924,", text).encode(),
    "decimal comma": lambda text: re.sub(r"(?m)\.(\d+)$", r",\1", text).encode(),
    "creation lines": lambda text: (text.replace(",exec,", ",create:cache_miss,") + text).encode(),
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "run.log").write_bytes(content.encode() if isinstance(content, str) else content)
        return lk.read_log(tmp_path / "run.log")

    return read


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("saved", SAVED)
def test_logs_as_people_save_them(name, saved, read):
    text = (RECORDINGS / f"{name}.log").read_text()
    steps = read(SAVED[saved](text))
    assert isinstance(steps, list) and len(steps) == STEPS[name]
    assert steps == read(text)
    times = [float(line.split(",")[-1]) / 1000 for line in text.splitlines() if ",exec," in line]
    assert [step.seconds for step in steps] == times


def test_both_spellings_of_descriptors_give_the_same_layouts():
    old, new = (lk.read_log(RECORDINGS / f"libdnnl{version}_all_ops.log") for version in ("3.2", "3.13"))
    assert [(step.operation, step.layouts) for step in old] == [(step.operation, step.layouts) for step in new]
    data = "nChw8c (aBcd8b)"
    assert (new[1].inputs, new[1].outputs) == ((data, "OIhw8i8o (ABcd8b8a)"), (data,))
    assert (new[3].operation, new[3].outputs) == ("convolution backward_weights", ("OIhw8i8o (ABcd8b8a)",))
    assert new[-1].layouts == "strided oi (ab) → bf16 io (ba)"


def test_weights_get_the_names_of_weights():
    steps = lk.read_log(RECORDINGS / "torch2.13_train_step.log")
    assert steps[0].layouts == "oihw (abcd) → Ohwi16o (Acdb16a)"
    assert steps[3].inputs == ("nchw (abcd)", "goihw (abcde)")


def test_findings_in_the_mxnet_log():
    text = repr(lk.read_log(RECORDINGS / "mxnet1.9.1_dnnl2.4.log"))
    assert "weights of 16x16x3x3 went oihw (abcd) → Ohwi16o (Acdb16a): 2 times, 9.03 µs" in text
    assert "lrn of mb1ic8ih3iw3ls3beta0.75 ran as lrn_ref:any" in text
    assert "Round trips" not in text


def test_other_versions(read):
    steps = read(
        "mkldnn_verbose,exec,reorder,jit:uni,undef,in:f32_nchw out:f32_nChw8c,num:1,2x16x7x7,2\n"
        "mkldnn_verbose,exec,lrn,jit:avx2,forward_training,fdata:nChw8c fdiff:undef,alg:lrn,mb2ic16ih7iw7,3\n"
        + LINE.replace(",exec,cpu", ",primitive,exec,gpu:0")
        + "onednn_verbose,v1,primitive,exec,cpu,matmul,brg,undef,src:u8::blocked:ab::f0 "
        "wei:s8:a:blocked:BA16a64b4a::f8:zpm2 dst:f32::blocked:ab::f0,,,8x64:64x64,1e+03\n"
        "onednn_verbose,v1,graph,exec,cpu,100002,matmul_post_ops,matmul,,,fpm:strict,dnnl_backend,1001\n"
    )
    assert [(step.layouts, step.seconds) for step in steps] == [
        ("nchw → nChw8c", 0.002),
        ("nChw8c → nChw8c", 0.003),
        ("oi (ab) → io (ba)", 0.00025),
        ("u8 ab, s8 BA16a64b4a → ab", 1.0),
    ]
    assert "1 graph or ukernel line" in repr(steps)


def test_a_last_line_cut_anywhere_is_left_out_or_noted(read):
    for length in range(len(LINE)):
        first, *rest = steps = read(LINE + LINE[:length])
        assert first.seconds == 0.00025
        assert len(steps.notes) == (length >= len("onednn_verbose,exec,"))
        assert len(rest) == (LINE[:length].endswith((",0", ",0.2", ",0.25")))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "ONEDNN_VERBOSE=1"),
        ("onednn_verbose,info,oneDNN v3.2.0\nloss 0.5\n", "ONEDNN_VERBOSE=1"),
        (gzip.compress(LINE.encode() * 9), "plain text"),
        (LINE.encode("utf-16"), "UTF-16"),
        (LINE.encode("utf-16-be"), "UTF-16"),
        (LINE.encode("utf-32"), "UTF-32"),
        (LINE.encode() + LINE.encode("utf-16-le"), "UTF-16"),
        (LINE.replace(",", ";"), "line 1 is an exec line in an unknown form"),
        (LINE + LINE.replace(",", '","'), "line 2 is an exec line in an unknown form"),
        (f"{LINE}{LINE[:80]}\n{LINE[80:]}{LINE}", "line 2 is not a whole exec line"),
        (LINE[:80] + LINE + LINE, "line 1 is not a whole exec line"),
        (LINE.replace("0.25", "nan"), "then a time"),
        (LINE.replace(",,,", ",,"), "then a time"),
        (LINE.replace("3x3,0.25", ",3,1"), "not in oneDNN's order"),
        (LINE.replace("jit", "\x1b[2J"), "characters that oneDNN does not write"),
        (LINE.replace("src_f32::", "src "), "not a memory descriptor"),
    ],
    ids=lambda value: value if isinstance(value, str) and "_verbose" not in value else "log",
)
def test_what_cannot_be_read_is_refused_with_the_cause(content, cause, read):
    with pytest.raises(ValueError, match=cause):
        read(content)

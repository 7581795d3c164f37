import io
import tracemalloc
from pathlib import Path

import pytest

import layoutkit as lk
from layoutkit.cli import main
from layoutkit.parity import Outcome

RECORDINGS = Path(__file__).parents[1] / "logs/recordings"
TORCH = RECORDINGS / "torch2.13_train_step.log"


def test_a_file_and_standard_input_give_one_summary(capsys, monkeypatch):
    assert main(["log", str(TORCH)]) == 0
    text = capsys.readouterr().out
    assert text.startswith("27 steps in 29.7 ms; 19 reorders took 0.9%")
    assert "nChw16c (aBcd16b) → nchw (abcd)" in text
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(TORCH.read_bytes())))
    assert main(["log"]) == 0
    assert capsys.readouterr().out == text


def test_a_file_that_is_no_log_says_how_to_make_one(tmp_path, capsys):
    (tmp_path / "run.log").write_text("loss 0.5\n")
    assert main(["log", str(tmp_path / "run.log")]) == 2
    assert "ONEDNN_VERBOSE=1" in capsys.readouterr().err


def test_memory_does_not_grow_with_the_log(tmp_path):
    def peak(repeats):
        (tmp_path / "run.log").write_bytes(TORCH.read_bytes() * repeats)
        tracemalloc.start()
        assert main(["log", str(tmp_path / "run.log")]) == 0
        _, size = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return size

    assert peak(1) + 200_000 > peak(200)  # the steps of the longer log would take five times the margin


@pytest.mark.onednn
@pytest.mark.parametrize(
    ("name", "problems", "skipped"),
    [
        ("libdnnl3.13_all_ops", 16, 1),
        ("libdnnl3.2_all_ops", 16, 1),
        ("mxnet1.9.1_dnnl2.4", 7, 0),
        ("torch2.13_train_step", 25, 0),
    ],
)
def test_the_recordings_replay(name, problems, skipped, capsys):
    assert main(["log", str(RECORDINGS / f"{name}.log"), "--replay"]) == 0
    text = capsys.readouterr().out
    assert f"Replayed {problems} distinct problems: {problems} ok, 0 mismatch, 0 unchecked" in text
    assert text.count("1: a tensor has gaps") == skipped


def test_a_mismatch_in_a_replay_is_reported_and_fails(capsys, monkeypatch):
    monkeypatch.setattr("layoutkit.parity.check_case", lambda case, req: Outcome(case, lk.compare([1.0], [2.0])))
    assert main(["log", str(TORCH), "--replay"]) == 1
    text = capsys.readouterr().out
    assert "0 ok, 25 mismatch" in text and "differ in 1 of 1" in text

import subprocess
import sys
from pathlib import Path

import pytest

from layoutkit.cli import main


@pytest.mark.parametrize(
    "shape",
    [
        ["1x20x5x5"],
        ["1,20,5,5"],
        ["(1, 20, 5, 5)"],
        ["1", "20", "5", "5"],
        ["1,", "20,", "5,", "5"],
        ["[1, 20, 5, 5]"],
        ["1 × 20 × 5 × 5"],
        ["torch.Size([1, 20, 5, 5])"],
        ["(1,20,5,5,)"],
    ],
    ids=" ".join,
)
def test_shapes_as_people_type_them(shape, capsys):
    assert main(["explain", "aBcd8b", *shape]) == 0
    text = capsys.readouterr().out
    assert text.startswith("nChw8c (aBcd8b), shape (1, 20, 5, 5)\n")
    assert "600*n + 200*(c // 8) + 40*h + 8*w + c % 8" in text
    [row] = [line.split() for line in text.splitlines() if line.lstrip().startswith("c=9 ")]
    assert row[:4] == ["c=9", "201", "209", "217"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nChw8c", "1x20x5"], "4 axes but the shape has 3"),
        (["nChw8c", "1x2.5x5x5"], "write whole numbers"),
        (["nChw8c", "1,,20,5,5"], "write whole numbers"),
        (["nChw8c", "1,024x5x5"], "write whole numbers"),
        (["nChw"], "capital 'C'"),
        (["nchw", "99999x99999x99999x99999"], "past the limit"),
    ],
)
def test_bad_input_is_named(arguments, cause, capsys):
    assert main(["explain", *arguments]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("tag", ["x", "nc", "nhwc", "aBx8b", "NCHW16c", "gOIdhw4i16o4i", "abcdefghijkl"])
def test_without_a_shape_a_blocked_example_has_padding(tag, capsys):
    assert main(["explain", tag]) == 0
    assert ("Padding takes" in capsys.readouterr().out) == any(map(str.isdigit, tag))


def test_a_terminal_gets_colour(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.delenv("NO_COLOR", raising=False)
    main(["explain", "nChw8c"])
    assert ";48;" in capsys.readouterr().out  # a background colour


def test_the_picture_in_the_readme_is_what_explain_saves(tmp_path):
    assert main(["explain", "nChw8c", "1x12x2x4", "--svg", str(tmp_path / "picture.svg")]) == 0
    kept = Path(__file__).parents[2] / "docs/images/nChw8c.svg"
    assert (tmp_path / "picture.svg").read_text("utf-8") == kept.read_text("utf-8")


def test_explaining_imports_no_numba():
    code = "import sys, layoutkit.cli as cli; sys.exit(cli.main(['explain', 'nChw8c']) or 'numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)

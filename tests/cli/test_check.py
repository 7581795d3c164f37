import json
import os
import subprocess
import sys

import pytest

from layoutkit.cases import OPERATIONS
from layoutkit.cases.suite import select
from layoutkit.cli import main


def as_json(capsys, *words):
    assert main(["check", *words, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_the_default_covers_every_operation_three_networks_and_both_algorithms():
    cases = select([])
    assert {case.operation for case in cases} == set(OPERATIONS)
    assert {case.name.split(".")[0] for case in cases} == {"", "alexnet", "resnet18", "mobilenet"}
    assert {case.operation for case in cases if case.options.get("algorithm") == "winograd"} == {
        "conv",
        "conv_backward",
    }


@pytest.mark.onednn
def test_the_table_has_agreement_error_implementation_and_times(capsys):
    assert main(["check", "mb1ic20ih9oc24kh3ph1", "nChw8c"]) == 0
    lines = capsys.readouterr().out.splitlines()
    rows = [line.split() for line in lines if line.strip().startswith("conv")]
    assert [row[1:5] for row in rows] == [
        [name, "mb1ic20oc24_ih9oh9kh3ph1", "nChw8c", "ok"] for name in ("direct", "winograd")
    ]
    for *_, error, implementation, ours, theirs in rows:
        assert 0 < float(error) < 1e-4
        assert ":" in implementation
        assert min(float(ours), float(theirs)) > 0
    assert lines[-1].endswith("2 cases: 2 agree, 0 differ, 0 unchecked")


def test_operations_and_layouts_narrow_the_cases(capsys):
    cases = as_json(capsys, "lrn", "--layout", "nhwc, NCHW16c")["cases"]
    assert {(case["operation"], case["layout"]) for case in cases} == {("lrn", "nhwc"), ("lrn", "nChw16c")}
    assert len(as_json(capsys, "sum", "ncw", "--random", "7")["cases"]) == 7


def test_jobs_give_the_same_cases_and_errors(capsys):
    def outcomes(*more):
        cases = as_json(capsys, "sum", "lrn", "--random", "10", *more)["cases"]
        return [(case["case"], case["report"]) for case in cases]

    assert outcomes("--seed", "3") == outcomes("--seed", "3", "--jobs", "2") != outcomes("--seed", "4")


@pytest.mark.onednn
def test_what_onednn_cannot_run_is_shown_and_is_not_success(capsys):
    assert main(["check", "Case('lrn', [(1, 4)], {'size': (0, 1)})"]) == 2
    printed = capsys.readouterr()
    assert "unchecked (1) lrn: only Numba ran, because" in printed.out
    assert "no case could be compared" in printed.err


def test_without_onednn_it_says_so_and_checks_against_float64(tmp_path):
    environment = os.environ | {"LAYOUTKIT_DNNL": str(tmp_path / "libdnnl.so")}
    command = [sys.executable, "-m", "layoutkit", "check", "lrn", "reorder", "nChw8c"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "oneDNN is not available" in done.stdout
    assert "Numba against float64, 5 cases: 5 agree" in done.stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["maxpool"], "did you mean max_pool?"),
        (["nChw"], "no block for it"),
        (["mb1ic8ih5oc8kh9"], "does not fit"),
        (["mb1ic8ih5", "ncw"], "has 3 axes"),
        (["deconv", "alexnet"], "no case fits"),
        (["--weights", "OIhw8"], "cannot read tag"),
        (["--random", "0"], "--random must be from 1"),
        (["--jobs", "0"], "--jobs must be"),
        (["lrn", "--req", "add,add"], "req has 2 entries"),
    ],
)
def test_bad_input_is_refused_with_the_cause(capsys, words, cause):
    assert main(["check", *words]) == 2
    assert cause in capsys.readouterr().err


def test_skipping_every_result_is_not_agreement(capsys):
    assert main(["check", "sum", "--req", "null"]) == 2
    assert "nothing would be compared" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("case", "cause"),
    [("Case('reorder', [(2,)], dtype='int64')", "cannot add int64"), ("Case('sum', [(2,)], name='\\x1b[2J')", "name")],
)
def test_a_bad_case_is_bad_input_and_not_a_mismatch(capsys, case, cause):
    assert main(["check", case, "--req", "add"]) == 2
    assert cause in capsys.readouterr().err

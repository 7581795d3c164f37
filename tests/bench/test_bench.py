"""The benchmark's method and arithmetic. No test here depends on how long anything takes."""

import json
from itertools import groupby

import numpy as np
import pytest

import layoutkit as lk
from layoutkit.bench import FAMILIES, Measurement, Standing, race, timing
from layoutkit.bench.contenders import bare_call, public_calls
from layoutkit.bench.measuring import _bytes_moved, _operations
from layoutkit.cases import Case
from layoutkit.cli import main
from layoutkit.kernels import limits


def test_contenders_take_turns_and_the_best_turn_counts(monkeypatch):
    clock, calls = [0.0], []

    def contender(name, seconds):
        def run():
            calls.append(name)
            clock[0] += seconds * (3 if len(calls) < 12 else 1)  # the machine is busy at first

        return run

    monkeypatch.setattr(timing, "perf_counter", lambda: clock[0])
    assert race([contender("a", 1), contender("b", 4)], seconds=200) == [1, 4]
    assert len(list(groupby(calls))) >= 8


def test_a_family_needs_both_its_target_and_its_floor():
    def standing(*ratios):
        return Standing(FAMILIES["sum"], [Measurement("", "", "", {"numba": 1, "bare": r}, "", 0.5) for r in ratios])

    assert standing(1, 9).mean() == pytest.approx(3)
    assert [standing(1, 9).met, standing(0.9, 9).met, standing(1.5, 2).met] == [True, False, False]


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_a_seed_draws_other_shapes_and_repeats(family):
    def shapes(seed):
        return [trial.ours[0].shapes for trial in family.trials(seed)]

    fresh, usual = shapes(1), shapes(None)
    assert fresh == shapes(1)
    assert len(fresh) >= 10 and sum(each not in usual for each in fresh) > len(fresh) / 2


def test_the_limits_count_bytes_and_arithmetic():
    conv = Case("conv", [(1, 2, 4, 4), (3, 2, 1, 1)])
    assert _operations(conv) == _operations(conv.backward()) == 2 * 16 * 6
    assert _bytes_moved(Case("reorder", [(1, 3, 2, 2)], result_layout="nChw8c"), 0) == 4 * (12 + 32)


@pytest.mark.parametrize("way", [0, 1])
def test_the_limiting_copy_copies_every_byte(way):
    source, destination = lk.zeros(1024), lk.zeros(1024)
    source.buffer[:] = np.arange(1, 1025)
    limits.copies(4096, threads=1)[way](source.address, destination.address)
    assert np.array_equal(source.buffer, destination.buffer)


@pytest.mark.onednn
def test_both_sides_compute_the_same_case():
    case = Case("avg_pool", [(1, 16, 6, 6)], {"kernel": 3}, ["nhwc"])
    (ours,), peer = public_calls(case, 0, ["onednn"]), bare_call(case, 0)
    theirs = peer.memory[1][1]
    theirs.buffer[:] = np.nan
    assert peer.run() == 0
    assert np.array_equal(ours.run().buffer, theirs.buffer)


@pytest.mark.onednn
def test_the_command_prints_tables_or_json(capsys):
    arguments = ["bench", "reorder", "--match", "1x96x26x26", "--seconds", "0.001", "--all-backends"]
    assert main([*arguments, "--json"]) == 0
    (family,) = json.loads(capsys.readouterr().out)["families"]
    (case,) = family["cases"]
    assert set(case["seconds"]) == {"numba", "auto", "onednn", "bare"}
    assert family["mean"]["numba"] == pytest.approx(case["seconds"]["bare"] / case["seconds"]["numba"])
    assert main(arguments) == 0
    assert "reorder 1x96x26x26" in capsys.readouterr().out


@pytest.mark.onednn
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["convolve"], "a family must be one of"),
        (["sum", "--seconds", "nan"], "--seconds"),
        (["sum", "--threads", "0"], "from 1 to"),
        (["sum", "--match", "[x]"], "no case has '[x]'"),
    ],
)
def test_bad_arguments_name_the_cause(capsys, arguments, cause):
    assert main(["bench", *arguments]) == 2
    assert cause in capsys.readouterr().err


def test_info_gives_the_versions(capsys):
    assert main(["info", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["NumPy"] == np.__version__
    assert main(["info"]) == 0
    assert "\noneDNN " in capsys.readouterr().out

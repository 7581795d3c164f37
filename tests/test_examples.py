"""The examples in docstrings, the README and the manual run as written, with `lk` and `np` predefined."""

import doctest
import inspect
import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import layoutkit as lk
from tests.support import ROOT

SOURCES = [*ROOT.glob("layoutkit/**/*.py"), ROOT / "README.md", *ROOT.glob("docs/*.md")]
WITH_EXAMPLES = sorted(path.relative_to(ROOT) for path in SOURCES if ">>> " in path.read_text("utf-8"))
NAMES = {"lk": lk, "np": np}


def examples_in(path):
    if path.suffix == ".md":
        text = re.sub(r"(?m)^ *```.*$", "", (ROOT / path).read_text("utf-8"))  # a closing fence ends the output
        return [doctest.DocTestParser().get_doctest(text, dict(NAMES), path.name, str(path), 0)]
    module = import_module(".".join(path.with_suffix("").parts).removesuffix(".__init__"))
    # A few classes and functions give `layoutkit` as their module, for pickle's sake, and are found there.
    return doctest.DocTestFinder().find(module, extraglobs=NAMES)


@pytest.mark.parametrize("path", sorted({*WITH_EXAMPLES, Path("layoutkit/__init__.py")}), ids=str)
def test_examples(path, monkeypatch):
    monkeypatch.chdir(ROOT)
    runner, failures = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE), []
    for examples in examples_in(path):
        runner.run(examples, out=failures.append)
    if failures:
        pytest.fail("".join(failures), pytrace=False)


@pytest.mark.parametrize("module", [lk, lk.testing], ids=["lk", "lk.testing"])
def test_each_public_name_has_an_example(module):
    names = [name for name in module.__all__ if not inspect.ismodule(getattr(module, name))]
    assert [name for name in names if ">>> " not in (getattr(module, name).__doc__ or "")] == []

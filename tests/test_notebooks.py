import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
MARKS = {"3": [pytest.mark.onednn], "4": [pytest.mark.onednn, pytest.mark.network]}


@pytest.mark.parametrize(
    "path", [pytest.param(path, id=path.stem, marks=MARKS.get(path.name[0], [])) for path in NOTEBOOKS]
)
def test_a_notebook_runs(path):
    notebook = NotebookClient(nbformat.read(path, 4), timeout=600, resources={"metadata": {"path": FOLDER}}).execute()
    assert any("<svg" in output.get("data", {}).get("text/html", "") for output in outputs(notebook))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_stored_notebook_is_small_and_has_clean_outputs(path):
    notebook = nbformat.read(path, 4)
    assert path.stat().st_size < 500_000
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    for output in outputs(notebook):
        assert output.output_type != "error" and output.get("name") != "stderr"
        text = output.get("text", "") + output.get("data", {}).get("text/plain", "")
        assert not re.search(r"(?<!\S)(/\w+){2}|[A-Z]:\\", text), "a path of the machine that ran it"


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]

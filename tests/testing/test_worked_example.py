import re
import subprocess
import sys
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs" / "parity.md").read_text(encoding="utf-8")


def block(language):
    return re.search(f"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def test_the_documented_bug_is_found_and_the_documented_fix_passes(tmp_path):
    wrong, right = (line[1:] for line in block("diff").splitlines())
    (tmp_path / "test_bug.py").write_text(block("python"))
    (tmp_path / "test_fix.py").write_text(block("python").replace(wrong, right))
    printed = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True).stdout
    assert "FAILED test_bug.py" in printed
    assert "1 failed, 1 passed" in printed
    for line in block("text").splitlines():
        assert line.strip() in printed

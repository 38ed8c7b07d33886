"""The manual's examples run, and its links lead somewhere.

Python blocks of a page share one namespace. Of the shell blocks, the lines that call our command
run, in a folder that holds the example data.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").replace(" && ", "\n").splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.startswith("gpuspectral ")]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "python") or commands(p)], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path):
    def run(*arguments):
        done = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{arguments}\n{done.stderr}"

    listed = commands(page)
    if listed and listed[0][1] != "example":
        run("-m", "gpuspectral", "example")
    for command in listed:
        run("-m", *command)
    if blocks(page, "python"):
        (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")), "utf-8")
        run("page.py")


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []

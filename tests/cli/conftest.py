"""Run the command in this process, in an empty folder."""

import csv
import json
import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from gpuspectral.cli import run


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", None)  # which the command sets

    def command(line, code=0):
        capsys.readouterr()
        status = run(shlex.split(line))
        out, err = capsys.readouterr()
        assert status == code, err
        return SimpleNamespace(out=out, err=err)

    return command


def blobs(sizes=(120, 80, 40), seed=0):
    """Points in the plane, and their clusters as numbered by falling size."""
    truth = np.repeat(np.arange(len(sizes)), sizes)
    noise = np.random.default_rng(seed).normal(size=(len(truth), 2))
    return (noise + 12 * np.c_[truth, truth % 2]).round(3), truth


def write_table(path, header, rows):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])


def read_table(path):
    """The columns of a CSV file: ``id`` as text, and the others as numbers."""
    with Path(path).open(newline="", encoding="utf-8") as file:
        columns = {name: cells for name, *cells in zip(*csv.reader(file), strict=True)}
    return {n: cells if n == "id" else np.array(cells, float) for n, cells in columns.items()}


def report(folder="out"):
    return json.loads(Path(folder, "report.json").read_text())

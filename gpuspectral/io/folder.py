"""Putting results in place so that no kill and no full disk leaves a wrong picture.

Results are written aside and renamed. ``report.json`` marks a complete run: the old one goes
before any result changes, and the new one comes last.
"""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

Writer: TypeAlias = Callable[[BinaryIO], object]

REPORT = "report.json"
RESULTS = ("labels.csv", "labels.parquet", "embedding.npy", "model.npz", "report.html")
# Ours alone: results being written, the list of results that are ours, the neighbour search.
PRIVATE = ".gpuspectral"


def check_writable(folder: Path) -> Path:
    """Refuse a folder that cannot be written or made. Returns it, or its nearest ancestor."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    with _writing(folder), tempfile.TemporaryFile(dir=existing, buffering=0) as probe:
        probe.write(b"\0")
    return existing


def check_replaceable(path: Path, *inputs: Path) -> None:
    """Refuse to put a result where an input, or a folder, is."""
    if path.is_dir():
        raise IsADirectoryError(f"cannot write to {path}: it is a folder")
    for source in inputs:
        if path.exists() and source.exists() and path.samefile(source):
            raise ValueError(f"{source} is an input, and this run would replace it: change -o")


def own_results(folder: Path) -> set[str]:
    """The results that earlier runs left. A user's file of the same name is not among them."""
    names: set[str] = set()
    for record in (folder / PRIVATE / "results.json", folder / REPORT):
        try:
            names.update(json.loads(record.read_bytes())["files"])
        except (OSError, ValueError, KeyError, TypeError):
            continue
    return names & set(RESULTS)


def publish(folder: Path, results: Mapping[str, Writer], report: Writer) -> None:
    """Replace the folder's results with these, and mark them complete."""
    with _writing(folder), _staging(folder) as aside:
        for name, write in {**results, REPORT: report}.items():
            _write(aside / name, write)
        stale = own_results(folder) - set(results)
        # Recorded first, since after a kill no report says which files are ours to remove.
        for name, files in (("before", {*stale, *results}), ("after", set(results))):
            _write(aside / name, json_writer({"files": sorted(files)}))
        (aside / "before").replace(aside.parent / "results.json")
        (folder / REPORT).unlink(missing_ok=True)
        _sync(folder)
        for name in stale:
            (folder / name).unlink(missing_ok=True)
        for name in results:
            (aside / name).replace(folder / name)
        (aside / "after").replace(aside.parent / "results.json")
        _sync(folder)
        (aside / REPORT).replace(folder / REPORT)
        _sync(folder)


def keep_private(folder: Path, name: str, write: Writer) -> None:
    """Store a file for later runs, whole or not at all."""
    with _staging(folder) as aside:
        _write(aside / name, write)
        (aside / name).replace(aside.parent / name)


def write_file(path: Path, write: Writer) -> None:
    """Write one file, whole or not at all."""
    if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
        with path.open("wb") as stream:
            write(stream)
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".gpuspectral-{os.getpid()}-{os.urandom(4).hex()}.partial")
    try:
        with _writing(path):
            _write(aside, write)
            aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


def json_writer(content: object) -> Writer:
    """A writer of strict JSON."""
    return lambda file: file.write(json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(f"cannot write to {path}: {error.strerror or error}") from error


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """An empty folder on the results' file system, which one job at a time may hold."""
    aside = folder / PRIVATE / "aside"
    aside.parent.mkdir(parents=True, exist_ok=True)
    with (aside.parent / "lock").open("wb") as lock:
        if sys.platform != "win32":
            import fcntl

            fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(aside, ignore_errors=True)  # what a killed job left
        aside.mkdir()
        try:
            yield aside
        finally:
            shutil.rmtree(aside, ignore_errors=True)


def _write(path: Path, write: Writer) -> None:
    with path.open("xb") as file:
        write(file)
        file.flush()
        os.fsync(file.fileno())


def _sync(folder: Path) -> None:
    """Make the renames so far survive a power cut before the next ones do."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

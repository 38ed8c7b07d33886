"""What a job says while it runs: bars on a terminal, plain lines elsewhere, on stderr."""

import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from gpuspectral.progress import listening, stage


def say(message: object) -> None:
    """Print one line of the log."""
    print(_printable(message), file=sys.stderr)


def show(message: object) -> None:
    """Print one line of a command's answer, on stdout."""
    encoding = sys.stdout.encoding
    print(_printable(message).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def _printable(message: object) -> str:
    """Control characters, which a file's cells may hold, are spelt out."""
    line = " ".join(str(message).splitlines())
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def step(name: str, seconds: dict[str, float] | None = None) -> AbstractContextManager[None]:
    """A stage that ends with its results on the host, so that no device need be waited for."""
    return stage(name, {} if seconds is None else seconds, lambda: None)


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show the stages that run inside this block."""
    if not sys.stderr.isatty():
        with listening(_Lines()):
            yield
        return
    bars = _Bars()
    with bars.progress, listening(bars):
        yield


class _Lines:
    # A stage that runs longer than this says how far it is, so that a log shows life.
    SECONDS_BETWEEN_LINES = 10
    # Shorter stages get no line, so that the log of a job that is refused is its error alone.
    BRIEF_SECONDS = 1

    def start(self, stage: str) -> None:
        self.stage, self.done, self.spoke = stage, 0.0, time.monotonic()

    def advance(self, share: float) -> None:
        self.done += share
        if time.monotonic() - self.spoke > self.SECONDS_BETWEEN_LINES:
            self.spoke = time.monotonic()
            say(f"{self.stage}: {min(self.done, 0.99):.0%}")

    def finish(self, stage: str, seconds: float) -> None:
        if seconds > self.BRIEF_SECONDS:
            say(f"{stage}: {seconds:.1f} s")


class _Bars:
    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TimeElapsedColumn

        class CursorConsole(Console):
            """A signal ends the process at once, which would leave a hidden cursor hidden."""

            def show_cursor(self, show: bool = True) -> bool:
                return False

        self.progress = Progress(
            "{task.description}",
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            console=CursorConsole(stderr=True),
            redirect_stdout=sys.stdout.isatty(),
        )
        self.tasks: list[TaskID] = []

    def start(self, stage: str) -> None:
        self.tasks.append(self.progress.add_task(stage, total=None))

    def advance(self, share: float) -> None:
        for task in self.tasks[-1:]:
            self.progress.update(task, total=1, advance=share)

    def finish(self, stage: str, seconds: float) -> None:
        self.progress.update(self.tasks.pop(), total=1, completed=1)

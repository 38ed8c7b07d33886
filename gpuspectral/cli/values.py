"""From the text of an option to its value. ``argparse`` reports what these raise."""

import csv
import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from functools import wraps
from typing import Any


def or_auto(kind: type) -> Callable[[str], Any]:
    return wraps(kind, updated=())(lambda text: text if text == "auto" else kind(text))


def count(text: str) -> int:
    return int(_like(r"[0-9]+", text, "a whole number")[0])


def positive(text: str) -> int:
    return int(_like(r"[1-9][0-9]*", text, "a whole number above 0")[0])


def share(text: str) -> float:
    if not 0 <= float(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not at least 0 and below 1")
    return float(text)


def size(text: str) -> int:
    """Bytes, with units that are powers of 1024, as Docker's and Slurm's are."""
    number, unit = _like(r"(?i)(\d*\.?\d+) ?([kmgt]?)i?b?", text, "a size such as 8G").groups()
    return int(float(number) * 1024 ** " kmgt".index(unit.lower()))


def device(text: str) -> str:
    return _like(r"auto|cpu|cuda(:\d+)?", text, "auto, cpu, cuda or cuda:N")[0]


def separator(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    return _like(r"[\t !#-~]", text, "one ASCII character, tab or space")[0]


def encoding(text: str) -> str:
    try:
        "a".encode(text)
    except LookupError as error:
        raise ArgumentTypeError(f"{text!r} is not an encoding such as cp1252") from error
    return text


def names(text: str) -> list[str]:
    """Names between commas, with double quotes round any that holds a comma."""
    return next(csv.reader(text.splitlines()), [])


def _like(pattern: str, text: str, wanted: str) -> re.Match[str]:
    if not (match := re.fullmatch(pattern, text)):
        raise ArgumentTypeError(f"{text!r} is not {wanted}")
    return match

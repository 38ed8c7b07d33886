"""Named groups of workloads, and the reading of a workload's call."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

import numpy as np

from benchmarks import workloads

MAKERS = {name: getattr(workloads, name) for name in ("fashion", "sheets", "rings", "communities")}

GROUPS = {
    "small": ["sheets(50_000, 32)", "rings(50_000)", "communities(50_000)"],
    "cpu": [
        "fashion()",
        "sheets(1_000_000)",
        "rings(1_000_000)",
        "sheets(100_000, 64, 200, 16, 2.0)",
        "communities(500_000)",
    ],
    "shapes": [
        "rings(300_000, 2, 3, seed=1)",
        "sheets(200_000, 8, 5, 5, 3.0, seed=1)",
        "sheets(200_000, 32, 2, seed=1)",
        "sheets(100_000, 256, 50, 20, seed=1)",
        "sheets(50_000, 1000, 10, 24, 1.0, seed=1)",
        "communities(500_000, 2, seed=1)",
        "communities(400_000, 10, 4, 0.1, seed=1)",
        "communities(300_000, 8, 6, 0.1, seed=1)",
        "communities(200_000, 16, 30, 0.5, seed=1)",
        "communities(200_000, 100, seed=1)",
    ],
    "rows": [
        call.format(rows)
        for call in ("sheets({}, 32, 4)", "rings({})", "communities({}, 4)")
        for rows in ("100", "1_000", "10_000")
    ],
    "growth": ["sheets(300_000)", "sheets(3_000_000)", "rings(300_000)", "rings(3_000_000)"],
    "gpu": ["fashion()", "sheets(1_000_000)", "sheets(10_000_000, 96)", "rings(10_000_000)"],
}


def maker(call: str) -> Callable[[], tuple[Any, np.ndarray]]:
    """What builds the data and true labels of a call such as ``"sheets(50_000, dim=32)"``."""
    try:
        node = ast.parse(call if "(" in call else f"{call}()", mode="eval").body
        arguments = map(ast.literal_eval, node.args)
        keywords = {word.arg: ast.literal_eval(word.value) for word in node.keywords}
        made = partial(MAKERS[node.func.id], *arguments, **keywords)
        signature(made).bind()
    except (SyntaxError, AttributeError, KeyError, ValueError, TypeError) as error:
        raise ValueError(
            f"{call!r} is neither a group ({', '.join(GROUPS)}) nor a call of "
            f"{', '.join(MAKERS)} with plain numbers, such as 'sheets(50_000, 32)'."
        ) from error
    return made

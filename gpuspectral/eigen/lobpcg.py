"""Locally optimal block preconditioned conjugate gradients (Knyazev, 2001).

Departures from the textbook: blocks may be float32 while the projected problem is float64;
dependent directions are dropped by eigenvalue instead of failing a Cholesky factorization; and
the error of a value is estimated by the preconditioned residual, since the plain residual says
little when the wanted values are tiny. An iteration waits for the device twice.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import combinations_with_replacement

import numpy as np

from gpuspectral.backends import Array, Backend, to_host
from gpuspectral.eigen.ritz import Goal, Pairs, column_dots, residuals, solve_projected, to_device
from gpuspectral.graph.laplacian import Laplacian

Preconditioner = Callable[[Array, float], Array]
"""``(block, shift) ->`` about ``(L - shift)^-1 @ block``."""

SHIFT_MARGIN = 0.1
"""The shift lies this share of the block's range below its first value, to stay definite."""

ERROR_FACTOR = (2.0, 10.0)
"""Bounds on how far an inexact inverse, with its shift far from a value, understates the error."""


def lobpcg(
    laplacian: Laplacian,
    values: np.ndarray,
    x: Array,
    precondition: Preconditioner,
    goal: Goal,
    most_iterations: int,
) -> Pairs:
    """Improve the Ritz pairs ``values, x``, in place, until the goal or the limit is reached."""
    backend = laplacian.backend
    width = x.shape[1]
    previous: list[Array] = []  # The last step P and its image L P.
    iteration = 0
    while True:
        reach = max(values[-1] - values[0], 100 * np.finfo(x.dtype).eps ** 1.5)
        shift = float(values[0] - SHIFT_MARGIN * reach)
        r = residuals(laplacian, values, x)
        w = precondition(r, shift)
        factor = 2 * (values[-1] - shift) / np.maximum(values[-1] - values, 1e-3 * reach)
        errors = np.abs(column_dots(backend, r, w)) * np.clip(factor, *ERROR_FACTOR)
        pairs = Pairs(values, x, errors, iteration)
        if goal.shortfall(pairs) <= 1 or iteration == most_iterations:
            return pairs

        _project_out(backend, w, x)
        blocks, images = [x, w, *previous[:1]], [r, laplacian.apply(w), *previous[1:]]
        overlap, energy = _grams(backend, blocks, images, values)
        values, mix = solve_projected(overlap, energy, width, x.dtype)
        _step(backend, blocks, images, to_device(backend, mix, x))
        previous = [blocks[1], images[1]]
        del r, blocks, images
        iteration += 1


def _project_out(backend: Backend, w: Array, x: Array) -> None:
    """``W -= X Xᵀ W``: the preconditioner magnifies most what X already holds."""
    shares = backend.gram(x, w).astype(x.dtype)

    def subtract(part: slice) -> None:
        w[part] -= x[part] @ shares

    backend.map_blocks(subtract, len(x), min(12 * x.shape[1], 2048))


def _grams(
    backend: Backend, blocks: list[Array], images: list[Array], values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """``SᵀS`` and ``SᵀLS`` for ``S = [X W P]``. The image of X is given as its residual."""
    width, count = len(values), len(blocks)
    places = list(combinations_with_replacement(range(count), 2))
    products = [backend.gram(side[i], blocks[j]) for i, j in places for side in (blocks, images)]
    found = to_host(backend.xp.stack(products)).reshape(len(places), 2, width, width)
    grams = np.empty((2, count, width, count, width))
    for (i, j), pair in zip(places, found, strict=True):
        if i == 0:
            pair[1] += values[:, None] * pair[0]
        grams[:, i, :, j], grams[:, j, :, i] = pair, pair.transpose(0, 2, 1)
    overlap, energy = grams.reshape(2, count * width, count * width)
    return overlap, energy


def _step(backend: Backend, blocks: list[Array], images: list[Array], mix: Array) -> None:
    """Overwrite W and its image with the new step, and move X along it."""
    x = blocks[0]
    width = x.shape[1]
    for_x, for_w, for_p = mix[:width], mix[width : 2 * width], mix[2 * width :]

    def update(part: slice) -> None:
        for _, w, *p in (blocks, images):
            step = w[part] @ for_w
            if p:
                step += p[0][part] @ for_p
            w[part] = step
        x[part] = x[part] @ for_x + blocks[1][part]

    backend.map_blocks(update, len(x), min(24 * width, 2048))

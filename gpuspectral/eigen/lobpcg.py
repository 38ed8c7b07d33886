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
from gpuspectral.eigen.ritz import (
    ROUNDING,
    Goal,
    Pairs,
    column_dots,
    in_tiles,
    rayleigh_ritz,
    residuals,
    solve_projected,
    to_device,
)
from gpuspectral.graph.laplacian import Laplacian

Preconditioner = Callable[[Array, float], Array]
"""``(block, shift) ->`` about ``(L - shift)^-1 @ block``."""

SHIFT_MARGIN = 0.1
"""The shift lies this share of the block's range below its first value, to stay definite."""

ERROR_FACTOR = (2.0, 10.0)
"""Bounds on how far an inexact inverse, with its shift far from a value, understates the error."""

SLOWEST = 0.9
"""The most that is assumed of the ratio between successive falls of a value."""


def lobpcg(
    laplacian: Laplacian,
    x: Array,
    precondition: Preconditioner,
    goal: Goal,
    most_iterations: int,
    rng: np.random.Generator,
) -> Pairs:
    """Improve the block ``x``, in place, until the goal or the limit is reached."""
    backend, width, eps = laplacian.backend, x.shape[1], float(np.finfo(x.dtype).eps)
    values, r = rayleigh_ritz(laplacian, x, rng)
    previous: list[Array] = []  # The last step P and its image L P.
    iteration, last_values, last_energies = 0, values, values
    while True:
        edge = goal.edge(values)
        reach = max(edge - values[0], ROUNDING * eps * max(eps**0.5, values[0]))
        shift = float(values[0] - SHIFT_MARGIN * reach)
        w = precondition(r, shift)
        dots = [column_dots(backend, r, other) for other in (r, w)]
        squares, energies = np.abs(to_host(backend.xp.stack(dots)))
        factor = 2 * (edge - shift) / np.maximum(edge - values, 1e-3 * reach)
        errors = energies * np.clip(factor, *ERROR_FACTOR)
        if iteration:
            # Where the preconditioner is poor, the rest of a slow descent is the better estimate.
            ratio = np.minimum(energies / (last_energies + 1e-300), SLOWEST)
            fall = np.minimum(last_values - values, 100 * last_energies)
            errors = np.maximum(errors, 2 * fall * ratio / (1 - ratio))
        last_values, last_energies = values, energies
        pairs = Pairs(values, x, errors, np.sqrt(squares), iteration)
        if goal.shortfall(pairs) <= 1 or iteration == most_iterations:
            return pairs

        _project_out(backend, w, x)
        blocks, images = [x, w, *previous[:1]], [r, laplacian.apply(w), *previous[1:]]
        overlap, energy = _grams(backend, blocks, images, values)
        values, mix = solve_projected(overlap, energy, width, x.dtype)
        _step(backend, blocks, images, to_device(backend, mix, x))
        previous = [blocks[1], images[1]]
        del blocks, images
        r = residuals(laplacian, values, x, out=r)
        iteration += 1


def _project_out(backend: Backend, w: Array, x: Array) -> None:
    """``W -= X Xᵀ W``: the preconditioner magnifies most what X already holds."""
    shares = backend.gram(x, w).astype(x.dtype)

    def subtract(part: slice) -> None:
        w[part] -= x[part] @ shares

    in_tiles(backend, subtract, x)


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

    in_tiles(backend, update, x)

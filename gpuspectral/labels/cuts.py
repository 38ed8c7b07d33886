"""Splitting a graph in two by its second eigenvector (Fiedler, 1973; Shi and Malik, 2000)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuspectral.backends import Array, Backend, Matrix, get_backend, to_host
from gpuspectral.eigen.solve import TOLERANCE, lowest_eigenpairs
from gpuspectral.graph.components import connected_components
from gpuspectral.graph.laplacian import normalized_laplacian
from gpuspectral.graph.validation import checked_matrix, undirected
from gpuspectral.inputs import as_table, like_input

RULES = ("sign", "median", "sweep")

FINE_TOLERANCE = 1e-6
FAINT = 1e-10
"""Smaller eigenvalues drown in rounding. They come of a faint bridge, and equal its normalized
cut."""


@dataclass(frozen=True)
class Bisection:
    """Two sides of a graph. The arrays are on the GPU if the graph was."""

    labels: Array
    """(n,) int32: 1 on the side with the higher ``fiedler`` values, which is never the larger."""

    fiedler: Array
    """(n,) float64 of unit length: the second solution of ``(D - W) x = eigenvalue D x``."""

    eigenvalue: float
    """The normalized Laplacian's second. No cut has a conductance below half of it."""

    conductance: float
    """The weight of the cut, over the smaller of the two volumes."""


def bisect(W: Any, rule: str = "sign", *, device: str = "auto") -> Bisection:
    """Split the graph with the weights ``(W + W.T) / 2``, less loops, by its second eigenvector.

    ``"sign"`` splits at zero. ``"median"`` gives sizes that differ by at most one. ``"sweep"``
    takes the threshold of least conductance, which is at most ``sqrt(2 eigenvalue)`` (Cheeger).

    A disconnected graph has the eigenvalue zero, and is split between components as evenly as
    their sizes allow. Only ``"median"`` then cuts a component, if it must.
    """
    if rule not in RULES:
        raise ValueError(f"rule must be one of {', '.join(map(repr, RULES))}, not {rule!r}.")
    backend, W = get_backend(device), as_table(W)
    with backend.active():
        weights = undirected(backend, checked_matrix(backend, W))
        if weights.shape[0] < 2:
            raise ValueError("A graph needs at least two vertices to be split.")
        xp, degree = backend.xp, backend.row_sums(weights)
        component, count = connected_components(backend, weights)
        if count == 1:
            eigenvalue, fiedler = _second_pair(backend, weights)
            side = _threshold(backend, weights, degree, fiedler, rule)
        else:
            side = backend.asarray(even_subset(to_host(xp.bincount(component)))).take(component)
            mass = xp.where(degree > 0, degree, degree.max() + (degree.max() == 0))
            eigenvalue, fiedler = 0.0, xp.where(side, mass @ ~side, -(mass @ side))
            if rule == "median":
                side = _fill_to_half(backend, weights, component, side)
        if 2 * int(side.sum()) > len(side):
            side, fiedler = ~side, -fiedler
        labels, fiedler = side.astype(np.int32), fiedler / xp.linalg.norm(fiedler)
        conductance = float(conductances(backend, weights, labels, 2)[0])
        return Bisection(like_input(labels, W), like_input(fiedler, W), eigenvalue, conductance)


def conductances(backend: Backend, weights: Matrix, labels: Array, count: int) -> np.ndarray:
    """The weight that leaves each group, over its volume or the rest's, whichever is smaller."""
    cut = to_host(backend.row_sums(backend.contract(weights, labels, count)))
    volume = to_host(backend.segment_sum(backend.row_sums(weights), labels, count))
    # Only the largest group can outweigh the rest, whose volume a subtraction could round away.
    largest = volume.argmax()
    volume[largest] = min(volume[largest], np.delete(volume, largest).sum())
    return np.asarray(np.minimum(cut / np.where(volume > 0, volume, np.inf), 1))


def subgraph(backend: Backend, weights: Matrix, chosen: Array) -> Matrix:
    """The weights among the vertices of a mask."""
    number = backend.xp.cumsum(chosen, dtype=np.int32)
    return backend.contract(weights, backend.xp.where(chosen, number - 1, -1), int(number[-1]))


def sweep(backend: Backend, weights: Matrix, degree: Array, values: Array) -> tuple[Array, Array]:
    """The vertices by rising value, and the weight cut after each of them but the last."""
    xp = backend.xp
    order = xp.argsort(values)
    place = xp.empty(len(order), np.int32)
    place[order] = xp.arange(len(order), dtype=np.int32)
    earlier = place.take(weights.indices) < xp.repeat(place, xp.diff(weights.indptr))
    back = backend.csr(weights.data * earlier, weights.indices, weights.indptr, weights.shape)
    change = (degree - 2 * backend.row_sums(back)).take(order)
    # Summing from the lighter end keeps a light side's cut from drowning in rounding.
    volume = xp.cumsum(degree.take(order))
    cut = xp.where(2 * volume[:-1] < volume[-1], xp.cumsum(change[:-1]), -tail_sums(xp, change))
    return order, xp.maximum(cut, 0)


def tail_sums(xp: Any, values: Array) -> Array:
    """The sum of what follows each value but the last."""
    return xp.cumsum(values[:0:-1])[::-1]


def even_subset(sizes: np.ndarray) -> np.ndarray:
    """A mask of the sizes whose sum is nearest to half of all, from below: an exact subset sum.

    Equal sizes go in bundles of 1, 2, 4..., so a total of n makes only about ``sqrt(n)`` items.
    """
    half, order = int(sizes.sum()) // 2, np.argsort(-sizes, kind="stable")
    if sizes[order[0]] >= sizes.sum() - half:
        return np.asarray(np.arange(len(sizes)) != order[0])
    bundles = [
        run[2**power - 1 : 2 ** (power + 1) - 1]
        for run in np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1)
        for power in range(len(run).bit_length())
    ]
    reached, last = np.arange(half + 1) == 0, np.zeros(half + 1, np.int32)
    for index, bundle in enumerate(bundles):
        size = int(sizes[bundle].sum())
        new = size + np.flatnonzero(reached[:-size] > reached[size:])
        reached[new], last[new] = True, index
        if reached[half]:
            break
    chosen, total = np.zeros(len(sizes), bool), np.flatnonzero(reached)[-1]
    while total:
        chosen[bundles[last[total]]] = True
        total -= sizes[bundles[last[total]]].sum()
    return chosen


def _second_pair(backend: Backend, weights: Matrix) -> tuple[float, Array]:
    """The second eigenvalue of a connected graph, and the walk's eigenvector for it."""
    laplacian = normalized_laplacian(backend, weights)
    spectrum, mass = lowest_eigenpairs(laplacian, 2, 1), laplacian.mass
    # The solver only resolves a value down to its tolerance of the next.
    if spectrum.values[1] < 2 * TOLERANCE * spectrum.values[-1]:
        spectrum = lowest_eigenpairs(laplacian, 2, tolerance=FINE_TOLERANCE)
    value, vector = float(spectrum.values[1]), spectrum.vectors[:, 1] / backend.xp.sqrt(mass)
    # Next to zero, the solver cannot keep the constant vector out of the second.
    vector -= mass @ vector / mass.sum()
    if value < FAINT:
        side = _threshold(backend, weights, mass, vector, "sign").astype(np.int32)
        volume = to_host(backend.segment_sum(mass, side, 2))
        value = float(conductances(backend, weights, side, 2)[0] * volume.sum() / volume.max())
    return value, vector / abs(vector).max()


def _threshold(backend: Backend, weights: Matrix, degree: Array, vector: Array, rule: str) -> Array:
    """The side of the higher values."""
    xp = backend.xp
    if rule == "sign":
        # A side that outweighs the other beyond rounding may lie at exactly zero.
        return vector > 0 if float(vector.max()) > 0 else vector >= 0
    if rule == "median":
        order, low = xp.argsort(vector), len(vector) // 2
    else:
        order, cut = sweep(backend, weights, degree, vector)
        ranked = degree.take(order)
        low = 1 + int((cut / xp.minimum(xp.cumsum(ranked[:-1]), tail_sums(xp, ranked))).argmin())
    side = xp.ones(len(vector), bool)
    side[order[:low]] = False
    return side


def _fill_to_half(backend: Backend, weights: Matrix, component: Array, side: Array) -> Array:
    """Add to the smaller side one end of the largest component on the other."""
    xp = backend.xp
    missing = len(side) // 2 - int(side.sum())
    if not missing:
        return side
    inside = component == xp.bincount(component[~side]).argmax()
    vector = _second_pair(backend, subgraph(backend, weights, inside))[1]
    side[xp.flatnonzero(inside).take(xp.argsort(vector)[:missing])] = True
    return side

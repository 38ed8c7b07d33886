"""Join the pieces of a neighbour graph, by where their points lie.

Debris is made light and tied firmly to what is nearest, so that it follows its surroundings and
uses up no eigenvector. The other pieces are tied so faintly that the ties are cut before any piece
is, the longest first.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuspectral.backends import Array, Backend, Matrix, to_host
from gpuspectral.graph.components import connected_components, from_edges
from gpuspectral.graph.pieces import are_small, find_debris
from gpuspectral.neighbors.frame import sample_rows
from gpuspectral.neighbors.search import nearest_points

FIRM = 0.5
"""A debris vertex's tie, beside its degree: well above the cut around any real cluster."""

DUST = 1e-3
"""The degree of debris, beside the mean: too light to drag its shore away, or to be a bridge."""

TIES = 10
"""Places that a piece of debris is tied to. A single one would be a bottleneck itself."""

LEAST_PULL = 0.05
"""Places with less than this share of the strongest pull lie across a gap."""

SHORE_POINTS = 8192
"""The sample of the larger pieces in which debris looks for its nearest points."""

FAINT = 0.01
"""Cutting off s vertices by a tie gives an eigenvalue near FAINT / s²; a path's is 5 / s²."""

FAINTEST = 1e-4
"""The most that length weakens a tie, so that the eigensolver can still tell ties apart."""

OUTLINE_POINTS = 2048
"""The sample in which the gaps between larger pieces are measured, if they decide any label."""

Edges = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Sources, targets and weights, on the host."""


@dataclass(frozen=True)
class Joined:
    weights: Matrix
    pieces: int
    """How many there were."""

    islands: int
    """The small ones that are tied faintly, because they may yet be clusters."""


@dataclass(frozen=True)
class _Pieces:
    """A partition of the vertices: piece p holds ``members[starts[p]:starts[p] + sizes[p]]``.

    Arrays over the vertices stay on the device. The methods take and give host arrays.
    """

    backend: Backend
    of_vertex: Array
    members: Array
    starts: np.ndarray
    sizes: np.ndarray

    def member(self, piece: np.ndarray, index: np.ndarray | int) -> np.ndarray:
        return _fetch(self.backend, self.members, self.starts[piece] + index % self.sizes[piece])

    def of(self, vertices: np.ndarray) -> np.ndarray:
        return _fetch(self.backend, self.of_vertex, vertices)

    def total(self, values: Array) -> np.ndarray:
        return np.asarray(
            to_host(self.backend.segment_sum(values, self.of_vertex, len(self.sizes)))
        )


def join_pieces(
    backend: Backend,
    weights: Matrix,
    points: Array,
    order: Array,
    n_clusters: int,
    copies: Array | None = None,
) -> Joined:
    """Connect a graph whose vertex v is ``points[order[v]]``, and stands for ``copies[v]`` rows.

    Each round ties every piece to another (Borůvka), so the rounds are few.
    """
    xp = backend.xp
    component, found = connected_components(backend, weights)
    if found == 1:
        return Joined(weights, 1, 0)
    rows = xp.ones(len(order)) if copies is None else copies.astype(np.float64)
    locate = _Locator(backend, points, order)
    first = pieces = _group(backend, component, found)
    small = debris = find_debris(first.total(rows), n_clusters)
    ties: list[Edges] = []
    while debris.any():
        ties.append(_tie_debris(locate, pieces, debris))
        pieces = _merge(pieces, ties[-1])
        debris = find_debris(pieces.total(rows), n_clusters)

    # Debris that has only met other debris is a piece in its own right, and keeps its weight.
    degree = first.total(backend.row_sums(weights)) / first.sizes
    home = pieces.of(first.member(np.arange(found), 0))
    adopted = small & np.isin(home, home[~small])
    if adopted.any():
        light = np.where(adopted, DUST * np.average(degree, weights=first.sizes) / degree, 1)
        factors = backend.asarray(light).take(component)
        weights = backend.rescale(weights, factors, xp.ones_like(factors), weights.dtype)
        degree *= light
    ties = [(start, end, share * degree[first.of(start)]) for start, end, share in ties]
    if len(pieces.sizes) > 1:
        level = np.bincount(home, degree * first.sizes) / pieces.sizes
        start, end, share = _bridges(locate, pieces, n_clusters)
        ties.append(
            (start, end, share * np.minimum(level[pieces.of(start)], level[pieces.of(end)]))
        )
    source, target, strength = (np.concatenate(column) for column in zip(*ties, strict=True))
    added = _symmetric(backend, source, target, strength.astype(weights.dtype), len(order))
    islands = int(are_small(pieces.total(rows), n_clusters).sum())
    return Joined(_add_disjoint(backend, weights, added), found, islands)


@dataclass(frozen=True)
class _Locator:
    backend: Backend
    points: Array
    order: Array

    def nearest(
        self, sources: np.ndarray, targets: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each source vertex, the nearest target vertices and their squared distances."""
        queries, among = (
            self.points.take(self.order.take(self.backend.asarray(vertices)), axis=0)
            for vertices in (sources, targets)
        )
        ids, squares = nearest_points(self.backend, among, queries, min(count, len(targets)))
        limits = np.finfo(np.float32)
        return targets[to_host(ids)], np.clip(
            to_host(squares), limits.tiny, limits.max, dtype=float
        )


def _tie_debris(locate: _Locator, pieces: _Pieces, debris: np.ndarray) -> Edges:
    """One edge from each vertex of debris, to nearby debris or to the nearest larger piece."""
    small, ends = np.flatnonzero(debris), np.cumsum(pieces.sizes * ~debris)
    places = sample_rows(int(ends[-1]), SHORE_POINTS)
    owner = np.searchsorted(ends, places, side="right")
    shore = pieces.member(owner, places - ends[owner])
    targets = np.union1d(pieces.member(np.arange(len(debris)), 0), shore)
    near, squares = locate.nearest(pieces.member(small, 0), targets, TIES + 1)
    piece = pieces.of(near)

    # Debris must not become a bridge, so its list ends where a second larger piece begins.
    first = piece[np.arange(len(small)), np.argmax(~debris[piece], axis=1), None]
    usable = (piece != small[:, None]) & (np.cumsum(~debris[piece] & (piece != first), axis=1) == 0)
    pull = usable * np.exp(-squares / squares[:, min(2, near.shape[1] - 1), None])
    pull[pull < LEAST_PULL * pull.max(axis=1, keepdims=True)] = 0
    shares = np.cumsum(pull, axis=1) / pull.sum(axis=1, keepdims=True)

    # The vertices of a piece are dealt out over its list, in proportion to the pull. Steps of the
    # golden ratio mix them, so that no part of the piece is drawn one way as a whole.
    row = np.repeat(np.arange(len(small)), pieces.sizes[small])
    index = np.arange(len(row)) - np.searchsorted(row, row)
    place = row + (0.5 + index * (5**0.5 - 1) / 2) % 1
    target = near.ravel()[np.searchsorted((shares + np.arange(len(small))[:, None]).ravel(), place)]
    owner = pieces.of(target)
    target = np.where(debris[owner], pieces.member(owner, index), target)
    return pieces.member(small[row], index), target, np.full(len(row), FIRM)


def _bridges(locate: _Locator, pieces: _Pieces, n_clusters: int) -> Edges:
    """A spanning tree of the pieces, with weights in degrees.

    The ``n_clusters - 1`` longest edges are faint, the more so the longer. The rest are ordinary
    edges: were they faint too, the solver would have to tell apart eigenvalues near 1e-14.
    """
    largest, surplus, rounds = int(pieces.sizes.max()), len(pieces.sizes) - n_clusters, []
    while len(pieces.sizes) > 1:
        decisive = len(pieces.sizes) > n_clusters
        rounds.append(_shortest_edges(locate, pieces, OUTLINE_POINTS // (1 if decisive else 16)))
        pieces = _merge(pieces, rounds[-1])
    source, target, squares = (np.concatenate(column) for column in zip(*rounds, strict=True))
    firm = np.argsort(np.argsort(squares, kind="stable")) < surplus
    faint = np.clip(squares[~firm].min(initial=squares.max()) / squares, FAINTEST**0.5, 1) ** 2
    return source, target, np.where(firm, FIRM, FAINT / largest * faint)


def _shortest_edges(locate: _Locator, pieces: _Pieces, sample: int) -> Edges:
    """Each piece's shortest edge to another, within a sample, with its squared length."""
    count = len(pieces.sizes)
    each = int(np.clip(sample // count, 1, 128))
    spread = np.arange(each) * pieces.sizes[:, None] // each
    outline = np.unique(pieces.member(np.arange(count)[:, None], spread))
    near, squares = locate.nearest(outline, outline, each + 1)
    own = pieces.of(outline)
    foreign = np.arange(len(outline)), np.argmax(pieces.of(near) != own[:, None], axis=1)
    by_length = np.argsort(squares[foreign], kind="stable")
    best = by_length[np.unique(own[by_length], return_index=True)[1]]
    # Two pieces that choose each other need only one edge.
    choice, piece = pieces.of(near[foreign][best]), np.arange(count)
    best = best[(choice[choice] != piece) | (piece < choice)]
    return outline[best], near[foreign][best], squares[foreign][best]


def _fetch(backend: Backend, values: Array, places: np.ndarray) -> np.ndarray:
    return np.asarray(to_host(values.take(backend.asarray(places))))


def _group(backend: Backend, piece: Array, count: int) -> _Pieces:
    members, starts = backend.group(piece, count)
    starts = to_host(starts)
    return _Pieces(backend, piece, members, starts[:-1], np.diff(starts))


def _merge(pieces: _Pieces, edges: Edges) -> _Pieces:
    backend, (source, target) = pieces.backend, map(pieces.of, edges[:2])
    links = _symmetric(backend, source, target, np.ones(len(source)), len(pieces.sizes))
    merged, count = connected_components(backend, links)
    return _group(backend, merged.take(pieces.of_vertex), count)


def _symmetric(
    backend: Backend, source: np.ndarray, target: np.ndarray, values: np.ndarray, size: int
) -> Matrix:
    ends = backend.asarray(source, np.int32), backend.asarray(target, np.int32)
    return backend.add_transpose(from_edges(backend, *ends, backend.asarray(values), (size, size)))


def _add_disjoint(backend: Backend, large: Matrix, small: Matrix) -> Matrix:
    """The sum of two matrices with no entry in common, without sorting the larger."""
    xp = backend.xp
    added = xp.arange(len(small.data), dtype=np.int64)
    places = added + large.indptr[xp.searchsorted(small.indptr, added, side="right")]
    old = xp.ones(len(large.data) + len(added), bool)
    old[places] = False

    def interleave(many: Array, few: Array) -> Array:
        both = xp.empty(len(old), many.dtype)
        both[old], both[places] = many, few
        return both

    data, indices = interleave(large.data, small.data), interleave(large.indices, small.indices)
    return backend.csr(data, indices, large.indptr.astype(np.int64) + small.indptr, large.shape)

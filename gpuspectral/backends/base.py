"""What a backend supplies: an array namespace and the hot primitives.

Primitives hold no policy, never change their inputs (except ``out``), and give the same bits on
every run. Arrays are the backend's own and may have any strides. "Real" means float32 or float64,
the same for all real arguments of a call. Ids and labels are int32. Sparse matrices are CSR, with
int32 or int64 indices and possibly empty rows; columns within a row may be in any order.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias, TypeVar

Array: TypeAlias = Any
"""A NumPy or CuPy array."""

Matrix: TypeAlias = Any
"""A ``csr_matrix`` of ``scipy.sparse`` or ``cupyx.scipy.sparse``."""

T = TypeVar("T")


class Backend(Protocol):
    """One device. Use it only inside ``with backend.active():``."""

    name: str
    """``"cpu"`` or ``"cuda:N"``: what ``get_backend`` takes to return this backend."""

    xp: Any
    """``numpy`` or ``cupy``."""

    sparse: Any
    """``scipy.sparse`` or ``cupyx.scipy.sparse``."""

    @property
    def searches(self) -> tuple[str, ...]:
        """The neighbour searches that run here besides cells and exact: ``"tree"``, ``"faiss"``."""

    def active(self) -> AbstractContextManager[None]:
        """Make this the current device. Re-entrant, and safe from several threads."""

    def describe(self) -> str:
        """The hardware, in a few words."""

    def free_memory(self) -> int:
        """The bytes that can still be allocated on the device."""

    def synchronize(self) -> None:
        """Wait for queued work, so that a clock can be read."""

    def asarray(self, array: Any, dtype: Any = None) -> Array:
        """Bring a NumPy or CuPy array to the device, without a copy if it is there already."""

    def csr(self, data: Array, indices: Array, indptr: Array, shape: tuple[int, int]) -> Matrix:
        """Wrap device arrays as a matrix, with one index width that holds every offset."""

    def map_blocks(
        self, work: Callable[[slice], T], rows: int, row_bytes: int, large: bool = False
    ) -> list[T]:
        """Call ``work`` on consecutive slices of ``range(rows)``, and list the results in order.

        ``row_bytes`` is the scratch memory that one row needs. The CPU runs cache-sized slices on
        its threads; a GPU runs a few large ones in turn. Slices depend on the arguments alone,
        unless ``large`` asks for thousands of rows each: then they follow the thread count too.
        """

    def noise(self, rows: int, columns: int, seed: int) -> Array:
        """A float32 block of independent values, uniform in [-1, 1)."""

    def matmul(self, tall: Array, small: Array) -> Array:
        """``tall @ small`` for real (n, a) and (a, b), at full precision."""

    def gram(self, left: Array, right: Array) -> Array:
        """``left.T @ right`` for real (n, a) and (n, b); partial sums are added in float64."""

    def multiply(
        self,
        matrix: Matrix,
        x: Array,
        *,
        a: float | Array = 1.0,
        b: float | Array | None = None,
        c: float | Array = 1.0,
        z: Array | None = None,
        out: Array | None = None,
    ) -> Array:
        """``a * (matrix @ x) + b * x + c * z`` in one pass, for a real block ``x`` of shape (m, w).

        Each factor is a number, or a real vector with one value per row of the matrix. The term
        whose ``b`` or ``z`` is None is left out. ``out`` is C-contiguous, and may be ``z`` but not
        ``x``.
        """

    def transposed(self, matrix: Matrix) -> Callable[[Array], Array]:
        """``x -> matrix.T @ x`` for float64 vectors, added in float64. Made once, called often."""

    def row_sums(self, matrix: Matrix) -> Array:
        """The sum of each row of a real matrix, added in float64."""

    def symmetry(self, matrix: Matrix) -> tuple[bool, bool]:
        """Whether a square real matrix is symmetric, and whether it is tidy, in one pass.

        Symmetric: off the diagonal, the stored entries equal their mirror images bit for bit, by a
        64-bit hash. Tidy: the columns of each row ascend, with no repeat, loop or stored zero.
        """

    def rescale(self, matrix: Matrix, left: Array, right: Array, dtype: Any) -> Matrix:
        """``diag(left) @ matrix @ diag(right)`` for float64 vectors, computed in float64.

        The result has the real ``dtype``, and shares its indices with ``matrix``.
        """

    def group(self, keys: Array, count: int) -> tuple[Array, Array]:
        """Sort keys in ``range(count)`` stably: the int32 order, and ``count + 1`` int64 starts."""

    def segment_sum(self, values: Array, keys: Array, count: int) -> Array:
        """The float64 sums of the rows of real ``values``, (n,) or (n, w), that share a key.

        Returns (count,) or (count, w). Keys may also be (r, n), for r groupings of the same rows:
        the result then has a leading axis of r. Segments may be few and huge, or many and tiny.
        """

    def nearest_centre(self, points: Array, centres: Array) -> tuple[Array, Array]:
        """For real points (n, d) and r sets of centres (r, k, d), the nearest centre in each set.

        Returns labels (r, n) and squared distances (r, n), which are never negative.
        """

    def search_cells(
        self,
        queries: Array,
        points: Array,
        starts: Array,
        anchors: Array,
        probes: Array,
        count: int,
        rough: bool = False,
    ) -> tuple[Array, Array]:
        """The ``count`` nearest points to each query, among the cells that it probes.

        Cell c is ``points[starts[c]:starts[c + 1]]`` (int64 starts), and may be empty or huge.
        ``probes`` (q, p) names distinct cells for each real query (q, d), likeliest first; -1 is
        no cell. Returns rows of ``points`` and squared distances, both (q, count), nearest first,
        padded with -1 and infinity. ``count`` is usually under 100, but has no limit.

        float32 distances come from matrix products, after ``anchors[c]`` is taken from both sides
        to limit cancellation; ``rough`` allows tensor-core precision there. float64 distances
        come from plain differences, and hold at any offset.
        """

    def pair_distances(self, queries: Array, points: Array, ids: Array) -> tuple[Array, Array]:
        """Re-rank candidates ``ids`` (q, c) by ``|queries[i] - points[ids[i, j]]|²``.

        Returns the ids and their squared distances, from plain differences, each row sorted
        stably by distance. An id of -1 gets infinity.
        """

    def reverse_ranks(self, ids: Array) -> Array:
        """For neighbour lists (n, k), where i stands in the list of ``ids[i, j]``; -1 if absent."""

    def add_transpose(self, matrix: Matrix) -> Matrix:
        """``matrix + matrix.T`` for a square real matrix, without its diagonal or stored zeros.

        Repeated entries are summed, so the result has each column at most once in a row.
        """

    def contract(self, matrix: Matrix, groups: Array, count: int) -> Matrix:
        """Merge vertices: entry (g, h) sums the real entries from group g to group h, for g != h.

        ``groups`` gives each vertex a group in ``range(count)``, or -1 to drop it. With distinct
        groups this permutes the graph, or takes a subgraph.
        """

    def strongest_neighbor(self, matrix: Matrix, scale: Array) -> tuple[Array, Array]:
        """Each row's strongest entry, by ``matrix[i, j] * (scale[i] + scale[j]) * jitter(i, j)``.

        ``scale`` is float64, and so are the strengths. Returns the columns (the lowest on a tie;
        i itself for an empty row) and their strengths (0 for an empty row). The jitter breaks up
        chains of equal or steadily growing weights. In uint32 arithmetic it is::

            h = min(i, j) * 0x9E3779B1 + max(i, j) * 0x85EBCA77
            h = (h ^ h >> 15) * 0x2C1B3C6D
            jitter = 1 + (h ^ h >> 13) / 2**33
        """

    def components(self, matrix: Matrix) -> Array:
        """For a symmetric matrix, the lowest vertex in each vertex's connected component."""

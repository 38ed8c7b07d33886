"""Numbering a graph's vertices in the order of their ids, whatever the order of the edges."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuspectral.io.arrow import as_arrow, as_numpy, contiguous, is_text, text_bytes

# Whole-number ids up to this many times the number of ends index a table, which beats hashing.
TABLE_SPREAD = 8


def number_vertices(ends: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """The distinct ids, and the place among them of all edges' starts and then of their ends."""
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        parts = list(pool.map(_counting_numbers, ends.chunks))
    if any(part is None for part in parts):
        return _by_hashing(ends)
    values = np.concatenate([part for part in parts if part is not None])
    if values.max() > TABLE_SPREAD * len(values):
        ids, numbers = _by_hashing(pa.chunked_array([as_arrow(values)]))
        return ids.cast(ends.type), numbers
    used = np.zeros(values.max() + 1, bool)
    used[values] = True
    places = np.cumsum(used, dtype=np.int32) - 1
    return as_arrow(np.flatnonzero(used)).cast(ends.type), places[values]


def _counting_numbers(ids: pa.Array) -> np.ndarray | None:
    """The ids as numbers, if each is spelt the one way that its number would be written back."""
    if ids.null_count or not (is_text(ids.type) or pa.types.is_integer(ids.type)):
        return None
    if is_text(ids.type) and len(ids):
        text, offsets = text_bytes(ids)
        lengths = np.diff(offsets)
        if lengths.min() < 1 or text.min() < ord("0") or text.max() > ord("9"):
            return None
        if ((text[offsets[:-1]] == ord("0")) & (lengths > 1)).any():
            return None
    try:
        values = as_numpy(ids.cast(pa.int64()))
    except pa.ArrowInvalid:  # more than 64 bits
        return None
    return values if values.min(initial=0) >= 0 else None


def _by_hashing(ends: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    encoded = contiguous(pc.dictionary_encode(ends, null_encoding="encode"))
    ids, numbers = encoded.dictionary, as_numpy(encoded.indices)
    absent = as_numpy(ids.is_null(nan_is_null=True))
    if is_text(ids.type):
        bare = pc.ascii_trim_whitespace(ids)
        absent = absent | (as_numpy(pc.binary_length(bare)) == 0)
    if absent.any():
        row = int(absent[numbers].argmax()) % (len(numbers) // 2)
        raise ValueError(f"row {row + 1} lacks one end of its edge")
    if is_text(ids.type) and not bare.equals(ids):
        # A space typed beside an id does not make a second vertex.
        twins = as_numpy(pc.index_in(bare, ids))
        same = np.where(np.isnan(twins), np.arange(len(ids)), twins).astype(np.int32)
        kept, renumbered = np.unique(same, return_inverse=True)
        ids, numbers = ids.take(as_arrow(kept)), renumbered[numbers]
    order = as_numpy(pc.sort_indices(ids))
    rank = np.empty(len(ids), np.int32)
    rank[order] = np.arange(len(ids))
    return ids.take(as_arrow(order)), rank[numbers]

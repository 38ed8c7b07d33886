"""Filling the gaps in a matrix of points, and putting its columns on one scale."""

import numpy as np

from gpuspectral.io.points import Points, Recipe, row_blocks
from gpuspectral.io.scratch import Scratch

# Medians and deviations come from evenly spaced rows with at most this many values.
FIT_VALUES = 1 << 24
# The check for a dominant column needs only a rough variance.
CHECK_VALUES = 1 << 18
# A column dominates with most of the variance, and this many times that of the others' mean.
DOMINANT_RATIO = 9.0
# A column with less than this share of the largest variance has no say in who is a neighbour.
NEGLIGIBLE_SHARE = 1e-4


def fit_recipe(points: Points, fill: bool, standardize: bool) -> Recipe:
    """Find each column's median, to fill gaps, and its mean and standard deviation."""
    if not (fill or standardize):
        return Recipe(points.columns, points.id_column)
    if not isinstance(points.matrix, np.ndarray):
        raise ValueError("a sparse matrix cannot be filled or standardized")
    sample = _sample(points.matrix, FIT_VALUES)
    known = np.isfinite(sample)
    for column in np.flatnonzero(~known.any(axis=0))[:1]:
        raise ValueError(f"{points.column_name(column)} has no values")
    medians = None
    if fill or not known.all():
        medians = np.nanmedian(np.where(known, sample, np.nan), axis=0)
        sample = np.where(known, sample, medians)
    centre = scale = None
    if standardize:
        unit = np.abs(sample).max(axis=0).clip(np.finfo(float).tiny)  # so that no square overflows
        centre, deviation = (sample / unit).mean(axis=0) * unit, (sample / unit).std(axis=0) * unit
        # Rounding gives a constant column a deviation that is not quite zero.
        scale = np.where(np.ptp(sample, axis=0) > 0, deviation, unit.clip(1))
    return Recipe(points.columns, points.id_column, medians if fill else None, centre, scale)


def apply_recipe(points: Points, recipe: Recipe, scratch: Scratch) -> tuple[np.ndarray, int]:
    """The points ready to cluster, and how many values were filled. Other gaps are refused."""
    matrix = points.matrix
    if not isinstance(matrix, np.ndarray):
        if recipe.scale is not None:
            raise ValueError("a sparse matrix cannot be standardized")
        return matrix, 0
    filled = _count_gaps(points, allowed=recipe.fill is not None)
    if not filled and recipe.scale is None:
        return matrix, 0

    def transform(block: np.ndarray) -> np.ndarray:
        if recipe.fill is not None and filled:
            block = np.where(np.isnan(block), recipe.fill, block)
        return block if recipe.scale is None else (block - recipe.centre) / recipe.scale

    dtype = matrix.dtype.type if recipe.scale is None else np.float32
    return scratch.stack(map(transform, row_blocks(matrix)), matrix.shape, dtype), filled


def scale_doubt(points: Points, matrix: np.ndarray) -> str | None:
    """Say so if the columns' units, more than their content, decide the distances."""
    if not isinstance(matrix, np.ndarray) or matrix.shape[1] < 2:
        return None
    sample = _sample(matrix, CHECK_VALUES)
    variances = (sample / (np.abs(sample).max() or 1)).var(axis=0)
    top, total = int(variances.argmax()), variances.sum()
    rest = total - variances[top]
    advice = "If the columns are in different units, pass --standardize."
    if variances[top] > max(rest, DOMINANT_RATIO * rest / (len(variances) - 1)):
        return (
            f"One column dominates the distances: {points.column_name(top)} makes up "
            f"{variances[top] / total:.0%} of them. {advice}"
        )
    faint = int(((variances > 0) & (variances < NEGLIGIBLE_SHARE * variances[top])).sum())
    if 3 * faint > len(variances):
        return (
            f"The widest columns, led by {points.column_name(top)}, dominate the distances: "
            f"{faint} of the {len(variances)} columns have almost no effect. {advice}"
        )
    return None


def _sample(matrix: np.ndarray, values: int) -> np.ndarray:
    return np.array(matrix[:: -(-matrix.size // values)], np.float64)


def _count_gaps(points: Points, allowed: bool) -> int:
    if points.matrix.dtype.kind != "f":
        return 0
    gaps = start = 0
    for block in row_blocks(points.matrix):
        if not (finite := np.isfinite(block)).all():
            gaps += int((~finite).sum())
            for row, column in np.argwhere(np.isinf(block) if allowed else ~finite)[:1]:
                place = f"{points.column_name(column)}, {points.row_name(start + row)}"
                if np.isinf(block[row, column]):
                    raise ValueError(f"{place} holds infinity")
                raise ValueError(
                    f"{place} has a missing value (NaN); "
                    "`cluster --fill-missing` fills gaps with the column's median"
                )
        start += len(block)
    return gaps

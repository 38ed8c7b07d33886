"""``model.npz``: a model, with the way from a file to its features. It holds plain arrays only."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuspectral.io.folder import Writer
from gpuspectral.io.points import Recipe
from gpuspectral.io.source import reading
from gpuspectral.model import Model

# Raised when an older release would misread the file. Every earlier version stays readable.
VERSION = 1
PER_FEATURE = ("fill", "centre", "scale")


@dataclass(frozen=True)
class SavedModel:
    model: Model
    recipe: Recipe
    numbers: np.ndarray
    """The cluster number that each of the model's labels is written as."""


def model_writer(saved: SavedModel) -> Writer:
    recipe = saved.recipe
    ours = {"version": VERSION, "numbers": saved.numbers, "columns": np.array(recipe.columns, str)}
    ours |= {name: getattr(recipe, name) for name in ("id_column", *PER_FEATURE)}
    arrays = saved.model.to_arrays()
    arrays |= {f"file_{name}": np.asarray(v) for name, v in ours.items() if v is not None}
    return lambda file: np.savez(file, **arrays)  # type: ignore[arg-type]


def read_model(path: Path) -> SavedModel:
    with reading(path), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        if not {"file_version", "file_numbers", "file_columns"} <= set(archive):
            raise ValueError("it is not a model; `cluster --save-model` writes one")
        if (version := archive["file_version"].item()) not in range(1, VERSION + 1):
            raise ValueError(f"its format is version {version}: upgrade gpuspectral to read it")
        model, numbers = Model.from_arrays(archive), archive["file_numbers"]
        vectors = {name: archive.get(f"file_{name}") for name in PER_FEATURE}
        if (
            numbers.ndim != 1
            or len(numbers) <= model.labels.max()
            or any(v is not None and v.shape != (model.n_features,) for v in vectors.values())
        ):
            raise ValueError("it is damaged: its arrays do not fit each other")
        id_column = str(archive["file_id_column"]) if "file_id_column" in archive else None
        columns = tuple(map(str, archive["file_columns"].ravel()))
        return SavedModel(model, Recipe(columns, id_column, **vectors), numbers)

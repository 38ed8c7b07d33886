"""``gpuspectral predict``: label a new file with a saved model."""

from argparse import Namespace

from gpuspectral import model
from gpuspectral.cli import files
from gpuspectral.cli.console import say, step
from gpuspectral.io.labels import labels_writer
from gpuspectral.io.model import read_model
from gpuspectral.io.points import read_points
from gpuspectral.io.scaling import apply_recipe


def predict(options: Namespace) -> None:
    folder = files.check_output(options.output, options.input, options.model)
    scratch = files.scratch(folder, options.memory_budget)
    with step("read"):
        saved = read_model(options.model)
        points = read_points(files.source(options), scratch, like=saved.recipe)
        if (width := points.matrix.shape[1]) != saved.model.n_features:
            raise ValueError(
                f"{options.input} has {width} features, but the model has {saved.model.n_features}"
            )
        matrix, _ = apply_recipe(points, saved.recipe, scratch)
    with step("predict"):
        labels, confidence = model.predict(saved.model, matrix, options.device, options.threads)
    clusters = saved.numbers[labels]
    files.save(options.output, labels_writer(options.output.name, points.ids, clusters, confidence))
    say(f"Wrote {len(labels):,} labels to {options.output}.")

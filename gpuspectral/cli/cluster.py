"""``gpuspectral cluster``: from a file to a folder of results."""

from argparse import Namespace
from contextlib import ExitStack
from dataclasses import fields, replace

import numpy as np

from gpuspectral import memory, pipeline
from gpuspectral.backends import Backend, get_backend, to_host
from gpuspectral.cli import files
from gpuspectral.cli.arguments import UsageError
from gpuspectral.cli.console import say, show, step
from gpuspectral.cli.signals import tidying
from gpuspectral.io import folder
from gpuspectral.io.job import Input, load_graph, load_points
from gpuspectral.io.labels import Earlier, labels_writer, matching_numbers, read_earlier
from gpuspectral.io.model import SavedModel, model_writer
from gpuspectral.io.page import render_page
from gpuspectral.io.report import build_report, sample_result
from gpuspectral.io.resume import SavedSearch
from gpuspectral.io.tables import counted, listed
from gpuspectral.labels.assign import check_settings
from gpuspectral.model import Model, confidence
from gpuspectral.neighbors.cluster import connect
from gpuspectral.settings import GIVEN_AFFINITIES, Settings


def cluster(options: Namespace) -> None:
    settings = _settings(options)
    out, labels_name = options.output, f"labels.{options.format}"
    names = [labels_name, "report.html"]
    names += ["embedding.npy"] * options.save_embedding + ["model.npz"] * options.save_model
    scratch = files.scratch(folder.check_writable(out), settings.memory_budget)
    for name in {*names, folder.REPORT, *folder.own_results(out)}:
        folder.check_replaceable(out / name, options.input)
    backend = get_backend(settings.device, settings.threads)

    seconds: dict[str, float] = {}
    with ExitStack() as stack:
        if options.scheduler is not None:
            settings = replace(settings, client=stack.enter_context(connect(options.scheduler)))
        with step("read", seconds):
            source = files.source(options)
            if settings.affinity in GIVEN_AFFINITIES:
                data = load_graph(source, str(settings.affinity))
            else:
                data = load_points(source, scratch, options.fill_missing, options.standardize)
            earlier = _earlier(options, data)
        if options.dry_run:
            return _describe(data, settings, backend)
        search = SavedSearch(out, data.matrix, settings, backend)
        result = pipeline.cluster(data.matrix, settings, search.load(), search.keep)

    with step("report", seconds):
        labels = to_host(result.clustering.row_labels)
        confidences = to_host(confidence(result))
        k = result.clustering.n_clusters
        numbers = matching_numbers(labels, k, earlier) if earlier else np.arange(k)
        sample = sample_result(result, data, labels)
        report = build_report(result, data, sample, labels, confidences, numbers)
        page = render_page(report, sample).encode(errors="backslashreplace")
        writers = {
            labels_name: labels_writer(labels_name, data.ids, numbers[labels], confidences),
            "report.html": lambda file: file.write(page),
        }
        if options.save_embedding:
            embedding = to_host(result.by_row(result.clustering.embedding))
            writers["embedding.npy"] = lambda file: np.save(file, embedding)
        if options.save_model:
            saved = SavedModel(Model.from_result(result), data.recipe, numbers)
            writers["model.npz"] = model_writer(saved)
    report["settings"]["scheduler"] = options.scheduler
    report |= {"seconds": seconds | result.seconds, "search_reused": search.reused, "files": names}
    with tidying():
        folder.publish(out, writers, folder.json_writer(report))
    for doubt in report["doubts"]:
        say(f"doubt: {doubt}")
    _show_columns(data, most=8)
    show(f"{data.summary}: {counted(k, 'cluster')} on {backend.name}.")
    show(f"Wrote {out / labels_name}; see {out / 'report.html'}.")


def _settings(options: Namespace) -> Settings:
    given = {field.name: getattr(options, field.name, None) for field in fields(Settings)}
    if options.graph and options.affinity not in (None, *GIVEN_AFFINITIES):
        raise UsageError(f"--affinity {options.affinity} is for points, not for a --graph")
    if options.graph:
        given["affinity"] = options.affinity or "precomputed"
    if options.gamma is not None:
        given |= {"affinity": given["affinity"] or "rbf", "kernel_params": {"gamma": options.gamma}}
    if given["affinity"] in GIVEN_AFFINITIES:
        for name in ("fill_missing", "standardize", "save_model", "metric", "gamma"):
            if getattr(options, name):
                raise UsageError(f"--{name.replace('_', '-')} is for points, not for a graph")
    try:
        settings = Settings(**{name: value for name, value in given.items() if value is not None})
        check_settings(settings)
    except ValueError as error:
        raise UsageError(error) from error
    return settings


def _earlier(options: Namespace, data: Input) -> Earlier | None:
    """The run to match. A nightly job finds none in its own folder on its first night."""
    match, out = options.match, options.output
    labelled = (out / "labels.csv").exists() or (out / "labels.parquet").exists()
    if match is None or (match.resolve() == out.resolve() and not labelled):
        return None
    return read_earlier(match, data.ids)


def _show_columns(data: Input, most: int) -> None:
    if data.recipe.id_column is not None:
        show(f"Id column: {data.recipe.id_column!r}")
    if data.recipe.columns:
        show(f"Columns used: {listed(data.recipe.columns, most)}")
    for reason, names in data.left_out.items():
        show(f"Left out as {reason}: {listed(names, most)}")


def _describe(data: Input, settings: Settings, backend: Backend) -> None:
    matrix = data.matrix
    show(f"Read {data.path}: {data.summary}.")
    _show_columns(data, most=100)
    for doubt in data.doubts:
        show(f"Doubt: {doubt}")
    nnz = getattr(matrix, "nnz", None)
    needed = memory.estimate(matrix.shape, matrix.dtype, settings, nnz, backend.name)
    with backend.active():
        free = backend.free_memory()
    show(f"Memory: about {1 + (needed >> 20):,} MiB; {backend.name} has {free >> 20:,} MiB free.")

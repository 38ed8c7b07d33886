"""The commands and their options. This imports no library, so that ``--help`` is immediate."""

from argparse import ArgumentParser, BooleanOptionalAction
from pathlib import Path
from typing import Any, NoReturn

from gpuspectral import __version__
from gpuspectral.cli import values
from gpuspectral.settings import CHOICES, GIVEN_AFFINITIES, KERNELS, NEIGHBOR_AFFINITIES

POINTS = "points: CSV, TSV, spaced text (also .gz), Parquet (a file or a folder), .npy or .npz"
EDGES = "a list of edges (from, to, perhaps a weight), or a matrix: .mtx, .npz, .npy or text"
TABLE = "the file to write: CSV, or Parquet if it ends in .parquet"


class UsageError(Exception):
    """The options are wrong, whatever the files hold."""


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def parser() -> ArgumentParser:
    """Each command sets ``handler``: a module of this package, and the function in it to call."""
    root = _Parser(
        "gpuspectral",
        description="Fast spectral clustering on CUDA GPUs and on the CPU.",
        epilog="Exit codes: 2 usage, 3 bad input, 4 lack of memory, disk or device.",
    )
    root.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = root.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(handler: str, summary: str) -> ArgumentParser:
        name, description = handler.split(".")[1], f"{summary[0].upper()}{summary[1:]}."
        made = commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
        made.set_defaults(handler=handler)
        return made

    _cluster(command("cluster.cluster", "cluster points or a graph, and report on the result"))

    predict = command("predict.predict", "label new points with a saved model")
    predict.add_argument("model", type=Path, metavar="MODEL", help="from cluster --save-model")
    _files(predict, POINTS, "FILE", TABLE)
    _machine(predict)

    add = _on_a_graph(command("graphs.bisect", "split a graph by its second eigenvector"))
    add("--rule", choices=("sign", "median", "sweep"), default="sign", help="default: sign")

    rank = command("graphs.rank", "rank the vertices of a graph by PageRank")
    add = _on_a_graph(rank)
    add("--damping", type=values.share, default=0.85, help="the chance to follow a link (0.85)")
    add("--undirected", action="store_true", help="let each edge lead both ways")
    _vertices(rank, "--personalize", "the vertices that the walk jumps to")

    walk = command("graphs.walk", "find where a random walk is, or where it ends up")
    add = _on_a_graph(walk)
    add("--directed", action="store_true", help="let each edge lead one way only")
    _vertices(walk, "--start", "the vertices that the walk starts from")
    add("--steps", type=values.count, metavar="T", help="default: the stationary distribution")

    example = command("example.example", "write small example files").add_argument
    example("folder", type=Path, nargs="?", default=Path("example"), help="default: example")

    command("doctor.doctor", "list the versions and devices, and check a small job on each")
    return root


def _cluster(command: ArgumentParser) -> None:
    add = command.add_argument
    add(
        "-k",
        "--clusters",
        dest="n_clusters",
        type=values.or_auto(int),
        required=True,
        metavar="K",
        help="the number of clusters, or auto",
    )
    _files(command, f"{POINTS}; or a graph", "DIR", "the folder for labels.csv and the report")
    add("--dry-run", action="store_true", help="say what was read and the memory needed; stop")

    kinds = command.add_argument_group("what the input is, if not points")
    kinds.add_argument("--graph", action="store_true", help=EDGES)
    add = kinds.add_mutually_exclusive_group().add_argument
    for flag, affinity, meaning in (
        ("--directed", "directed", "a graph to cluster by the direction of its flow"),
        ("--distances", "precomputed_nearest_neighbors", "a matrix or a list of distances"),
    ):
        add(flag, dest="affinity", action="store_const", const=affinity, help=meaning)
    affinities = NEIGHBOR_AFFINITIES + GIVEN_AFFINITIES + KERNELS
    add("--affinity", choices=affinities, metavar="NAME", help="as in Python: %(choices)s")

    add = command.add_argument_group("preparing points").add_argument
    add("--fill-missing", action="store_true", help="fill gaps with the column's median")
    add("--standardize", action="store_true", help="give each column mean 0 and deviation 1")

    add = command.add_argument_group("results").add_argument
    add("--format", choices=("csv", "parquet"), default="csv", help="of the labels (csv)")
    add("--save-embedding", action="store_true", help="write embedding.npy")
    add("--save-model", action="store_true", help="write model.npz, for predict")
    add("--match", type=Path, metavar="EARLIER", help="keep the numbers of a run's labels or DIR")

    add = command.add_argument_group("method").add_argument
    add("--max-clusters", type=int, metavar="K", help="the most that -k auto tries (100)")
    add("--assign-labels", choices=CHOICES["assign_labels"], help="default: kmeans")
    add("--neighbors", dest="n_neighbors", type=int, metavar="N", help="default: from the data")
    add("--metric", choices=CHOICES["metric"], help="default: euclidean")
    add("--weighting", choices=CHOICES["weighting"], help="of a neighbour's edge (rank)")
    add("--search", choices=CHOICES["search"], help="for neighbours (auto)")
    add("--gamma", type=float, help="of a kernel; alone, it selects --affinity rbf")
    add(
        "--regularization",
        type=values.or_auto(float),
        metavar="SHARE",
        help="of the mean degree, added to each degree (auto)",
    )
    add("--seed", type=int, help="default: 0")

    add = _machine(command)
    add("--scheduler", metavar="ADDRESS", help="spread the search over this Dask cluster")


def _files(command: ArgumentParser, reads: str, output: str, writes: str) -> None:
    command.add_argument("input", type=Path, metavar="INPUT", help=reads)
    command.add_argument("-o", "--output", type=Path, required=True, metavar=output, help=writes)
    add = command.add_argument_group("reading (by default, worked out from the file)").add_argument
    add("--id", metavar="COLUMN", help="the column that names the points")
    for flag, meaning in (("--columns", "use only these"), ("--exclude", "leave these out")):
        add(flag, type=values.names, action="extend", default=[], metavar="A,B", help=meaning)
    add("--header", action=BooleanOptionalAction, help="whether the first row names the columns")
    add("--separator", type=values.separator, metavar="MARK", help="one character, tab or space")
    add("--decimal", choices=(".", ","), metavar="MARK", help="a point or a comma")
    add("--encoding", type=values.encoding, default="utf-8", metavar="NAME", help="default: utf-8")


def _machine(command: ArgumentParser) -> Any:
    add = command.add_argument_group("machine").add_argument
    add("--device", type=values.device, default="auto", help="auto, cpu, cuda or cuda:N (auto)")
    add("--threads", type=values.positive, metavar="N", help="of the CPU (all)")
    add(
        "--memory-budget",
        type=values.size,
        metavar="SIZE",
        help="such as 8G; larger points are handled in pieces (what is free)",
    )
    return add


def _on_a_graph(command: ArgumentParser) -> Any:
    _files(command, EDGES, "FILE", TABLE)
    add = command.add_argument
    add("--points", action="store_true", help="INPUT holds points: use their neighbour graph")
    add("--device", type=values.device, default="auto", help="auto, cpu, cuda or cuda:N (auto)")
    return add


def _vertices(command: ArgumentParser, flag: str, meaning: str) -> None:
    add = command.add_mutually_exclusive_group().add_argument
    add(flag, dest="vertices", type=values.names, action="extend", metavar="ID,ID", help=meaning)
    add(f"{flag}-file", dest="weights", type=Path, metavar="FILE", help="or a CSV of id,weight")

"""``gpuspectral example``: small files to try the other commands on."""

from argparse import Namespace

import numpy as np

from gpuspectral.cli.console import show
from gpuspectral.io.folder import write_file


def example(options: Namespace) -> None:
    rng = np.random.default_rng(0)
    examples = {
        "rings.csv": (_rings(rng, 3000), "cluster {} -k 3 -o out --save-model"),
        "more-rings.csv": (_rings(rng, 300), "predict out/model.npz {} -o more-labels.csv"),
        "friends.csv": (_edges(rng, 4, step=0), "cluster {} --graph -k auto -o out-friends"),
        "flow.csv": (_edges(rng, 3, step=1), "cluster {} --directed -k 3 -o out-flow"),
    }
    for name, (text, use) in examples.items():
        path = options.folder / name
        if not path.exists():
            write_file(path, lambda file, text=text: file.write(text.encode()))  # type: ignore[misc]
        elif path.read_bytes() != text.encode():
            raise FileExistsError(f"{path} holds something else: name another folder")
        show(f"gpuspectral {use.format(path)}")


def _rings(rng: np.random.Generator, n: int) -> str:
    """Three rings round one centre, which k-means cannot tell apart."""
    radius = 1 + np.arange(n) % 3 + rng.normal(0, 0.09, n)
    points = radius * np.exp(2j * np.pi * rng.random(n))
    return "id,x,y\n" + "".join(f"p{i},{z.real:.4f},{z.imag:.4f}\n" for i, z in enumerate(points))


def _edges(rng: np.random.Generator, groups: int, step: int, size: int = 200) -> str:
    """Nine links in ten lead ``step`` groups on. A vertex's letter is its group."""
    starts = np.repeat(np.arange(groups * size), 12)
    strays = rng.integers(groups, size=len(starts)) * (rng.random(len(starts)) < 0.1)
    ends = (starts // size + step + strays) % groups * size + rng.integers(size, size=len(starts))
    names = [f"{'abcd'[vertex // size]}{vertex % size}" for vertex in range(groups * size)]
    lines = (f"{names[start]},{names[end]}\n" for start, end in zip(starts, ends, strict=True))
    return "source,target\n" + "".join(lines)

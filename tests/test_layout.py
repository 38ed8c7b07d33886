"""The package's layers: each imports only from those before it."""

import ast
from pathlib import Path

import gpuspectral

LAYERS = [
    {"errors", "progress", "settings"},
    {"backends"},
    {"inputs"},
    {"neighbors"},
    {"graph"},
    {"eigen"},
    {"labels"},
    {"voting"},
    {"extension"},
    {"walks", "memory"},
    {"pipeline"},
    {"model", "diagnostics"},
    {"estimators"},
    {"io"},
    {"cli"},
    {"__init__", "__main__"},
]
RANK = {name: rank for rank, layer in enumerate(LAYERS) for name in layer}


def test_imports_run_one_way():
    root = Path(gpuspectral.__file__).parent
    upward = []
    for file in root.rglob("*.py"):
        own = file.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("gpuspectral"):
                names = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                used = [name for name in names if name not in (own, "__version__")]
                upward += [(file.name, name) for name in used if RANK[name] >= RANK[own]]
    assert not upward

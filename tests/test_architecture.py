import ast
import importlib
import inspect
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# A module may import from its own layer and from those before it. Longer names decide first.
LAYERS = [
    ["errors", "hashing", "cache", "compiled", "archive", "window"],
    ["codes", "models", "frames"],
    ["task"],
    ["footage", "scenario", "viewer"],
    ["features", "suite"],
    ["envs"],
    ["vector", "answer_key", "_q_values"],
    ["wrappers"],
    ["presets", "registration"],
]
RANKS = {f"dragonfly_env.{name}": rank for rank, layer in enumerate(LAYERS) for name in layer}
RANKS |= {
    "dragonfly_env": 20,
    "agents": 21,
    "agents.bench": 22,
    "agents.probe": 22,
    "agents.commands": 23,
    "agents.cli": 24,
    "benchmarks": 25,
}
PUBLIC_PACKAGES = [
    "agents",
    "agents.bench",
    "agents.sb3",
    "dragonfly_env",
    *(f"dragonfly_env.{name}" for name in ("codes", "footage", "models", "vector", "wrappers")),
]


def rank(module):
    parts = module.split(".")
    if module.startswith("dragonfly_env._") and parts[1] != "__init__":
        return RANKS.get(".".join(parts[:2]), 0)  # Private helpers are at the bottom by default.
    return RANKS.get(".".join(parts[:2]), RANKS.get(parts[0], -1))


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("package", ["dragonfly_env", "agents"])
def test_imports_run_one_way(package):
    edges = [
        (".".join(path.relative_to(ROOT).with_suffix("").parts), imported)
        for path in (ROOT / package).rglob("*.py")
        for imported in imports(path)
    ]
    assert len(edges) > 100
    assert [edge for edge in edges if rank(edge[1]) > rank(edge[0])] == []


def test_every_part_of_the_library_has_a_layer():
    parts = {
        path.stem for path in (ROOT / "dragonfly_env").glob("[a-z]*") if path.suffix != ".typed"
    }
    assert parts == {name for layer in LAYERS for name in layer if not name.startswith("_")}


@pytest.mark.parametrize("name", PUBLIC_PACKAGES)
def test_public_names_have_docstrings(name):
    package = importlib.import_module(name)
    members = [getattr(package, member) for member in package.__all__]
    assert members
    assert [m for m in members if (callable(m) or inspect.ismodule(m)) and not m.__doc__] == []

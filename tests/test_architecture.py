import ast
import graphlib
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
# The same for the parts of agents.bench, from planning through running and scoring to reporting.
BENCH_LAYERS = [
    ["tasks", "records", "statistics", "meters", "isolation", "registry"],
    ["_planning"],
    ["runs", "_running"],
    ["running", "store"],
    ["processes", "cluster"],
    ["results"],
    ["_scoring"],
    ["table", "plots"],
    ["_reporting"],
    ["report"],
    ["benchmark"],
    ["__init__"],
]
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
            for alias in node.names:
                if (ROOT / node.module.replace(".", "/") / f"{alias.name}.py").exists():
                    yield f"{node.module}.{alias.name}"
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.fixture(scope="module")
def edges():
    """Each module of the two packages with each module that it imports, even within a function."""
    found = [
        (".".join(path.relative_to(ROOT).with_suffix("").parts), imported)
        for package in ("dragonfly_env", "agents")
        for path in (ROOT / package).rglob("*.py")
        for imported in imports(path)
    ]
    assert len(found) > 1000
    return found


@pytest.mark.slow
def test_imports_run_one_way(edges):
    assert [edge for edge in edges if rank(edge[1]) > rank(edge[0])] == []


def test_imports_run_one_way_within_the_benchmark(edges):
    ranks = {f"agents.bench.{name}": r for r, layer in enumerate(BENCH_LAYERS) for name in layer}
    inside = [edge for edge in edges if all(name.startswith("agents.bench.") for name in edge)]
    parts = [[".".join(name.split(".")[:3]) for name in edge] for edge in inside]
    assert {name for edge in parts for name in edge} == set(ranks)
    assert [edge for edge in parts if ranks[edge[1]] > ranks[edge[0]]] == []


def test_no_modules_import_each_other_in_a_circle(edges):
    order = graphlib.TopologicalSorter()
    for module, imported in edges:
        order.add(module, imported)
    order.prepare()  # It raises CycleError, which lists the circle.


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

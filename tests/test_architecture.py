import ast
import graphlib
import importlib
import inspect
from pathlib import Path

import pytest

import agents

ROOT = Path(__file__).parents[1]

# A module may import from its own layer and from those before it.
LAYERS = [
    ["utils"],
    ["codes", "models", "frames"],
    ["video"],
    ["builtin"],
    ["task"],
    ["footage", "scenario"],
    ["features", "suite"],
    ["envs"],
    ["vector", "answer_key"],
    ["wrappers"],
    ["presets", "jax"],
]
RANKS = {f"dragonfly_env.{name}": rank for rank, layer in enumerate(LAYERS) for name in layer}
RANKS |= {
    "dragonfly_env": 20,
    "agents": 21,
    "agents.bench": 22,
    "agents.probe": 22,
    "agents.cli": 23,
    "benchmarks": 24,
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
    return [
        (".".join(path.relative_to(ROOT).with_suffix("").parts), imported)
        for package in ("dragonfly_env", "agents")
        for path in (ROOT / package).rglob("*.py")
        for imported in imports(path)
    ]


@pytest.mark.slow
def test_imports_run_one_way(edges):
    assert ("agents.baselines", "agents.planner") in edges
    assert [edge for edge in edges if rank(edge[1]) > rank(edge[0])] == []


def test_no_modules_import_each_other_in_a_circle(edges):
    order = graphlib.TopologicalSorter()
    for module, imported in edges:
        order.add(module, imported)
    order.prepare()  # It raises CycleError, which lists the circle.


def test_every_part_of_the_library_has_a_layer():
    parts = {
        path.stem for path in (ROOT / "dragonfly_env").glob("[a-z]*") if path.suffix != ".typed"
    }
    assert parts == {name for layer in LAYERS for name in layer}


def test_only_the_module_that_minari_data_sets_name_has_a_leading_underscore():
    paths = [path for name in ("dragonfly_env", "agents") for path in (ROOT / name).rglob("_[!_]*")]
    hidden = [path.name for path in paths if "__pycache__" not in path.parts]
    assert hidden == ["_scene.py"]


@pytest.mark.parametrize("name", PUBLIC_PACKAGES)
def test_public_names_have_docstrings(name):
    package = importlib.import_module(name)
    members = [getattr(package, member) for member in package.__all__]
    assert members
    assert [m for m in members if (callable(m) or inspect.ismodule(m)) and not m.__doc__] == []


def test_each_of_the_papers_planners_has_a_file_of_its_own():
    planners = agents.Greedy, agents.Rollout, agents.NeuroDP, agents.ExactDP, agents.Lookahead
    assert len({planner.__module__ for planner in planners}) == len(planners)

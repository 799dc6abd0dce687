"""What has been released stays as it is. These figures are records, and a change to any of them
takes a new env id or format version."""

import csv
import json
import shutil
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import typer
from gymnasium.envs.registration import load_env_creator

import agents
from agents import FittedQ, Greedy, NeuroDP, evaluate
from agents.bench import Benchmark, builtin_tasks, sweep
from agents.cli import app
from dragonfly_env import Task, export_mdp, q_values
from dragonfly_env.codes import GaborCode, SparseCode
from dragonfly_env.wrappers import PixelObservation, SparseCodeObservation
from tests.fixtures import recipes

FIXTURES = Path(__file__).parent / "fixtures"
FOLDERS = recipes.FOLDERS | recipes.LATER_FOLDERS | recipes.GAME_FOLDERS

# A flag that takes a value ends in "=", and one that must be given in "=!".
FOOTAGE_FLAGS = """--region-size= --frame-stride= --first-frame= --stop-frame= --select= --format=
    --y-axis= --frame-offset= --scale= --min-confidence= --max-gap= --downscale= --max-bytes=
    --columns= --origin= --missing="""
FLAGS = {
    "bench": """--agents= --representations= --seeds= --steps= --view= --preview= --out= --jobs=
        --scheduler= --tasks= --test-tasks= --difficulty= --background= --video= --track=
        --starts= --test-video= --test-track= --clips= --test-clips= --scenery= --test-scenery=
        --distractors= --shake= --color --env= --env-option= --discount= --suite= --data=
        --train-on= --splits= --quick --animate=""",
    "inspect": "--video=! --track=! --out=",
    "plan": "--video=! --track=! --out=! --agent= --depth= --representation= --videos= --overwrite",
    "probe": "--video= --track= --tasks= --representations= --regions= --seed= --out=",
}


def third_observation(env):
    env.reset(seed=0)
    env.step(0)
    return env.step(2)[0]


def fixture_env():
    """Two tasks made by arithmetic alone, so that they owe nothing to a library's version."""
    frames = (np.arange(6 * 40 * 50) ** 2 % 251).astype(np.uint8).reshape(6, 40, 50)
    task = Task(frames, [(5, 5), (8, 8), (16, 16), (24, 24), (32, 32), (40, 33)], region_size=10)
    tasks = [task, task.with_targets(task.targets[:, ::-1])]
    return SparseCodeObservation(gym.make("DragonflyTrack-v0", task=tasks), overcompleteness=2.25)


@pytest.mark.parametrize(
    ("index", "difficulty", "key", "targets", "optimal", "greedy"),
    [
        (0, "medium", 34343549330980, [[881, 334], [974, 619], [691, 297]], 77688, 116848),
        (1, "medium", 234222554581206, [[339, 130], [733, 297], [869, 396]], 63937, 125317),
        (200, "medium", 75382035940434, [[290, 399], [722, 167], [700, 525]], 69229, 95189),
        (0, "easy", 34928935326850, [[1033, 510], [842, 279], [546, 485]], 50765, 61105),
        (0, "hard", 106837932113707, [[1160, 620], [517, 231], [582, 270]], 116708, 348808),
    ],
)
def test_the_built_in_tasks(index, difficulty, key, targets, optimal, greedy):
    env = gym.make("DragonflyTrack-v0", task=index, difficulty=difficulty)
    task, result = env.unwrapped.task, evaluate(Greedy(env), env)
    assert (task.key, task.targets[[0, 15, 29]].tolist()) == (key, targets)
    assert (result.optimal_cost, result.greedy_cost) == (optimal, greedy)


@pytest.mark.slow
def test_the_state_and_the_pixels():
    state = third_observation(gym.make("DragonflyTrack-v0"))
    expected = [0.06897, 0.60234, 0.31111, 0.95455, 0.96364, 0.92727, 0.99091]
    np.testing.assert_allclose(state, expected, atol=1e-5)
    pixels = third_observation(gym.make("DragonflyTrackPixels-v0"))
    quarters = pixels.reshape(2, 55, 2, 55).mean(axis=(1, 3))
    np.testing.assert_allclose(quarters, [[79.5, 94.8], [75.1, 81.3]], atol=0.1)
    assert pixels.std() == pytest.approx(25.57, abs=0.05)


@pytest.mark.parametrize(
    ("kind", "size", "l1_norm", "projection"),
    [("Sparse", 12100, 917.8, -2.49), ("Overcomplete", 27225, 640.3, 6.71)],
)
def test_the_codes(kind, size, l1_norm, projection):
    """The exact minimizers' figures, with room for the solver's tolerance."""
    code = third_observation(gym.make(f"DragonflyTrack{kind}-v0"))
    assert np.abs(code).sum() == pytest.approx(l1_norm, rel=0.005)
    assert code @ np.cos(np.arange(size)) == pytest.approx(projection, abs=0.7)


def test_the_chase():
    env = gym.make("DragonflyChase-v0")
    result = evaluate(Greedy(env), env)
    assert (result.cost, result.optimal_cost) == (143, 57)
    assert result.expected_optimal_cost == pytest.approx(54.859504)
    assert third_observation(PixelObservation(env)).mean() == pytest.approx(107.3, abs=0.2)


def test_a_version_1_agent_opens_plays_and_learns_on():
    env = fixture_env()
    agent = NeuroDP.load(FIXTURES / "agent-v1.npz", env)
    assert (agent.settings.partitions, len(agent.fits)) == (4, 6)
    agent.learn([1])
    results = [evaluate(agent, env, task_index=index) for index in (0, 1)]
    assert [result.regret for result in results] == [0, 0]
    assert results[0].ratio_to_greedy < 1


def test_a_version_1_fitted_q_agent_opens_and_plays():
    env = fixture_env()
    agent = FittedQ.load(FIXTURES / "fitted-q-v1.npz", env)
    assert (agent.discount, agent.chosen_ridge) == (0.9, 0.002)
    expected = [-2.974, -2.713, -2.973, -2.869, -2.358]
    np.testing.assert_allclose(agent.q_values(env.reset(seed=0)[0]), expected, atol=0.01)
    assert [evaluate(agent, env, task_index=index).regret for index in (0, 1)] == [600, 600]


def test_a_version_1_dictionary_opens():
    code = SparseCode.load(FIXTURES / "dictionary-v1.npz")
    made = GaborCode(2, tile_size=4, penalty=0.05, seed=7)
    np.testing.assert_allclose(code.dictionary, made.dictionary, atol=1e-12)
    assert code.options == made.options


def test_a_version_1_results_folder_opens_and_resumes(tmp_path):
    folder = shutil.copytree(FIXTURES / "results-v1", tmp_path / "results")
    runs = sweep(builtin_tasks([0]), agents=["greedy", "neuro-dp"], representations=["centered"])
    benchmark = Benchmark(runs, out=folder)
    assert benchmark.pending == []
    benchmark.write(report=False)
    with (folder / "results.csv").open(encoding="utf-8") as file:
        costs = {row["agent"]: row["cost"] for row in csv.DictReader(file)}
    assert costs == {"greedy": "116848", "neuro-dp": "77688"}


@pytest.fixture
def stored(release, tmp_path, monkeypatch):
    """Enters a folder with what a release wrote from `recipes`."""
    with zipfile.ZipFile(FIXTURES / f"{release}.zip") as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    yield json.loads(Path("expected.json").read_text())
    sys.modules.pop("released", None)


@pytest.mark.slow
@pytest.mark.parametrize(("release", "count"), [("b48f0b8", 15), ("d5fc097", 23), ("0f4ccde", 29)])
def test_every_kind_of_saved_agent_and_dictionary_does_what_it_did(stored, count):
    found = {}
    for file in stored:
        kind, _, name = file.removesuffix(".npz").rpartition(" ")
        env = (recipes.ENVS | recipes.SCENES | recipes.GAMES)[name]() if kind else None
        made = getattr(agents, kind).load(file, env) if kind else SparseCode.load(file)
        found[file] = pytest.approx(recipes.figures(made, env), rel=0.02)
    assert (found, len(found)) == (stored, count)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "name"),
    [
        *(("b48f0b8", name) for name in recipes.FOLDERS),
        *(("d5fc097", name) for name in recipes.FOLDERS | recipes.LATER_FOLDERS),
        *(("0f4ccde", name) for name in FOLDERS),
    ],
)
def test_every_kind_of_results_folder_resumes_with_the_same_figures(stored, release, name):
    def figures(file, *columns):
        with (folder / file).open(encoding="utf-8") as stream:
            return {tuple(map(row.get, columns)) for row in csv.DictReader(stream)}

    folder, plan = Path(f"results {name}"), FOLDERS[name]
    tables = [("results.csv", "agent", "representation", "task", "seed", "cost")]
    tables += [("scores.csv", "agent", "split", "score")] * (name in ("suite", "game"))
    before = [figures(*table) for table in tables]
    benchmark = Benchmark(plan(), out=folder, keep_earlier=True, resume=True)
    added = {"aim-ahead"} if name in ("suite", "game") else set()
    added |= {"stay", "random"} if (release, name) == ("d5fc097", "suite") else set()
    assert {run.agent for run in benchmark.pending} == added
    benchmark.write(report=False)
    assert [figures(*table) for table in tables] == before
    own = {(run.agent, run.representation) for run in plan() if "released:" in str(run)}
    anew = Benchmark(plan(), out=folder).pending
    assert {(run.agent, run.representation) for run in anew if run not in benchmark.pending} == own


@pytest.mark.slow
@pytest.mark.parametrize("release", ["d5fc097"])
def test_visual_v1_is_played_and_scored_as_it_was(stored):
    runs = [run for run in recipes.on_the_suite() if run.agent in ("lookahead", "released:Agent")]
    costs = [
        [(row["task"], row["cost"], row["optimal_cost"]) for row in results.rows()]
        for results in (
            Benchmark(runs, out="results suite", resume=True).results,
            Benchmark(runs).run(),
        )
    ]
    assert (costs[0], len(costs[0])) == (costs[1], 30)


@pytest.mark.slow
@pytest.mark.parametrize("release", ["0f4ccde"])
def test_a_stored_minari_data_set_recovers_the_env_that_it_was_played_in(stored, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").resolve()))
    dataset = minari.load_dataset("dragonfly/stored-v0")
    env = dataset.recover_environment()
    assert dataset.total_steps == 40
    for episode in dataset:
        scenes = [env.reset(options={"task_index": episode.infos["task_index"][0]})[0]]
        steps = [env.step(action) for action in episode.actions]
        np.testing.assert_array_equal(scenes + [step[0] for step in steps], episode.observations)
        np.testing.assert_allclose([step[1] for step in steps], episode.rewards)
        place = {name: episode.infos[name] for name in ("task_index", "task_key", "stage", "state")}
        np.testing.assert_allclose(q_values(env, place), episode.infos["q_values"])
    make_vector = load_env_creator(dataset.spec.env_spec.vector_entry_point)
    assert make_vector(num_envs=2, task=0).single_observation_space == env.observation_space


@pytest.mark.parametrize("release", ["0f4ccde"])
@pytest.mark.parametrize("file", recipes.MDPS)
def test_a_tabular_mdp_is_exported_as_it_was(stored, file):
    export_mdp(recipes.MDPS[file](), "again.npz", discount=0.9)
    with np.load(file) as before, np.load("again.npz") as after:
        np.testing.assert_equal(dict(after), dict(before))


@pytest.mark.parametrize("command", FLAGS)
def test_no_released_flag_is_lost_or_newly_required(command):
    released = f"{FLAGS[command]} {FOOTAGE_FLAGS}".split()
    options = {
        name + ("" if option.is_flag else "="): option
        for option in typer.main.get_command(app).commands[command].params
        for name in option.opts
        if name.startswith("-")
    }
    assert {flag.rstrip("!") for flag in released} <= set(options)
    assert {f"{name}!" for name, option in options.items() if option.required} <= set(released)

import itertools
import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from matplotlib.figure import Figure

from agents import ExactDP, Greedy, evaluate
from agents.bench import Benchmark, NamedTask, Representation, builtin_tasks, sweep
from agents.bench.plots import plot_curves
from agents.representations import REPRESENTATIONS
from dragonfly_env import Task, load_tasks
from dragonfly_env.frames import Footage

SITTER = """
class Sitter:
    given = "{observation}"
    seen = []

    def __init__(self, env):
        self.seen.append(env.observation_space)

    def act(self, observation, info):
        return 4
"""


@pytest.fixture
def named(make_task):
    return lambda *seeds, **options: [NamedTask(f"t{s}", make_task(s, **options)) for s in seeds]


def test_options_at_their_defaults_add_nothing_to_a_key(named):
    def key(**options):
        return sweep(named(0), agents=["greedy"], **options)[0].key

    controls = [[-1, 0], [1, 0], [0, -1], [0, 1], [0, 0]]
    defaults = {"slip": 0, "distance": "squared", "controls": np.array(controls), "preview": 1}
    assert key() == key(env_options=defaults) == key(discount=1) == key(color=True)
    changes = [{"slip": 0.1}, {"slip": 0.2}, {"controls": controls[::-1]}, {"distance": "absolute"}]
    keys = [key(), key(discount=0.9), *(key(env_options=change) for change in changes)]
    assert len(set(keys)) == len(keys)


def test_slip_is_scored_by_the_mean_over_every_outcome():
    targets = [5, 15, 35, 35]
    task = Task(np.zeros((4, 10, 50), np.uint8), [(x, 5) for x in targets], region_size=10)
    mean = 0
    for slips in itertools.product([False, True], repeat=3):
        x, cost = 5, 0
        for target, slipped in zip(targets[1:], slips, strict=True):
            x += 0 if slipped else 10 * np.sign(target - x)
            cost += (x - target) ** 2
        mean += cost * np.prod(np.where(slips, 0.25, 0.75))

    agents = ["greedy", "exact-dp", "random"]
    runs = sweep([NamedTask("line", task)], agents=agents, env_options={"slip": 0.25})
    greedy, exact, random = rows = list(Benchmark(runs).run().rows())
    assert greedy["cost"] == greedy["greedy_cost"] == pytest.approx(mean)
    assert (exact["regret"], greedy["is_exact"], random["is_exact"]) == (0, True, False)
    assert "estimated from one episode" in random["notes"]
    for row in rows:
        assert sum(row["regret_by_stage"]) == pytest.approx(row["regret"])


@pytest.mark.parametrize(("horizon", "discount"), [(8, None), (None, 0.5)])
@pytest.mark.slow
def test_the_chase(bench, tmp_path, read_rows, horizon, discount):
    flags = ["--env", "DragonflyChase-v0", "--env-option", "size=3"]
    flags += ["--env-option", f"horizon={horizon}", "--representations", "noise"]
    flags += ["--discount", discount] if discount else ["--out", tmp_path]
    ended = bench("--agents", "greedy,exact-dp,neuro-dp-direct", *flags)
    assert (ended.status, "Costs are expected costs" in ended.out) == (0, True)
    assert re.search(r"exact-dp \(told the state\) +\S+ +\S+ +0 ", ended.out)
    if horizon:
        env = gym.make("DragonflyChase-v0", size=3, horizon=horizon)
        optimum, greedy = (evaluate(agent(env), env).expected_cost for agent in (ExactDP, Greedy))
        rows = read_rows(tmp_path / "results.csv")
        assert [float(row["cost"]) for row in rows] == pytest.approx([greedy, optimum, optimum])
        assert rows[0]["env"] == "DragonflyChase-v0 horizon=8 size=3"


@pytest.mark.slow
def test_an_env_that_comes_wrapped_keeps_its_observation(named, write_module, clip):
    write_module("sitter", SITTER)
    options = {"env": "DragonflyTrackScene-v0", "env_options": {"size": 16}}
    runs = sweep(named(0), test_tasks=named(1), agents=["sitter:Sitter"], **options)
    assert not Benchmark(runs).run().failures
    assert __import__("sitter").Sitter.seen[0].shape == (6, 16, 16)
    assert runs[1].given == "the model, the next 5 targets (the baseline for env-default)"


def test_each_learner_gets_the_baseline_that_sees_what_it_sees(named):
    def givens(*representations, **options):
        options.update(agents=["ppo"], representations=representations, test_tasks=named(1))
        return {(run.agent, run.representation): run.given for run in sweep(named(0), **options)}

    assert givens("pixels", "state", "scene") == {
        ("ppo", "pixels"): "one region of this frame only, the stage and rewards: no model",
        ("ppo", "state"): "the state (with the next 5 targets) and rewards: no model",
        ("ppo", "scene"): "the scene of this frame and the next 5 and rewards: no model",
        ("constant-velocity", "none"): "the model, the targets so far (the baseline for pixels)",
        ("lookahead", "none"): "the model, the next 5 targets (the baseline for state, scene)",
    }
    assert [agent for agent, _ in givens("pixels", preview=3)] == ["ppo", "constant-velocity"]
    assert [agent for agent, _ in givens("scene", preview=0)] == ["ppo", "constant-velocity"]


@pytest.mark.slow
def test_clips_and_built_in_tasks_mix_on_the_scene_and_no_whole_frame_is_held(
    bench, clip, write_module, read_rows, monkeypatch, no_report
):
    write_module("sitter", SITTER)
    Path("other").mkdir()
    np.save("other/clip.npy", 255 - np.load("clip.npy"))
    np.save("third.npy", np.load("clip.npy") // 2)
    Path("near.txt").write_text("".join(f"{15 + 2 * stage},15\n" for stage in range(11)))
    load = Footage.load
    monkeypatch.setattr(Footage, "load", lambda own, **k: own.shape[0] > 3 or load(own, **k))
    flags = [*clip, "--video", "other/clip.npy", "--track", "track.txt", "--tasks", 0]
    flags += ["--test-video", "third.npy", "--test-track", "near.txt", "--test-tasks", 1]
    flags += ["--scenery", 7, "--distractors", 1, "--representations", "scene", "--color"]
    assert bench("--agents", "sitter:Sitter", *flags, "--out", "out").status == 0
    assert __import__("sitter").Sitter.seen[0].shape == (18, 64, 64)
    first, second, *_ = read_rows()
    assert (first["task"], second["task"]) == ("builtin-1 scenery=7 distractors=1", "third.npy")
    assert first["trained_on"] == "builtin-0 scenery=7 distractors=1, clip.npy, other/clip.npy"
    assert float(second["regret_out_of_view"]) == 0 < float(first["regret_out_of_view"])


def test_tasks_take_their_sceneries_in_turn():
    tasks = builtin_tasks([3, 4, 5], scenery=[10, 11], shake=0.5)
    expected = [Task.builtin(i, scenery=s, shake=0.5) for i, s in [(3, 11), (4, 10), (5, 11)]]
    assert [named.task for named in tasks] == expected


def test_a_representation_is_fitted_once_on_the_training_tasks_alone(
    named, write_module, clip, monkeypatch
):
    write_module("sitter", SITTER)
    fits = []

    def fit(env, seed):
        fits.append(([s.key for s in env.unwrapped.scenarios], env.observation_space.shape, seed))
        return lambda scenes: scenes.mean(axis=(2, 3))

    monkeypatch.setitem(REPRESENTATIONS, "means", Representation.on_scene(fit=fit, size=8))
    train, options = named(0, 1), {"agents": ["sitter:Sitter"], "representations": ["means"]}
    runs = sweep(train, test_tasks=named(2), seeds=2, **options)
    assert not fits
    assert not Benchmark(runs).run().failures
    assert fits == [([each.key for each in train], (6, 8, 8), seed) for seed in (0, 1)]
    assert __import__("sitter").Sitter.seen[0].shape == (6,)


def test_a_fitted_code_serves_bench_as_it_does_probe(bench, clip):
    ended = bench(*clip, "--agents", "neuro-dp-direct", "--representations", "PCA")
    assert re.search(r"neuro-dp-direct on pca \(told the state\) +\S+ +\S+ +0 ", ended.out)


def test_a_record_of_many_tasks(named, write_module, clip):
    source = """
        from agents import ExactDP

        class Taught:
            \"""It learns one action from the answer key, and then needs no info.\"""

            def __init__(self, env):
                self.env = env

            def learn(self, steps, progress):
                progress(steps // 2)
                self.action = int(ExactDP(self.env).q_values(self.env.reset()[1]).argmax())

            action = 4

            def act(self, observation, info):
                return self.action
        """
    write_module("taught", source)
    train, test = named(0, 1, 2), named(3, 4, 5, 6)
    runs = sweep(
        train, test_tasks=test, agents=["taught:Taught"], curve_tasks=2, group_planners=True
    )
    results = Benchmark(runs).run()
    (_, learner), (_, baseline) = results.finished
    assert [len(curve) for curve in learner.curves] == [2, 1, 2, 1]
    assert [score["task_index"] for score in learner.training_scores] == [0, 1, 2]
    assert (len(baseline.scores), baseline.training_scores) == (4, [])
    for score in learner.scores + learner.training_scores:
        assert (len(score["regret_by_stage"]), sum(score["regret_by_stage"])) == (
            5,
            score["regret"],
        )
    plot_curves(axes := Figure().add_subplot(), results, "steps")
    last = axes.lines[0].get_ydata()[-1]
    assert last == (learner.scores[0]["regret"] + learner.scores[2]["regret"]) / 2


def test_a_folder_of_clips_gives_test_tasks(bench, clip, read_rows, no_report):
    Path("clips").mkdir()
    np.save("clips/a.npy", 255 - np.load("clip.npy"))
    Path("clips/a.txt").write_text(Path("track.txt").read_text())
    flags = [*clip, "--test-clips", "clips", "--frame-stride", 1, "--agents", "greedy"]
    assert bench(*flags, "--out", "out").status == 0
    tasks = load_tasks("clips", region_size=10, frame_stride=1)
    assert [row["task"] for row in read_rows() if row["agent"] == "greedy"] == [
        f"clips/{task.clip}@{task.frame_numbers[0]}" for task in tasks
    ]

"""What a training run gives besides its score: weights, checkpoints, progress, and its sizes."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from matplotlib.figure import Figure

from agents.bench import Benchmark, score_policy, suite_sweep, trial
from agents.bench.plots import plot_curves, plot_train_sizes
from agents.representations import represent
from benchmarks.reference import __main__ as reference
from benchmarks.reference import publishing
from benchmarks.reference.rows import Row
from dragonfly_env import InputError, load_suite
from dragonfly_env.suite import SUITES

AGENT = """
    import random
    import numpy as np

    clock = [0.0]

    class Agent:
        def __init__(self, env, seed=0, step_takes=1):
            self.env, self.rng, self.step_takes = env, np.random.default_rng(seed), step_takes
            self.weights, self.memory = np.zeros(5), 0
            self.legacy, self.plain = np.random.RandomState(seed), random.Random(seed)

        def draw(self):
            self.memory += 1
            shared = random.random() + np.random.rand() + self.env.action_space.sample()
            own = self.memory * self.legacy.rand() + self.plain.random()
            return self.rng.random(5) * shared + own

        def learn(self, steps, progress):
            for step in range(1, steps + 1):
                clock[0] += self.step_takes
                self.weights = self.weights + self.draw()
                progress(step)

        def act(self, observation):
            clock[0] += 1
            self.draw()
            return int(self.weights.argmax() + observation.sum()) % 5

        def save(self, path):
            np.save(path, self.weights)

    class Unsaved(Agent):
        def save(self, path):
            raise KeyError("no weights")
"""
MINE = ["--suite", "visual-v2", "--splits", "blank-test", "--agents", "_mine:Agent", "--out", "out"]


@pytest.fixture
def mine(tiny_suite, write_module):
    write_module("_mine", AGENT)

    def runs(agent="_mine:Agent", **options):
        options = {"splits": ["blank-test"], "steps": 100} | options
        planned = suite_sweep(load_suite(), agents=[agent], **options)
        return [run for run in planned if run.trained_on]

    return runs


@pytest.fixture
def clock(mine, monkeypatch):
    """Time passes only as the agent says."""
    mine()
    now = sys.modules["_mine"].clock
    monkeypatch.setattr(trial, "clocks", lambda: np.array(now * 2))
    monkeypatch.setattr(trial, "CHECKPOINT_SHARE", 0.1)
    return now


def test_checkpoints_take_a_tenth_of_the_time_at_most_and_change_nothing(mine, clock):
    def train(step_takes, **options):
        began, runs = clock[0], mine(options={"step_takes": step_takes}, **options)
        ((run, record),) = Benchmark(runs, out="out").run().finished
        assert record.scores[0]["cpu_seconds"] == pytest.approx(100 * step_takes, abs=0.9)
        weights = np.load(f"out/weights/{run.key}/agent.npy").tolist()
        return clock[0] - began, len(record.curves[0]), weights

    bare, points, expected = train(0, curves=False)
    counts = [points]
    for step_takes in (0, 1, 10, 30, 1000):
        took, points, weights = train(step_takes)
        assert weights == expected
        assert took - bare - 100 * step_takes <= took / 10
        counts.append(points)
    assert counts[:3] == [1, 1, 1]
    assert 1 < counts[3] < counts[4] < counts[5] == 20


@pytest.mark.parametrize("against", ["steps", "cpu_seconds"])
def test_seeds_that_skipped_other_checkpoints_are_drawn_together(mine, against):
    results = Benchmark(mine(seeds=2)).run()
    kept = {0: {10: 0.1, 20: 0.2, 60: 0.3, 100: 0.5}, 1: {20: 0.4, 100: 0.8}}
    for run, record in results.finished:
        for curve, score in zip(record.curves, record.scores, strict=True):
            score["optimal_cost"] = 1
            curve[:] = [
                {"steps": steps, "cpu_seconds": steps * (1 + 2 * run.seed), "cost": 1 / value}
                for steps, value in kept[run.seed].items()
            ]
    plot_curves(axes := Figure().add_subplot(), results, against)
    x, y = axes.lines[0].get_data()
    assert x.tolist() == pytest.approx([20, 60, 100] if against == "steps" else [40, 120, 200])
    assert y.tolist() == pytest.approx([0.3, 0.45, 0.65])


def test_an_own_agents_weights_give_its_scores_again(mine, bench, read_rows, no_report):
    bench(*MINE, "--steps", 50)
    rows = [row for row in read_rows() if row["trained_on"]]
    agent = sys.modules["_mine"].Agent(gym.make("DragonflyTrackGame-v0"))
    agent.weights = np.load(f"out/weights/{rows[0]['run']}/agent.npy")
    again = score_policy(agent, splits=["blank-test"]).table
    assert again["cost"].tolist() == [float(row["cost"]) for row in rows]
    assert "weights" not in json.loads(Path(f"out/runs/{rows[0]['run']}.json").read_text())


def test_a_save_that_fails_costs_no_score(mine):
    ((_, record),) = Benchmark(mine("_mine:Unsaved"), out="out").run().finished
    assert record.notes == ["Its save(path) failed: KeyError('no weights')"]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "sees"), [("ppo-cnn", "scene"), ("ppo", "scene-sparse")])
def test_sb3s_weights_give_their_scores_again(mine, name, sees):
    from agents.sb3 import SB3Agent

    options = {"n_envs": 4, "n_steps": 8, "batch_size": 32, "n_epochs": 1, "normalize": True}
    (run,) = mine(name, representations=[sees], steps=64, options=options, curves=False)
    first = Benchmark([run], out="out").run().table
    env = represent(gym.make("DragonflyTrack-v0", task=run.test[0].task, preview=5), sees)
    env = gym.make("DragonflyTrackGame-v0") if sees == "scene" else env
    agent = SB3Agent(env, algorithm=name, seed=5).load(f"out/weights/{run.key}/agent")
    again = score_policy(agent, splits=["blank-test"], representation=sees).table
    assert again[["cost", "actions"]].equals(first[["cost", "actions"]])
    assert agent.model.get_vec_normalize_env().obs_rms.count > 64


def test_a_long_run_tells_how_far_it_is(clock, bench, no_report):
    lines = bench(*MINE, "--steps", 100).err.splitlines()
    told = [line.partition("seed 0: ")[2] for line in lines if "of 100 steps" in line]
    assert [line.partition(",")[0] for line in told] == [
        f"{steps} of 100 steps in {steps} s" for steps in range(10, 101, 10)
    ]


@pytest.mark.slow
def test_tensorboard_gets_the_curves_points(mine, bench, read_rows, no_report):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    assert bench(*MINE, "--steps", 100, "--tensorboard").status == 0
    (folder,) = Path("out/tensorboard").iterdir()
    logged = EventAccumulator(str(folder)).Reload().Scalars("score")
    rows = [row for row in read_rows("out/curves.csv") if row["agent"] == "_mine:Agent"]
    curve = np.array([float(row["score"]) for row in rows]).reshape(4, 20).mean(axis=0)
    assert [event.step for event in logged] == list(range(5, 101, 5))
    assert [event.value for event in logged] == pytest.approx(curve.tolist())


def test_what_tensorboard_needs_is_named(mine, bench, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch.utils.tensorboard", None)
    assert "pip install tensorboard" in bench(*MINE, "--tensorboard").err
    assert "only be given with --out" in bench("--tensorboard").err


def test_each_train_size_has_the_first_tasks_and_a_row_of_its_own(mine):
    one, two, whole = mine(train_size=[4, 1, 2])
    assert (one.train, two.train, whole) == (whole.train[:1], whole.train[:2], *mine())
    assert (two.variant, whole.variant) == ("100 steps, 2 of the tasks", "100 steps")
    for sizes in (5, [0], [], "4"):
        with pytest.raises(InputError, match="train_size"):
            mine(train_size=sizes)


@pytest.mark.slow
def test_the_scores_are_plotted_against_the_train_size(mine, bench):
    splits = ["blank-test", "wild-test"]
    results = Benchmark(mine(train_size=[1, 4], seeds=2, splits=splits)).run()
    plot_train_sizes(axes := Figure().add_subplot(), results)
    tables = results.training, results.table.query("split == 'blank-test'")
    for line, table in zip(axes.lines, tables, strict=True):
        means = table.groupby("variant")["score"].mean()
        assert line.get_xdata().tolist() == [1, 4]
        assert line.get_ydata().tolist() == pytest.approx(means.tolist()[::-1])

    bench(*MINE, "--steps", 1, "--train-size", "1")
    assert not Path("out/score-by-train-size.pdf").exists()
    assert bench(*MINE, "--steps", 1, "--train-size", "3", "--resume").status == 0
    assert Path("out/score-by-train-size.pdf").exists()
    assert "against the number of training tasks" in Path("out/report.html").read_text("utf-8")


@pytest.mark.slow
def test_the_live_suite_has_a_report_and_a_reference_of_its_own(
    tmp_path, monkeypatch, write_module, no_plots, bench, read_rows
):
    live = SUITES["live-v1"]
    few = {n: replace(s, flights=s.flights[:2]) for n, s in live.splits.items() if "blank" in n}
    monkeypatch.setattr(live, "splits", few)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("agents.bench.results.reference_file", lambda name: Path(f"{name}.jsonl"))
    monkeypatch.setattr(publishing, "PAGE", Path("page.md"))
    monkeypatch.setitem(reference.ROWS, "live-v1", [Row("_mine:Agent", "scene", "blank", 9)])
    write_module("_mine", AGENT)
    other = "<!-- reference table: visual-v2 -->\nkept\n<!-- end -->\n"
    Path("page.md").write_text(other)
    assert reference.main(["--suite=live-v1", "--jobs=1", "--seeds=1", "--out=out"]) == 0

    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "and not clearly better than aim-ahead." in page
    (film,) = json.loads(page.partition('application/json">')[2].partition("</script>")[0])["films"]
    row = next(r for r in read_rows() if r["trained_on"] and r["task"] == film["task"])
    steps = film["trackers"][-1]["steps"]
    assert sum(step[2] for step in steps) == pytest.approx(float(row["regret"]), rel=1e-3)
    assert film["trackers"][-1]["view"]["offsets"] == [-3, -2, -1, 0]

    assert reference.main(["--suite=live-v1", "--publish", "out"]) == 0
    scores = {r["agent"]: r["score"] for r in read_rows("out/scores.csv")}
    assert Path("page.md").read_text("utf-8").startswith(other)
    shown = f"| `aim-ahead`, told the state | {float(scores['aim-ahead']):.3f}"
    assert shown in Path("page.md").read_text("utf-8")
    bench("--suite", "live-v1", "--out", "mine")
    (published,) = (r for r in read_rows("mine/scores.csv") if "reference" in r["variant"])
    assert float(published["score"]) == pytest.approx(float(scores["_mine:Agent"]))

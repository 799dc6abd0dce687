from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import trim_mean

from agents import Lookahead, evaluate
from agents.bench import Benchmark, suite_sweep
from dragonfly_env import InputError

MARKS = ["exact-dp", "lookahead", "greedy", "constant-velocity", "stay", "random"]
SUITE = ["--suite", "visual-v1", "--out", "out"]
AGENT = """
    from dragonfly_env.envs import core_of

    class Agent:
        def __init__(self, env, seed, action=None):
            self.env, self.action = env, seed if action is None else action

        def learn(self, steps, progress):
            tasks = len(core_of(self.env).scenarios)
            with open("trained.txt", "a") as log:
                print(self.action, steps, tasks, *self.env.observation_space.shape, file=log)
            progress(steps // 2)
            progress(steps)

        def act(self, observation, info):
            return self.action
"""


@pytest.fixture
def trained(tiny_suite, write_module):
    write_module("_mine", AGENT)
    return lambda: Path("trained.txt").read_text().splitlines()


def test_an_agent_trains_once_and_is_scored_on_every_split(
    bench, trained, read_rows, tiny_suite, no_plots
):
    ended = bench(*SUITE, "--data", "clips", "--agents", "_mine:Agent")
    assert ended.status == 0, ended
    assert trained() == ["0 200000 4 6 64 64"]
    rows = read_rows()
    assert [(row["agent"], row["split"]) for row in rows] == [
        (agent, split)
        for agent in [*MARKS, "_mine:Agent"]
        for split in tiny_suite.test_splits
        for _ in range(4)
    ]

    env = gym.make("DragonflyTrack-v0", task=tiny_suite["real"])
    played = [evaluate(Lookahead(env, depth=5), env, task_index=index) for index in range(4)]
    own = [row for row in rows if (row["agent"], row["split"]) == ("lookahead", "real")]
    for column in ("cost", "optimal_cost", "greedy_cost"):
        assert [float(row[column]) for row in own] == [getattr(each, column) for each in played]

    score = trim_mean([float(row["ratio_to_optimum"]) for row in rows[-4:]], 0.25)
    scores = {(row["agent"], row["split"]): row["score"] for row in read_rows("out/scores.csv")}
    assert float(scores["_mine:Agent", "real"]) == pytest.approx(score)
    assert f"{score:.{3 if score < 10 else 1}f}" in ended.out


def test_sweeps_share_a_table_and_an_edit_replaces_its_row(
    bench, trained, read_rows, write_module, no_report
):
    def table():
        columns = "trained_on", "variant", "seed"
        learned = (row for row in read_rows() if row["agent"] not in MARKS)
        return {(*map(row.get, columns), row["run"]) for row in learned}

    mine = [*SUITE, "--agents", "_mine:Agent", "--splits"]
    bench(*mine, "shake,real", "--data", "clips", "--train-on", "Real, shake")
    bench(*mine, "shake", "--steps", 50, "--seeds", 2)
    bench(*mine, "shake", "--steps", 50)
    assert [line.split()[:3] for line in trained()] == [
        ["0", "200000", "8"],
        ["0", "50", "4"],
        ["1", "50", "4"],
    ]
    before = table()
    assert sorted(row[:3] for row in before) == [
        ("plain", "50 steps", "0"),
        ("plain", "50 steps", "1"),
        ("shake+real", "", "0"),
    ]
    assert {row["agent"] for row in read_rows() if row["split"] == "real"} > set(MARKS)

    write_module("_mine", AGENT + "    # Edited.")
    bench(*mine, "shake", "--steps", 50)
    assert [row[:3] for row in table() & before] == [("shake+real", "", "0")]
    assert [row[:3] for row in table() - before] == [("plain", "50 steps", "0")]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([*SUITE, "--steps", 200_001], "at most 200,000 env steps"),
        ([*SUITE, "--train-on", "real"], "real-train needs the real clips"),
        ([*SUITE, "--train-on", "scenery"], "can't train on 'scenery'"),
        ([*SUITE, "--splits", "train"], "can't score on 'train'"),
        ([*SUITE, "--tasks", "3", "--preview", "9"], "--tasks, --preview can't be given"),
        ([*SUITE, "--env-option", "slip=0.1"], "--env-option can't be given"),
        (["--suite", "visual-v9"], "visual-v1"),
        (["--train-on", "shake"], "can only be given with --suite"),
    ],
)
def test_what_the_suite_doesnt_allow_is_refused(bench, tiny_suite, arguments, words):
    ended = bench(*arguments)
    assert ended.status == 2
    assert words in " ".join(ended.err.split())
    assert not Path("out").exists()


def test_curves_can_be_left_out(tiny_suite, trained):
    def points(**options):
        runs = suite_sweep(tiny_suite, agents=["_mine:Agent"], splits=["validation"], **options)
        ((_, record),) = Benchmark(runs[-1:]).run().finished
        return len(record.curves[0])

    assert (points(), points(curves=False)) == (2, 1)
    with pytest.raises(InputError, match="options must be numbers"):
        points(options={"action": np.sum})

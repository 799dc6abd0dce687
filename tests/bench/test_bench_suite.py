from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import trim_mean

from agents import Lookahead, evaluate
from agents.bench import Benchmark, score_policy, suite_sweep
from dragonfly_env import InputError, load_suite

MARKS = ["exact-dp", "lookahead", "aim-ahead", "greedy", "constant-velocity", "stay", "random"]
SUITE = ["--suite", "examples.visual_v1:VisualV1", "--out", "out"]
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
TOY = """
    import numpy as np
    from dragonfly_env import Suite, Task
    from dragonfly_env.suite import Score, Split

    def walk(steps):
        targets = [(5 + 10 * min(stage, steps), 5) for stage in range(4)]
        return Task(np.zeros((4, 10, 50), np.uint8), targets, region_size=10)

    class Toy(Suite):
        name, representation, baselines = "toy-v1", "pixels", ("greedy",)
        env_id, observation = "DragonflyTrackPixels-v0", {"distance": "absolute", "flatten": True}
        splits = {
            "learn": Split("train", "flat", tasks=[walk(0)]),
            "exam": Split("test", "flat", tasks=[walk(1), walk(2), walk(3)]),
        }
        score = Score(lambda cost, optimum: cost - optimum, np.max, "the worst regret", False)
        budgets = {"env_steps": 12}
"""


@pytest.fixture
def trained(tiny_suite, write_module):
    write_module("_mine", AGENT)
    return lambda: Path("trained.txt").read_text().splitlines()


@pytest.mark.slow
def test_an_agent_trains_once_and_is_scored_on_every_split(
    bench, trained, read_rows, tiny_suite, no_report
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
    methods = [read_rows(f"out/{name}.csv")[-1]["method"] for name in ("scores", "summary")]
    assert ("over tasks and seeds" in methods[0], "over seeds only" in methods[1]) == (True, True)


def test_a_suite_is_one_class_with_an_observation_and_a_score_of_its_own(
    bench, write_module, tmp_path, monkeypatch, read_rows, no_report
):
    monkeypatch.chdir(tmp_path)
    write_module("_mine", AGENT)
    write_module("_toy", TOY)
    flags = ["--agents", "_mine:Agent", "--agent-option", "action=4", "--out", "out"]
    ended = bench("--suite", "_toy:Toy", *flags)
    assert "toy-v1. A score is the worst regret" in ended.out
    assert Path("trained.txt").read_text() == "4 12 1 100\n"
    # Standing still, against a target that walks three steps: 10 + 20 + 30.
    scores = [(r["agent"], r["score"]) for r in read_rows("out/scores.csv") if r["split"] == "exam"]
    assert scores == [("greedy", "0"), ("_mine:Agent", "60")]
    result = score_policy(lambda pixels: len(pixels) // 25, __import__("_toy").Toy())
    assert result.arrays["exam"].tolist() == [[30, 50, 60]]


def test_a_suite_that_was_changed_doesnt_keep_its_name(tiny_suite):
    suite = load_suite()
    suite.observation = {**suite.observation, "size": 8}
    assert suite_sweep(suite, splits=["shake-test"])[0].suite == "visual-v2 (modified)"


@pytest.mark.parametrize(
    ("train_on", "steps", "tasks"), [(None, 100_000, 4), (["real", "Blank"], 400_000, 8)]
)
def test_the_game_is_trained_on_for_its_looks_budget(trained, train_on, steps, tasks):
    suite = load_suite("visual-v2", "clips")
    run = suite_sweep(suite, agents=["_mine:Agent"], train_on=train_on)[-1]
    assert (run.settings["steps"], len(run.train), run.env.id) == (steps, tasks, suite.env_id)
    assert [*dict.fromkeys(named.split for named in run.test)] == [*suite.test_splits]


def test_what_an_agent_declares_counts_and_is_shown(trained, write_module, tiny_suite):
    declared = """
    class Told(Agent):
        append = "state"

    class Choosy(Agent):
        representations = ("noise", "motion")
    """
    write_module("_mine", AGENT + declared)
    agents = ["_mine:Told", "_mine:Choosy", "rollout"]
    runs = suite_sweep(tiny_suite, agents=agents, splits=["shake"], options={"action": 2})
    assert [*dict.fromkeys(run.row for run in runs)][len(MARKS) :] == [
        ("_mine:Told", "scene", "plain", "action=2, with the state"),
        ("_mine:Choosy", "noise", "plain", "action=2"),
        ("_mine:Choosy", "motion", "plain", "action=2"),
        ("rollout", "none", "", ""),
    ]


@pytest.mark.slow
def test_a_row_never_mixes_two_versions_or_counts_a_task_twice(
    bench, trained, read_rows, no_report
):
    def splits_after(*flags):
        bench(*SUITE, "--agents", "_mine:Agent", "--representations", "state", *flags)
        scored = [row["split"] for row in read_rows("out/scores.csv") if row["trained_on"]]
        return scored[1:], sum(bool(row["trained_on"]) for row in read_rows())

    splits_after("--splits=scenery,shake")
    both = ["scenery", "shake", "shake - scenery"]
    assert splits_after("--splits=scenery", "--resume") == (both, 8)
    assert splits_after("--splits=shake") == (["shake"], 4)


def test_a_trial_is_marked_and_drops_no_row_for_good(bench, trained, read_rows, no_report):
    def rows():
        return {(row["suite"], row["agent"]) for row in read_rows("out/scores.csv")}

    bench(*SUITE, "--splits", "shake", "--agents", "_mine:Agent", "--representations", "state")
    full = rows()
    bench(*SUITE, "--quick")
    assert rows() == {("visual-v1 (quick trial)", agent) for agent in MARKS}
    bench(*SUITE, "--splits", "shake")
    assert rows() == full > {("visual-v1", "_mine:Agent")}
    assert len(trained()) == 1


@pytest.mark.parametrize("agents", ["_stopped:make", "rollout,_stopped:make"])
def test_ctrl_c_leaves_the_folder_a_report(bench, tiny_suite, write_module, no_report, agents):
    write_module("_stopped", "def make(env):\n    raise KeyboardInterrupt")
    bench(*SUITE, "--splits", "shake")
    assert bench(*SUITE, "--splits", "shake", "--agents", agents).status == 130
    # The stand-in for the report holds the number of runs.
    assert int(Path("out/report.html").read_text()) == len(MARKS) + 2 * ("rollout" in agents)


@pytest.mark.slow
def test_sweeps_share_a_table_and_a_new_version_replaces_its_row(
    bench, trained, read_rows, no_report
):
    def table():
        columns = "trained_on", "variant", "seed"
        learned = (row for row in read_rows() if row["agent"] not in MARKS)
        return {(*map(row.get, columns), row["run"]) for row in learned}

    mine = [*SUITE, "--agents", "_mine:Agent", "--splits"]
    bench(*mine, "shake,real", "--data", "clips", "--train-on", "Real, shake")
    bench(*mine, "shake", "--steps", 50, "--seeds", 2)
    bench(*mine, "shake", "--steps", 50, "--resume")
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
        ([*SUITE, "--agents", "fitted-q", "--agent-option", "ridg=1"], "ridg is not an option"),
        ([*SUITE, "--agents", "random", "--agent-option", "seed=1"], "gives each agent its seed"),
        (["--suite", "visual-v2", "--steps", 100_001], "at most 100,000 env steps on blank"),
        (["--suite", "math:pi"], "must be a subclass of dragonfly_env.Suite"),
        (["--suite", "visual-v9"], "visual-v2"),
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


PEEKERS = """
    import numpy as np
    from agents import Greedy
    from dragonfly_env import q_values

    seen = {"keys": set(), "tasks": set(), "masks": set()}

    class Watcher:
        def __init__(self, env):
            self.env = env

        def learn(self, steps, progress):
            self.env.reset()
            progress(steps // 2)

        def act(self, observation, info):
            core = self.env.unwrapped
            seen["keys"].update(info)
            seen["tasks"].update((each.key, core.stage) for each in core.scenarios)
            seen["masks"].add((self.env.action_masks() == info["action_mask"]).all())
            return 0

    class Told(Watcher):
        append = "state"

    class Peeker(Told):
        def act(self, observation, info):
            return int(np.argmax(q_values(self.env, info)))

    def disguised(env):
        return Greedy(env)
"""


@pytest.mark.parametrize(("agent", "told"), [("Watcher", False), ("Told", True)])
def test_a_scored_learner_has_only_its_training_env(tiny_suite, write_module, agent, told):
    write_module("peekers", PEEKERS)
    run = suite_sweep(tiny_suite, agents=[f"peekers:{agent}"], splits=["shake"])[-1]
    assert not Benchmark([run]).run().failures
    seen = __import__("peekers").seen
    assert seen["tasks"] == {(task.key, 0) for task in tiny_suite["train"]}
    assert (seen["masks"], run.told_state) == ({True}, told)
    assert "target" in seen["keys"] if told else seen["keys"] == {"stage", "action_mask"}


@pytest.mark.parametrize(("agent", "words"), [("Peeker", "task"), ("disguised", "learns = False")])
def test_a_learner_cant_use_the_test_tasks_answer_key(tiny_suite, write_module, agent, words):
    write_module("peekers", PEEKERS)
    run = suite_sweep(tiny_suite, agents=[f"peekers:{agent}"], splits=["shake"])[-1]
    ((_, failure),) = Benchmark([run]).run().failed
    assert words in failure.message


def test_steps_beyond_the_budget_are_counted_whatever_the_agent_says(tiny_suite, write_module):
    greedy_for_steps = """
        def learn(self, steps, progress):
            for _ in range(10 * steps):
                self.env.reset()
                self.env.step(4)
            progress(steps)
    """
    write_module("_mine", AGENT + greedy_for_steps)
    run = suite_sweep(tiny_suite, agents=["_mine:Agent"], splits=["shake"], steps=7)[-1]
    ((_, record),) = Benchmark([run]).run().finished
    assert {score["steps"] for score in record.scores} == {70}


def test_a_suite_may_show_no_future_frame(bench, trained, write_module, read_rows, no_report):
    source = """
        from dragonfly_env import Suite

        class Now(Suite):
            name, observation = "now-v1", {**Suite.observation, "preview": 0, "past": 2}
        """
    write_module("now", source)
    flags = ["--agents", "_mine:Agent", "--splits", "blank-test", "--out", "out"]
    ended = bench("--suite", "now:Now", *flags)
    assert ended.status == 0, ended
    assert trained() == ["0 100000 4 3 64 64"]
    assert {row["agent"] for row in read_rows()} == {*MARKS, "_mine:Agent"} - {"lookahead"}

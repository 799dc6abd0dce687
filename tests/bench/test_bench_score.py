"""What `score_policy` and `bench` give as a score, and when they mark or refuse one."""

from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import trim_mean

from agents import ExactDP, Greedy, Lookahead, evaluate, play
from agents.bench import Benchmark, Results, score_policy, suite_sweep, tables
from agents.bench.results import counted, standings
from agents.bench.run import Record
from dragonfly_env import InputError, Suite, Task, load_suite
from dragonfly_env.suite import Split
from dragonfly_env.suite.suite import _manifest
from dragonfly_env.wrappers import SceneObservation

AGENT = """
    class Agent:
        def __init__(self, env, seed, spends=1):
            self.action, self.spends = seed, spends

        def learn(self, steps, progress):
            progress(self.spends * steps)

        def act(self, observation):
            return self.action
"""


def stay(scene):
    return 4


def walk(pace):
    """The target waits for two stages, and then goes this many regions to the right in each."""
    targets = [(5 + 10 * pace * max(stage - 2, 0), 5) for stage in range(6)]
    return Task(np.zeros((6, 10, 200), np.uint8), targets, region_size=10)


class Walks(Suite):
    """The optimum loses `walk(5)`: it covers five regions in all, and the target fifteen."""

    name = "walks"
    splits = {  # noqa: RUF012
        "learn": Split("train", "flat", tasks=[walk(1), walk(5)]),
        "exam": Split("test", "flat", tasks=[walk(2)]),
        "hopeless": Split("validation", "flat", tasks=[walk(6)]),
    }


def toward_the_bright_spot(scene):
    row, column = np.unravel_index(scene[1].argmax(), scene[1].shape)
    return 1 + (column > 32) if abs(column - 32) > abs(row - 32) else 3 + (row > 32)


def test_the_score_of_visual_v1_is_what_evaluate_gives(tiny_suite):
    result = score_policy(toward_the_bright_spot, tiny_suite)
    assert list(result.scores) == list(tiny_suite.test_splits)
    for split in ("shake", "real"):
        env = gym.make(tiny_suite.env_id, task=tiny_suite[split], **tiny_suite.observation)
        played = [evaluate(toward_the_bright_spot, env, task_index=index) for index in range(4)]
        episodes = [each for each in result.episodes if each["split"] == split]
        assert [each["regret"] for each in episodes] == [each.regret for each in played]
        expected = trim_mean([each.cost / each.optimal_cost for each in played], 0.25)
        assert result.scores[split].value == pytest.approx(expected)
    assert f"{expected:.{3 if expected < 10 else 1}f} (" in str(result)
    change = result.scores["shake"].value - result.scores["scenery"].value
    assert result.differences["shake - scenery"].value == pytest.approx(change)
    assert result.lost["shake"] is None


def test_the_score_of_visual_v2_counts_the_episodes_that_were_lost(tiny_suite):
    suite = load_suite("visual-v2", "clips")
    env = gym.make("DragonflyTrackGame-v0", task=suite["real-test"])

    def episodes(act):
        for index, scenario in enumerate(env.unwrapped.scenarios):
            scene, info = env.reset(options={"task_index": index})
            cost, is_over = info["cost"], False
            while not is_over:
                scene, _, is_over, _, info = env.step(act(scene, info))
                cost += info["cost"]
            yield scenario.model.solve()[0, scenario.model.start] / cost, info["lost"]

    def by_the_clock(scene):
        return 4 if scene[0, 0, 8] else 1

    policies = [by_the_clock, lambda scene: 0]
    scores, lost = np.moveaxis([[*episodes(lambda s, _, p=p: p(s))] for p in policies], 2, 0)
    result = score_policy(policies, suite, splits=["plain-test", "real-test"])
    np.testing.assert_allclose(result.arrays["real-test"], scores)
    assert result.scores["real-test"].value == pytest.approx(scores.mean())
    assert 0 < result.lost["real-test"] == lost.mean() < 1

    planners = {"greedy": Greedy(env).act, "lookahead": Lookahead(env, depth=5).act}
    for name, act in {**planners, "stay": lambda *seen: 4}.items():
        expected = np.mean([score for score, _ in episodes(act)])
        assert result.baselines[name]["real-test"].value == pytest.approx(expected)
        assert f"{expected:.3f}" in str(result)
    greedy = result.baselines["greedy"]["real-test"].value
    assert result.over_greedy["real-test"].value == pytest.approx(scores.mean() - greedy)


def test_the_default_is_visual_v2_and_the_episodes_are_a_table(tiny_suite):
    result = score_policy(stay, splits=["blank-test"])
    assert (result.suite, result.told_state) == ("visual-v2", False)
    assert result.table["task"].tolist() == [f"blank-test/{place}" for place in range(4)]
    assert float(result.scores["blank-test"]) == result.table["score"].mean()
    assert result.episodes[0]["actions"] == result.table["actions"][0]


def test_only_a_planner_or_an_observation_tells_the_state_and_the_result_says_so(tiny_suite):
    def score(policy, **options):
        return score_policy(policy, splits=["blank-test"], **options)

    with pytest.raises(InputError, match="target"):
        score(SimpleNamespace(act=lambda scene, info: int(info["target"][0] > 0)))
    blind = score(SimpleNamespace(act=lambda scene, info: 0 if "position" in info else 4))
    assert blind.scores == blind.baselines["stay"]
    assert ("policy (told" in str(blind), "greedy (told the state)" in str(blind)) == (False, True)

    planner = score(Greedy(gym.make("DragonflyTrackGame-v0", task=load_suite()["blank-test"])))
    assert planner.scores == blind.baselines["greedy"]
    assert "policy (told the state)" in str(planner)
    for shown in ("state", lambda env: SceneObservation(env, append="state")):
        assert score(stay, representation=shown).told_state


def test_a_wrapper_that_repeats_actions_is_refused(tiny_suite):
    def skipping(env):
        return gym.wrappers.MaxAndSkipObservation(SceneObservation(env), skip=2)

    with pytest.raises(InputError, match="skips frames"):
        score_policy(stay, splits=["blank-test"], representation=skipping)


@pytest.mark.slow
def test_a_model_of_past_frames_isnt_scored_on_future_ones(tiny_suite):
    sb3 = pytest.importorskip("stable_baselines3")
    env = gym.make("DragonflyTrackGame-v0", task=tiny_suite["train"], past=5, preview=0)
    with pytest.raises(InputError, match="past=5"):
        score_policy(sb3.PPO("CnnPolicy", env, n_steps=64), splits=["blank-test"])


def test_scores_on_training_tasks_and_on_your_own_are_marked(tiny_suite):
    on_training = score_policy(stay, splits=["plain-train"])
    own = score_policy(stay, splits={"mine": load_suite()["plain-train"], "walk": [walk(1)]})
    assert own.scores["mine"] == on_training.scores["plain-train"]
    # The optimum follows the target exactly.
    assert (own.scores["walk"].value, own.baselines["exact-dp"]["walk"].value) == (0, 1)
    for result, mark in ((on_training, "training tasks"), (own, "your own tasks")):
        assert {result.suite, *result.table["suite"]} == {f"visual-v2 ({mark})"}
        assert result.suite in str(result)


def test_a_flight_that_the_optimum_loses_has_no_score(write_module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_module("_mine", AGENT)
    for refused in (
        lambda: score_policy(stay, splits={"hopeless": [walk(5)]}),
        lambda: score_policy(stay, Walks(), splits=["hopeless"]),
        lambda: suite_sweep(Walks(), splits=["hopeless"]),
    ):
        with pytest.raises(InputError, match=r"hopeless/0 can't be scored: even the optimal"):
            refused()
    assert score_policy(stay, Walks(), splits=["learn"]).table["task"].tolist() == ["learn/0"]
    results = Benchmark(suite_sweep(Walks(), agents=["_mine:Agent"])[-1:]).run()
    assert results.training["task"].tolist() == ["learn/0"]


@pytest.mark.slow
def test_a_stored_training_score_leaves_out_the_real_flights_that_the_optimum_loses(
    data, monkeypatch
):
    pytest.importorskip("matio")
    manifest, clips = _manifest(), ("V_AIRPLANE_015", "V_DRONE_054")
    monkeypatch.setitem(manifest, "real-train", {n: manifest["real-train"][n] for n in clips})
    suite = load_suite(data=data / "flights")
    env = gym.make("DragonflyTrack-v0", task=suite["real-train"], lose_at=3)
    # Earlier releases stored an episode on each of them.
    stored = play(ExactDP(env), env).to_dict("records")
    run = suite_sweep(suite, agents=["fitted-q"], train_on=["real"], splits=["blank-validation"])[
        -1
    ]
    training = Results([run], {run.key: Record([{"steps": 0}], [], [], {}, stored)}).training
    assert (len(stored) - len(training), training["lost"].any()) == (2, False)


def test_a_suite_may_show_no_future_frame():
    suite = Walks()
    suite.observation = {**suite.observation, "preview": 0, "past": 2}
    shapes = set()
    result = score_policy(lambda scene: shapes.add(scene.shape) or 4, suite)
    assert (shapes, result.scores) == ({(3, 64, 64)}, result.baselines["stay"])
    assert {run.agent for run in suite_sweep(suite)} == {*result.baselines}
    assert "lookahead" not in result.baselines


def test_each_figure_has_its_own_number_of_seeds(
    bench, tiny_suite, write_module, read_rows, no_report
):
    write_module("_mine", AGENT)
    flags = ["--suite", "visual-v2", "--agents", "_mine:Agent", "--resume", "--out", "out"]
    bench(*flags, "--splits", "blank-test", "--seeds", 3)
    ended = bench(*flags, "--splits", "plain-test")
    rows = {row["split"]: row for row in read_rows("out/scores.csv") if row["trained_on"]}
    seeds = [
        rows[name]["seeds"] for name in ("blank-test", "plain-test", "plain-test - blank-test")
    ]
    assert seeds == ["3", "1", "1"]
    first = next(line for line in ended.out.splitlines() if "_mine:Agent" in line)
    assert first.index("3 seeds)") < first.index("1 seed)")
    # The looks share their flights, so an agent that doesn't look has the same score with seed 0.
    assert float(rows["plain-test - blank-test"]["score"]) == 0
    assert rows["plain-test"]["score"] != rows["blank-test"]["score"]


@pytest.mark.parametrize("spends", [1, 10])
def test_an_agent_that_took_more_than_its_budget_is_marked_everywhere(
    bench, tiny_suite, write_module, read_rows, no_plots, spends
):
    write_module("_mine", AGENT)
    flags = ["--suite", "visual-v2", "--splits", "blank-test", "--out", "out"]
    ended = bench(*flags, "--agents", "_mine:Agent", "--agent-option", f"spends={spends}")
    for name in ("results", "scores", "summary"):
        rows = {row["agent"]: row for row in read_rows(f"out/{name}.csv")}
        assert rows["_mine:Agent"]["over_budget"] == str(spends > 1)
        told = [agent for agent in rows if rows[agent]["told_state"] == "True"]
        assert told == ["exact-dp", "lookahead", "aim-ahead", "greedy", "constant-velocity"]
    for text in (ended.out, Path("out/report.html").read_text(encoding="utf-8")):
        assert ("(over budget)" in text) == (spends > 1)
        assert ("took 1,000,000 env steps, and the budget is 100,000" in text) == (spends > 1)


def test_a_narrow_terminal_gets_every_figure_whole(tiny_suite):
    suite = load_suite()
    results = Benchmark(suite_sweep(suite, seeds=2)).run()
    table = tables.scores(standings(counted(results, suite), suite), suite)
    text = tables.render(table, 60)
    assert max(map(len, text.splitlines())) <= 60
    figures = [word.strip("()") for cell in table.to_numpy().ravel() for word in cell.split()]
    assert all(text.split().count(figure) >= figures.count(figure) for figure in figures)

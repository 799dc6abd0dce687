from itertools import product

import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import bootstrap, trim_mean

from agents import Greedy, Lookahead, evaluate
from agents.bench import score_policy
from agents.bench.statistics import interquartile_mean
from agents.bootstrap import bootstrap as estimate
from dragonfly_env import load_suite


def iqm(values, axis=None):
    return trim_mean(values, 0.25, axis=axis)


def test_one_seeds_score_and_paired_difference_are_scipys():
    rng = np.random.default_rng(1)
    plain = 1 + rng.exponential(0.5, 61)
    shaken = plain + rng.exponential(0.1, 61)
    options = {"method": "percentile", "paired": True, "random_state": 0}

    found = estimate(plain, interquartile_mean)
    assert found.value == pytest.approx(iqm(plain))
    expected = bootstrap([plain], iqm, **options).confidence_interval
    assert found.interval == pytest.approx(expected, abs=0.015)

    found = estimate(shaken, interquartile_mean, minus=plain)
    assert found.value == pytest.approx(iqm(shaken) - iqm(plain))
    paired = bootstrap([shaken, plain], lambda a, b, axis: iqm(a, axis) - iqm(b, axis), **options)
    assert found.interval == pytest.approx(paired.confidence_interval, abs=0.004)


def test_the_interval_is_that_of_all_draws_of_seeds_and_whole_clips():
    clips = {"a": [0, 1, 2], "b": [3], "c": [4, 5], "d": [6]}
    ratios = np.random.default_rng(2).random((3, 7)) + np.add.outer(range(3), [3, 3, 3, 1, 2, 2, 5])
    seeds = np.array(list(product(range(3), repeat=3)))
    draws = (np.concatenate(drawn) for drawn in product(clips.values(), repeat=4))
    every = np.concatenate([iqm(ratios[:, tasks][seeds].reshape(27, -1), 1) for tasks in draws])
    found = estimate(ratios, interquartile_mean, clusters="aaabccd")
    assert found.value == pytest.approx(iqm(ratios))
    ranks = [np.mean(every <= end) for end in found.interval]
    assert ranks == pytest.approx([0.025, 0.975], abs=0.01)


def test_a_task_whose_optimum_is_free_doesnt_spoil_the_interval():
    found = estimate([np.inf, *np.linspace(1, 2, 39)], interquartile_mean)
    assert 1 < found.interval[0] < found.value < found.interval[1] < 2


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
        expected = iqm([each.cost / each.optimal_cost for each in played])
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

from itertools import product

import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import bootstrap, trim_mean

from agents import Greedy, evaluate
from agents._bootstrap import bootstrap as estimate
from agents.bench import score_policy
from agents.bench.statistics import interquartile_mean
from dragonfly_env import InputError
from dragonfly_env.wrappers import SceneObservation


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


class Acts:
    def act(self, observation, info):
        assert "stage" in info
        return toward_the_bright_spot(observation)


class ActsWithoutInfo:
    def act(self, observation, explore=False):
        assert explore is False
        return np.array([toward_the_bright_spot(observation)])


def test_every_kind_of_policy_gets_the_score_that_evaluate_gives(tiny_suite):
    result = score_policy(toward_the_bright_spot, tiny_suite)
    assert list(result.scores) == list(tiny_suite.test_splits)
    for split in ("shake", "real"):
        env = gym.make(tiny_suite.env_id, task=tiny_suite[split], **tiny_suite.observation)
        played = [evaluate(Acts(), env, task_index=index) for index in range(4)]
        episodes = [each for each in result.episodes if each["split"] == split]
        assert [each["regret"] for each in episodes] == [each.regret for each in played]
        expected = iqm([each.cost / each.optimal_cost for each in played])
        assert result.scores[split].value == pytest.approx(expected)
    assert f"{expected:.{3 if expected < 10 else 1}f} (" in str(result)
    change = result.scores["shake"].value - result.scores["scenery"].value
    assert result.differences["shake - scenery"].value == pytest.approx(change)

    both = score_policy([Acts(), ActsWithoutInfo()], tiny_suite, splits=["real"]).episodes
    assert [each["positions"] for each in both] == [each["positions"] for each in episodes] * 2
    assert [each["policy"] for each in both] == [0] * 4 + [1] * 4


def test_a_recurrent_model_starts_each_episode_afresh(tiny_suite):
    calls = []

    class Model:
        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            calls.append((state, bool(episode_start[0]), deterministic, observation.shape))
            return np.array(0), (state or 0) + 1

        def start_episode(self):
            calls.append("reset")

    score_policy(Model(), splits="validation", representation=lambda e: SceneObservation(e, size=8))
    later = [(step, False, True, (6, 8, 8)) for step in range(1, 6)]
    assert calls == ["reset", (None, True, True, (6, 8, 8)), *later] * 4


@pytest.mark.parametrize(
    ("policy", "options", "words"),
    [
        ("model.zip", {}, "must be a function"),
        (Greedy, {}, "must be a function"),
        ([], {}, "empty"),
        (lambda scene: np.zeros(5), {}, "action must be"),
        (Acts(), {"representation": "pca"}, "must not be fitted to test"),
        (Acts(), {"splits": ["real"]}, "needs the real clips"),
        (Acts(), {"suite": "visual-v1"}, "load_suite"),
    ],
)
def test_what_cant_be_scored_is_refused(tiny_suite, policy, options, words):
    with pytest.raises(InputError, match=words):
        score_policy(policy, **options)

"""`summarize`, against SciPy's bootstrap and against the list of all possible resamples."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from agents.bootstrap import Estimate, summarize
from dragonfly_env.suite import interquartile_mean


def iqm(values, axis=None):
    return stats.trim_mean(values, 0.25, axis=axis)


def estimate(columns, **options):
    found = summarize(pd.DataFrame(columns), "score", statistic=interquartile_mean, **options)
    return Estimate.of(found.iloc[0])


def with_fixed_tasks(strata):
    """Each stratum has a list of scores for each of its runs."""
    rows = [
        {"run": f"{stratum} {seed}", "task_key": 100 * stratum + task, "score": score}
        for stratum, runs in enumerate(strata)
        for seed, scores in enumerate(runs)
        for task, score in enumerate(scores)
    ]
    return estimate(rows, resample_tasks=False)


@pytest.mark.parametrize("count", range(1, 14))
def test_the_interquartile_mean_is_scipys_trimmed_mean(count):
    values = np.random.default_rng(count).exponential(size=count)
    assert interquartile_mean(values) == pytest.approx(iqm(values))


def test_each_group_has_a_row_with_its_own_seeds():
    episodes = {"agent": [*"bbba"], "seed": [5, 6, 7, 5], "task": "t", "score": [1, 2, 6, 4]}
    found = summarize(pd.DataFrame(episodes), "score", by=["agent"])
    assert found[["agent", "value", "seeds"]].to_numpy().tolist() == [["b", 3, 3], ["a", 4, 1]]
    assert [Estimate.of(row).interval for row in found.itertuples()] == [(1, 6), None]


def test_an_estimate_serves_as_a_number():
    found = Estimate(0.12345, (0.1, 0.2))
    assert (float(found), f"{found:.3f}", f"{found}") == (0.12345, "0.123", repr(found))


def test_one_seeds_score_and_paired_difference_are_scipys():
    rng = np.random.default_rng(1)
    plain = 1 + rng.exponential(0.5, 61)
    shaken = plain + rng.exponential(0.1, 61)
    options = {"method": "percentile", "paired": True, "random_state": 0}

    found = estimate({"score": plain})
    assert found.value == pytest.approx(iqm(plain))
    expected = stats.bootstrap([plain], iqm, **options).confidence_interval
    assert found.interval == pytest.approx(expected, abs=0.015)

    found = estimate({"score": shaken, "plain": plain}, minus="plain")
    assert found.value == pytest.approx(iqm(shaken) - iqm(plain))
    paired = stats.bootstrap(
        [shaken, plain], lambda a, b, axis: iqm(a, axis) - iqm(b, axis), **options
    )
    assert found.interval == pytest.approx(paired.confidence_interval, abs=0.004)


def test_the_interval_is_that_of_all_draws_of_seeds_and_whole_clips():
    clips = {"a": [0, 1, 2], "b": [3], "c": [4, 5], "d": [6]}
    ratios = np.random.default_rng(2).random((3, 7)) + np.add.outer(range(3), [3, 3, 3, 1, 2, 2, 5])
    seeds = np.array(list(product(range(3), repeat=3)))
    draws = (np.concatenate(drawn) for drawn in product(clips.values(), repeat=4))
    every = np.concatenate([iqm(ratios[:, tasks][seeds].reshape(27, -1), 1) for tasks in draws])
    places = {"seed": np.repeat(range(3), 7), "cluster": [*"aaabccd"] * 3}
    found = estimate({"score": ratios.ravel(), **places})
    assert found.value == pytest.approx(iqm(ratios))
    ranks = [np.mean(every <= end) for end in found.interval]
    assert ranks == pytest.approx([0.025, 0.975], abs=0.01)


def test_a_task_whose_optimum_is_free_doesnt_spoil_the_interval():
    found = estimate({"score": [np.inf, *np.linspace(1, 2, 39)]})
    assert 1 < found.interval[0] < found.value < found.interval[1] < 2
    assert with_fixed_tasks([[[1], [np.inf]]]).interval == (1, np.inf)


def test_with_fixed_tasks_the_interval_is_scipys_bootstrap_of_separate_samples():
    scores = np.random.default_rng(0).normal([[0], [1], [2], [3]], size=(4, 10))
    expected = stats.bootstrap(
        scores,
        lambda *tasks, axis: iqm(np.concatenate(tasks, axis), axis),
        method="percentile",
        random_state=1,
    ).confidence_interval
    assert with_fixed_tasks(scores[..., np.newaxis]).interval == pytest.approx(expected, abs=0.04)
    assert with_fixed_tasks([[[1]] * 3, [[101]] * 3]) == Estimate(51, (51, 51))


def test_the_scores_of_one_training_are_drawn_together():
    seeds = np.array([[0.0] * 8, [1.0] * 8, [5.0] * 8])
    every_draw = [iqm(np.hstack(rows)) for rows in product(seeds, repeat=3)]
    assert with_fixed_tasks([seeds]).interval == (min(every_draw), max(every_draw))


@pytest.mark.parametrize("strata", [[[[1]], [[2]], [[3]]], [[[1], [2]], [[3]]], [[[1, 2, 3]]]])
def test_a_fixed_task_with_one_seed_gets_no_interval(strata):
    assert with_fixed_tasks(strata) == Estimate(2, None)

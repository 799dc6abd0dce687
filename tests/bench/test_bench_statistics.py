import itertools

import numpy as np
import pytest
from scipy import stats

from agents.bench.statistics import estimate, interquartile_mean


@pytest.mark.parametrize("count", range(1, 14))
def test_the_interquartile_mean_is_scipys_trimmed_mean(count):
    values = np.random.default_rng(count).exponential(size=count)
    assert interquartile_mean(values) == pytest.approx(stats.trim_mean(values, 0.25))


def test_the_interval_is_scipys_bootstrap_of_separate_samples():
    scores = np.random.default_rng(0).normal([[0], [1], [2], [3]], size=(4, 10))
    expected = stats.bootstrap(
        scores,
        lambda *tasks, axis: stats.trim_mean(np.concatenate(tasks, axis), 0.25, axis),
        method="percentile",
        random_state=1,
    ).confidence_interval
    assert estimate(scores[..., np.newaxis]).interval == pytest.approx(expected, abs=0.04)


def test_differences_between_tasks_do_not_widen_the_interval():
    found = estimate([[[1]] * 3, [[101]] * 3])
    assert (found.value, found.interval) == (51, (51, 51))


def test_the_scores_of_one_training_are_drawn_together():
    seeds = np.array([[0.0] * 8, [1.0] * 8, [5.0] * 8])
    every_draw = [
        interquartile_mean(np.hstack(rows)) for rows in itertools.product(seeds, repeat=3)
    ]
    assert estimate([seeds]).interval == (min(every_draw), max(every_draw))


@pytest.mark.parametrize("strata", [[[[1]], [[2]], [[3]]], [[[1], [2]], [[3]]], [[[1, 2, 3]]]])
def test_a_task_with_one_seed_gets_no_interval(strata):
    found = estimate(strata)
    assert (found.value, found.interval) == (2, None)


def test_an_infinite_ratio_gives_no_nan():
    assert estimate([[[1], [np.inf]]]).interval == (1, np.inf)

"""The quick mode on the built-in footage, against what must hold whatever the findings are.

Noise is the control, since its results can be derived. No test says which representation wins.
"""

import csv

import cv2
import numpy as np
import pytest

from benchmarks.paper.__main__ import run
from benchmarks.paper.experiments import (
    EXPERIMENTS,
    capacity,
    correlation,
    damage,
    entropy,
    forgetting,
    generalization,
    overcompleteness,
    partitions,
    speed,
    tracking,
)
from benchmarks.paper.short_tasks import builtin_tasks, optimal_ratio
from benchmarks.paper.study import PROJECT, QUICK, Study

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    study, out = Study(builtin_tasks(QUICK.tasks), QUICK), tmp_path_factory.mktemp("paper")
    return study, out, run(study, list(EXPERIMENTS), out)


@pytest.fixture
def table(quick):
    def medians(experiment, quantity, recipe):
        results = quick[2][experiment.__name__.rpartition(".")[2]]
        names = {n.representation for n in results.numbers if n.quantity == quantity}
        return {name: results.median(quantity, recipe, name) for name in names}

    return medians


def test_every_figure_and_every_number_is_written(quick):
    _, out, measured = quick
    figures = [next(out.glob(f"figure-{number:02}.*")) for number in range(1, 13)]
    for path in [*figures, out / "damage.png", out / "generalization.png"]:
        assert cv2.imread(str(path)).std() > 10
    summary = (out / "summary.md").read_text(encoding="utf-8")
    for name, results in measured.items():
        assert results.table() in summary
        with (out / f"{name}.csv").open(encoding="utf-8") as file:
            values = [float(row["value"]) for row in csv.DictReader(file)]
        assert values == [number.value for number in results.numbers]


def test_a_memory_of_noise_reaches_the_optimum(quick, table):
    assert max(map(optimal_ratio, quick[0].tasks)) < 1
    for recipe in ("paper", "project"):
        costs, shares = (table(tracking, q, recipe) for q in (tracking.COST, tracking.OPTIMAL))
        assert [costs[name] == 1 for name in costs] == [shares[name] == 1 for name in costs]
    assert shares["noise"] == 1


def test_correlations_are_numpys_and_those_of_noise_are_chance(quick, table):
    study, measured = quick[0], table(correlation, correlation.CORRELATION, "project")
    arm = study.arm(PROJECT, "pixels")
    pairs = [pair for _, pair in correlation.neighbors(study, arm)]
    expected = np.mean([abs(np.corrcoef(pair.T)[0, 1]) for pair in pairs])
    assert measured["pixels"] == pytest.approx(expected, abs=1e-4)
    # The correlation of n independent pairs is about normal, with variance 1/n.
    assert measured["noise"] == pytest.approx(np.sqrt(2 / np.pi / len(pairs[0])), rel=0.2)


def test_a_value_takes_at_least_one_weight_and_noise_hardly_more(table):
    needed = table(capacity, capacity.WEIGHTS_FOR_STAGE, "paper")
    assert 30 <= min(needed.values()) <= needed["noise"] <= 35
    assert table(capacity, capacity.LIMIT, "paper")["noise"] == 110**2 // needed["noise"]


def test_nearly_orthogonal_noise_converges_at_once(table):
    condition = table(speed, speed.CONDITION, "project")
    # By Marchenko and Pastur, 41 rows of 12,100 features give about 1.26.
    assert 1 <= min(condition.values()) <= condition["noise"] < 1.5
    assert 0 < table(speed, speed.TIME_CONSTANT["normalized"], "project")["noise"] < 5


def test_a_linear_code_stores_no_more_values_than_it_has_pixels(table):
    assert table(overcompleteness, overcompleteness.RANK, "paper")["code"] <= 100
    stored = table(overcompleteness, overcompleteness.stored_at(2.25), "project")
    assert max(stored["pixels"], stored["centered"]) <= 100
    assert stored["code"] <= stored["noise"] == 225


def test_the_task_learned_last_is_not_forgotten_and_none_beats_the_optimum(quick, table):
    assert table(forgetting, forgetting.LAST, "project")["noise"] == 1
    least = min(map(optimal_ratio, quick[0].tasks))
    assert min(table(forgetting, forgetting.EARLIER, "project").values()) >= least


def test_a_partition_stores_a_stage_only_with_a_weight_for_each_state(quick, table):
    study, most = quick[0], table(partitions, partitions.STORED, "project")
    states = max(len(s.model.reachable(s.model.horizon - 1)) for s in study.scenarios)
    for name, count in most.items():
        # The baseline adds one weight.
        assert count * (states - 1) <= study.arm(PROJECT, name).n_features
    assert most["noise"] == max(count for count in QUICK.partitions if count * states <= 110**2)


def test_uniform_noise_has_all_eight_bits(table):
    bits = table(entropy, entropy.BITS, "project")
    assert bits["noise"] == pytest.approx(8, abs=0.01)
    assert 0 < min(bits.values()) <= max(bits.values()) <= 8


def test_zeroing_a_tenth_of_the_weights_on_noise_takes_a_tenth_off_each_value(table):
    assert table(damage, damage.ERROR_AT_SHARE, "paper")["noise"] == pytest.approx(0.1, abs=0.02)


def test_held_out_states_do_not_leak_into_a_fit_on_noise(table):
    assert table(generalization, generalization.ERROR_AT_SHARE, "project")["noise"] > 0.1

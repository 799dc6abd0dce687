"""The quick mode on the built-in scenes: the directions that docs/paper.md reports."""

import csv

import cv2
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
from benchmarks.paper.study import QUICK, Study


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


def test_greedy_falls_behind_and_neuro_dp_does_not(quick, table):
    assert max(map(optimal_ratio, quick[0].tasks)) < 0.8
    assert set(table(tracking, tracking.OPTIMAL, "project").values()) == {1}
    assert table(tracking, tracking.OPTIMAL, "paper")["overcomplete"] == 1


def test_the_l1_code_decorrelates_more_than_centering_or_least_squares(table):
    ours = table(correlation, correlation.CORRELATION, "project")
    assert ours["pixels"] > 0.8 > ours["centered"] > ours["complete"] > ours["noise"]
    assert table(correlation, correlation.CORRELATION, "paper")["complete"] > 2 * ours["complete"]


def test_neighboring_pixels_need_several_weights_a_value_and_noise_needs_one(table):
    needed = table(capacity, capacity.WEIGHTS_FOR_STAGE, "paper")
    assert needed["pixels"] > 3 * 30
    assert 30 <= needed["noise"] <= 35


def test_centering_gives_the_codes_speed(table):
    delta = table(speed, speed.TIME_CONSTANT["normalized"], "project")
    assert delta["pixels"] > 30 * max(delta["complete"], delta["overcomplete"], delta["centered"])
    condition = table(speed, speed.CONDITION, "project")
    assert condition["pixels"] > 5 * max(condition["complete"], condition["centered"])


def test_only_a_nonlinear_code_stores_more_values_than_it_has_pixels(table):
    assert table(overcompleteness, overcompleteness.RANK, "paper")["code"] == 100
    stored = table(overcompleteness, overcompleteness.stored_at(2.25), "project")
    assert stored["pixels"] <= 100 < 150 < stored["code"] <= stored["noise"] == 225


def test_pixels_forget_more_than_whitened_pixels_and_the_l1_code(table):
    ratio = table(forgetting, forgetting.EARLIER, "project")
    assert ratio["pixels"] > max(1, ratio["whitened"], ratio["complete"], ratio["overcomplete"])
    assert set(table(forgetting, forgetting.LAST, "project").values()) == {1}


def test_an_overcomplete_l1_code_fills_more_partitions_than_any_complete_one(table):
    most = table(partitions, partitions.STORED, "project")
    assert most["overcomplete"] == 512
    assert most["complete"] == most["centered"] == most["noise"] == 256
    assert table(partitions, partitions.OPTIMAL, "project")["overcomplete"] >= 256


def test_the_l1_code_has_less_entropy_than_pixels_and_least_squares_has_more(table):
    assert table(entropy, entropy.BITS, "project")["noise"] == pytest.approx(8, abs=0.01)
    ours, papers = (table(entropy, entropy.RATE_AT[30], name) for name in ("project", "paper"))
    assert ours["overcomplete"] < ours["pixels"] < papers["complete"]


def test_pixels_tolerate_damage_better_than_the_least_squares_code(table):
    error = table(damage, damage.ERROR_AT_SHARE, "paper")
    assert error["pixels"] < error["complete"]
    # Zeroing a tenth of the weights takes a tenth off each value.
    assert error["noise"] == pytest.approx(0.1, abs=0.02)


def test_no_representation_generalizes_much_better_than_noise(table):
    error = table(generalization, generalization.ERROR_AT_SHARE, "project")
    assert min(error.values()) > 0.7 * error["noise"] > 0.1

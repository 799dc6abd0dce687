"""The measures against independent answers, the rule for short tasks, and the command."""

import re
from itertools import product

import numpy as np
import pytest

from benchmarks.paper.__main__ import main
from benchmarks.paper.experiments import capacity, entropy, speed
from benchmarks.paper.results import Number, Results
from benchmarks.paper.short_tasks import excerpts, footage_tasks
from benchmarks.paper.study import PAPER
from dragonfly_env import Task


@pytest.fixture
def darting():
    """A target that hovers, but for one diagonal dart from frame 20."""
    frames = np.random.default_rng(0).integers(256, size=(40, 200, 200), dtype=np.uint8)
    along = 60 + 9 * np.clip(np.arange(40) - 20.6, 0, 6) + np.arange(40) % 2
    return Task(frames, np.column_stack([along, 0.8 * along]), region_size=10)


def test_an_excerpt_has_its_tasks_frames_and_ends_nearest_to_30_states(darting):
    found = excerpts(darting)
    # In the open, the stages have 1, 5, 13, 25 and 41 states.
    assert [len(task.targets) for task in found] == [4] * 37
    np.testing.assert_array_equal(found[7].frames, darting.frames[7:11])
    np.testing.assert_array_equal(found[7].targets, darting.targets[7:11])
    np.testing.assert_array_equal(next(found[7].footage.stream(start=2)), darting.frames[9])


def brute_force_ratio(targets):
    moves = 10 * np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])
    paths = targets[0] + np.cumsum(list(product(moves, repeat=len(targets) - 1)), axis=1)
    place, greedy = targets[0], 0
    for target in targets[1:]:
        costs = ((place + moves - target) ** 2).sum(axis=1)
        place, greedy = place + moves[costs.argmin()], greedy + costs.min()
    return ((paths - targets[1:]) ** 2).sum(axis=(1, 2)).min() / greedy


def test_each_run_gives_the_excerpt_in_which_greedy_falls_furthest_behind(darting):
    ratios = [brute_force_ratio(darting.targets[first : first + 4]) for first in range(37)]
    expected = [min(run, key=ratios.__getitem__) for run in np.array_split(range(37), 5)]
    assert [task.frame_numbers[0] for task in footage_tasks(darting, 5)] == expected
    assert ratios[expected[2]] < 1 == ratios[16]


def test_weights_needed_is_the_first_count_that_is_enough():
    features = np.random.default_rng(0).normal(scale=0.02, size=(8, 300))
    least = [np.linalg.svd(features[:, :p], compute_uv=False)[-1] for p in range(8, 301)]
    assert capacity.weights_needed(features) == 8 + np.argmax(np.array(least) >= 0.1) > 16
    assert capacity.weights_needed(np.eye(8)) == 8
    assert capacity.weights_needed(np.ones((8, 300))) == np.inf


def test_the_time_constant_ignores_what_follows_convergence():
    errors = speed.padded(np.exp(-np.arange(1, 700) / 36))
    assert speed.time_constant(errors) == pytest.approx(36)
    assert speed.time_constant(speed.padded(np.empty(0))) == np.inf


def test_the_rate_of_uniform_pixels_is_that_of_a_uniform_quantizer():
    tiles = np.random.default_rng(0).random((500, 100), np.float32)
    pixels = entropy.codes_of(PAPER, 0)["pixels"]
    rates = entropy.rates(pixels, tiles, entropy.coefficients(pixels, tiles))
    # A bin of width w leaves a mean squared error of w²/12.
    width = np.sqrt(12) * 255 / 10 ** (40 / 20)
    assert rates[entropy.DECIBELS.index(40)] == pytest.approx(np.log2(255 / width), abs=0.1)


def test_the_table_gives_the_median_and_the_range():
    values = {"pixels": [1200, np.inf, 40], "noise": [30, 30, 30]}
    results = Results(
        Number("weights", "paper", name, seed, None, value)
        for name, own in values.items()
        for seed, value in enumerate(own)
    )
    assert results.table().endswith("| weights | paper | 1,200 (40 to ∞) | 30 |")


@pytest.fixture
def footage(darting, tmp_path):
    np.save(tmp_path / "clip.npy", darting.frames)
    np.savetxt(tmp_path / "track.csv", darting.targets, "%d", ",", header="x,y", comments="")
    return ["--video", str(tmp_path / "clip.npy"), "--track", str(tmp_path / "track.csv")]


def test_the_command_runs_on_the_users_footage(footage, tmp_path):
    options = ["--region-size", "20", "--frame-stride", "2", "--quick", "--only", "Capacity"]
    with pytest.raises(SystemExit, match="0"):
        main([*footage, *options, "--out", str(tmp_path / "out")])
    written = {path.name for path in (tmp_path / "out").iterdir()}
    assert written == {"capacity.csv", "figure-06.png", "summary.md"}
    summary = (tmp_path / "out" / "summary.md").read_text(encoding="utf-8")
    assert "regions of 20" in summary
    first, second = map(int, re.search(r"\| 0 \| (\d+), (\d+)", summary).groups())
    assert second - first == 2


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (0, ["--only", "figure"], "--only must be one of 'tracking'"),
        (0, ["--region-size", "40"], "needs both --video and --track"),
        (2, [], "needs both --video and --track"),
        (4, ["--frame-stride", "10"], "a smaller --frame-stride"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(
    footage, tmp_path, capsys, files, options, message
):
    with pytest.raises(SystemExit, match="2"):
        main([*footage[:files], *options, "--out", str(tmp_path / "out")])
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()

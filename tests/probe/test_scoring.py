import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import Ridge

from agents.bench import Representation
from agents.bootstrap import Estimate
from agents.probe import score, split_by_clip
from agents.probe.readout import RIDGES, fit_readout
from agents.probe.scoring import show_estimate
from dragonfly_env import InputError, Task
from dragonfly_env.codes import ImageEncoder


def dot_task(seed, clip=None):
    """A bright dot that roams over still noise of its own."""
    rng = np.random.default_rng(seed)
    targets = (40 + rng.normal(0, 6, (12, 2)).cumsum(axis=0)).clip(5, 75).astype(int)
    frames = np.tile(rng.integers(0, 99, (80, 80), np.uint8), (12, 1, 1))
    for frame, (x, y) in zip(frames, targets, strict=True):
        frame[y - 2 : y + 2, x - 2 : x + 2] = 255
    task = Task(frames, targets, region_size=10)
    task.footage.clip_name = clip
    return task


@pytest.mark.slow
def test_both_scores_tell_an_encoder_that_sees_the_target_from_noise():
    train, test = list(map(dot_task, range(10))), list(map(dot_task, range(10, 18)))
    seeing = score(Representation.on_scene(ImageEncoder(np.abs), size=16), train, test)
    noise = score("noise", train[:3], test)
    assert seeing.cost.value < 2
    assert seeing.cost.interval[1] < noise.cost.interval[0]
    assert seeing.cost.value == pytest.approx(stats.trim_mean(seeing.ratios, 0.25))
    assert seeing.offset_error.interval[1] < 0.6
    # A point of a disk of radius 2 lies 4/3 from its center, on average.
    assert noise.offset_error.value == pytest.approx(4 / 3, abs=0.15)
    np.testing.assert_array_equal(seeing.offsets, noise.offsets)
    scenario, stage, state = seeing.places[-1]
    np.testing.assert_allclose(
        scenario.centers[state] + 10 * seeing.offsets[-1], test[-1].targets[stage]
    )


def test_the_readout_is_scikit_learns_ridge_with_the_best_held_out_penalty():
    rng = np.random.default_rng(0)
    features = rng.normal(3, 1, (90, 30)).astype(np.float32)
    offsets = features[:, :2] + rng.normal(0, 0.7, (90, 2))

    def fitted(ridge, count):
        unit = count * features[:count].var(axis=0).mean()
        return Ridge(ridge * unit).fit(features[:count], offsets[:count]).predict(features)

    best = min(RIDGES, key=lambda r: np.linalg.norm(fitted(r, 60) - offsets, axis=1)[60:].sum())
    batches = np.split(np.arange(90), 3)
    readout = fit_readout(
        lambda rows: (features[rows], offsets[rows]), 30, batches[:2], batches[2:]
    )
    np.testing.assert_allclose(readout(features), fitted(best, 90), atol=1e-3)


def test_an_estimate_is_shown_with_its_interval():
    assert show_estimate(Estimate(1, None)) == "1.00"
    assert show_estimate(Estimate(12.3, (1.234, np.inf))) == "12 [1.23, ∞]"


def test_no_clip_or_task_is_both_fitted_and_scored():
    tasks = [dot_task(seed, f"clip{seed // 2}") for seed in range(12)]
    train, test = split_by_clip(tasks)
    assert (len(train), len(test), set(train + test)) == (8, 4, set(tasks))
    assert len({task.clip for task in train[:4] + test[:2]}) == 6
    with pytest.raises(InputError, match="share the clip clip0"):
        score("noise", tasks[:1], tasks[1:])
    with pytest.raises(InputError, match="share a task"):
        score("noise", [dot_task(0)], [dot_task(0)])
    with pytest.raises(InputError, match="two clips"):
        split_by_clip(tasks[:2])

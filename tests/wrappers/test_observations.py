import gymnasium as gym
import numpy as np
import pytest

from dragonfly_env import InputError, frame_cache
from dragonfly_env.codes import GaborCode, whiten
from dragonfly_env.features import observer_of
from dragonfly_env.wrappers import (
    CenteredObservation,
    FeatureObservation,
    NoiseObservation,
    PixelObservation,
    SparseCodeObservation,
    WhitenedObservation,
)


def second_stage(env):
    env.reset(seed=0)
    observation, *_, info = env.step(0)
    return observation, *info["position"]


def first_rows(regions):
    return regions[:, 0].reshape(len(regions), -1)


@pytest.mark.parametrize("size", [10, 13])
@pytest.mark.parametrize("view", [1, 3, 5])
def test_pixels_are_the_region_and_black_beyond_the_frame(make_task, size, view):
    task = make_task(region_size=size, color=True)
    env = gym.make("DragonflyTrack-v0", task=task)
    for color in (False, True):
        observation, x, y = second_stage(PixelObservation(env, view=view, color=color))
        frame = np.atleast_3d(task.footage.load(color=color)[1])
        padded = np.pad(frame, ((100, 100), (100, 100), (0, 0)))
        top, left = (100 + v - size // 2 - view // 2 * size for v in (y, x))
        assert np.array_equal(
            observation, padded[top : top + view * size, left : left + view * size]
        )
        flat = second_stage(PixelObservation(env, view=view, color=color, flatten=True))[0]
        np.testing.assert_allclose(flat, observation.ravel() / 255, rtol=1e-6)


def test_codes_are_of_the_regions_centered_tiles(make_task):
    task = make_task(region_size=20)
    env = gym.make("DragonflyTrack-v0", task=task)
    centered, x, y = second_stage(CenteredObservation(env))
    region = task.frames[1, y - 10 : y + 10, x - 10 : x + 10] / 255
    tiles = np.array([region[r : r + 10, c : c + 10].ravel() for r in (0, 10) for c in (0, 10)])
    tiles -= tiles.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(centered, tiles.ravel(), atol=1e-6)
    coded = second_stage(SparseCodeObservation(env, overcompleteness=2.25))[0]
    np.testing.assert_allclose(
        coded, GaborCode(2.25).encode(centered.reshape(4, 100)).ravel(), atol=1e-3
    )


def test_whitening_filters_the_frame_before_the_region_is_cut(make_env):
    env = make_env()
    observation, x, y = second_stage(WhitenedObservation(env))
    frame = whiten(env.unwrapped.task.frames[1] / np.float32(255))
    np.testing.assert_allclose(observation, frame[y - 5 : y + 5, x - 5 : x + 5].ravel(), atol=1e-6)


def test_append_adds_the_stage_or_the_state(make_env):
    state = second_stage(make_env())[0]
    with_stage = second_stage(PixelObservation(make_env(), append="stage"))[0]
    assert with_stage["stage"].tolist() == [state[0]]
    assert np.array_equal(
        second_stage(PixelObservation(make_env(), append="state"))[0]["state"], state
    )


def test_features_are_encoded_on_demand_in_batches_and_once(make_env):
    batches = []
    env = FeatureObservation(
        make_env(),
        lambda regions: batches.append(len(regions)) or first_rows(regions),
        batch_size=4,
    )
    batches.clear()
    env.reset()
    scenario = env.unwrapped.scenario
    for _ in range(2):
        features = env.source.batch(scenario, 2, np.arange(10))
    assert batches == [1, 4, 4, 2]
    assert env.unwrapped.stage == 0
    assert np.array_equal(features[3], env.source.one(scenario, 2, 3))
    env.reset()[0][:] = 7
    assert env.reset()[0].max() <= 1


def test_the_cache_keeps_to_its_bound_and_changes_no_result(make_env):
    roomy = CenteredObservation(make_env())
    for cache_bytes in (0, 3000):
        tight = CenteredObservation(make_env(), cache_bytes=cache_bytes)
        ours, theirs = (e.source.batch(e.unwrapped.scenario, 1, range(12)) for e in (tight, roomy))
        assert np.array_equal(ours, theirs)
        assert tight.source.cache.nbytes <= cache_bytes < roomy.source.cache.nbytes


def test_making_a_wrapper_draws_no_frame():
    frame_cache.clear()
    gym.make("DragonflyTrackOvercomplete-v0", task=range(70))
    assert len(frame_cache) == 0


def test_noise_is_fixed_for_a_state_and_unrelated_between_states(make_env):
    env = NoiseObservation(make_env(), size=2000)
    scenario = env.unwrapped.scenario
    rows = np.vstack([env.source.batch(scenario, stage, [0, 1]) for stage in (1, 2)])
    assert np.abs(np.corrcoef(rows) - np.eye(4)).max() < 0.1
    assert np.array_equal(
        rows[1], NoiseObservation(make_env(), size=2000).source.one(scenario, 1, 1)
    )


def test_fingerprints_differ_exactly_when_features_do(make_env):
    def fingerprints():
        env = make_env()
        wrapped = [
            env,
            PixelObservation(env),
            PixelObservation(env, view=3),
            CenteredObservation(env),
            WhitenedObservation(env),
            NoiseObservation(env),
            NoiseObservation(env, seed=1),
            SparseCodeObservation(env),
            SparseCodeObservation(env, code=GaborCode(seed=1)),
            SparseCodeObservation(env, code=GaborCode(penalty=0.02)),
            FeatureObservation(env, lambda regions: regions[:, 0]),
            FeatureObservation(env, lambda regions: regions[:, 1]),
            FeatureObservation(env, lambda regions: 2 * regions[:, 1]),
        ]
        return [observer_of(each).source.fingerprint for each in wrapped]

    assert fingerprints() == fingerprints()
    assert len(set(fingerprints())) == 13


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": "resnet"}, "must be a function"),
        ({"encoder": lambda regions: regions}, r"\(2, p\), not \(2, 10, 10\)"),
        ({"encoder": lambda regions: regions[:, 0] * np.nan}, "not finite"),
        ({"encoder": lambda regions: regions[:, 0, : len(regions)]}, "2 features .* later 1"),
        ({"bounds": (0, 0.1)}, "outside bounds"),
        ({"bounds": (1, 0)}, "low < high"),
        ({"view": 2}, "must be odd"),
        ({"append": "time"}, "append"),
    ],
)
def test_bad_encoders_and_options_are_named(make_env, options, message):
    with pytest.raises(InputError, match=message):
        FeatureObservation(make_env(), **{"encoder": first_rows, **options}).reset()


def test_other_envs_are_refused():
    with pytest.raises(InputError, match="Dragonfly env"):
        PixelObservation(gym.make("CartPole-v1"))

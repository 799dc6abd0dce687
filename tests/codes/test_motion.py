import pickle

import gymnasium as gym
import numpy as np
import pytest
from scipy import ndimage

from agents.representations import represent
from dragonfly_env import InputError
from dragonfly_env.codes import GaborCode, MotionCode, MotionEnergy, motion, whiten
from dragonfly_env.wrappers import SceneObservation

PATH = np.array([(30, 32), (34, 30), (39, 27), (44, 25), (47, 20), (50, 15)])
CODE = GaborCode(2, tile_size=4, penalty=0.05, center=False)


def texture(seed=0):
    smooth = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(64, 64)), 1.5)
    return (0.4 + 0.5 * smooth).astype(np.float32)


def with_dot(frames, path, level=1.0):
    frames = np.array(frames, np.float32)
    for frame, (x, y) in zip(frames, path, strict=True):
        frame[y - 2 : y + 2, x - 2 : x + 2] = level
    return frames


def centers(features):
    maps = features.reshape(6, 14, 14)
    return (np.array([ndimage.center_of_mass(each)[::-1] for each in maps]) + 0.5) * 64 / 14


@pytest.mark.parametrize("count", [2, 3, 6, 9])
def test_the_background_is_as_stated(count):
    frames = np.random.default_rng(count).uniform(0.1, 1, (count, 24, 24)).astype(np.float32)
    ordered, quarter = np.sort(frames[:, 1:-1, 1:-1], axis=0), (count + 1) // 4
    around = ndimage.uniform_filter(ordered[(count - 1) // 2], 5, mode="nearest")
    expected = frames[:, 1:-1, 1:-1] - around.clip(ordered[quarter], ordered[-1 - quarter])
    repeated = np.concatenate([frames, frames[[-1, -1]]])
    moving = motion.remove_shared([repeated])[0]
    np.testing.assert_allclose(moving[:count, 1:-1, 1:-1], expected, atol=1e-5)
    assert np.array_equal(moving[-1], moving[count - 1])
    assert not moving[:, [0, -1]].any()


# A sparse code puts energy at its tiles' centers, and a tile 3 pixels away still overlaps the dot.
@pytest.mark.parametrize(("code", "pixels"), [(None, 1), (whiten, 1), (CODE, 3)])
def test_every_code_finds_the_dot_whatever_its_contrast(code, pixels):
    for level in (1.0, 0.0):
        features = MotionCode(code)([with_dot([texture()] * 6, PATH, level)])
        assert np.abs(centers(features) - PATH).max() < pixels


def test_a_hovering_dot_is_found():
    path = PATH[[0, 0, 0, 0, 1, 2]]
    noise = np.random.default_rng(0).normal(0, 0.002, (6, 64, 64))
    assert np.abs(centers(MotionEnergy()([with_dot(texture() + noise, path)])) - path).max() < 1


@pytest.mark.slow
def test_registering_removes_a_shifting_background_and_leaves_the_dot_in_place():
    shifts = [(0, 0), (1.4, -2.2), (3.5, 0.3), (2, 2), (-2.6, 4.1), (-3, -1.5)]
    shaken = [ndimage.shift(texture(), shift, mode="reflect") for shift in shifts]
    scene = with_dot(shaken, PATH, 0.7)
    scene[:, :8] = 0
    still, registered = (motion.remove_shared([scene], register=on)[0] for on in (False, True))
    assert registered[:, 40:56, 10:54].std() < 0.1 * still[:, 40:56, 10:54].std()
    assert np.abs(centers(MotionEnergy(register=True)([scene])) - PATH).max() < 1


def test_registering_does_not_follow_a_dot_on_a_blank_sky():
    path = PATH[0] + np.outer(range(6), (1, 0))
    scene = [with_dot(np.full((6, 64, 64), 0.5), path)]
    assert np.array_equal(motion.remove_shared(scene, register=True), motion.remove_shared(scene))


def test_attention_ignores_a_mover_that_starts_elsewhere():
    scene = [with_dot(with_dot([texture()] * 6, PATH), PATH + np.array([-22, 25]))]
    assert np.abs(centers(MotionEnergy()(scene)) - PATH).max() < 1
    assert np.abs(centers(MotionEnergy(without=["attend"])(scene)) - PATH).max() > 5


def test_skipping_quiet_tiles_changes_no_code():
    frames = np.random.default_rng(0).normal(0, 0.012, (1, 2, 12, 12)).astype(np.float32)
    frames[0, 0, 0, 0] = 1
    maps = motion.encode(frames, CODE)
    padded = np.pad(frames[0, 1], 1)
    tiles = [padded[y : y + 4, x : x + 4].ravel() for y in range(0, 12, 2) for x in range(0, 12, 2)]
    expected = CODE.encode(np.array(tiles))
    assert 0.1 < expected.any(axis=1).mean() < 0.9
    np.testing.assert_allclose(maps[0, 1].reshape(CODE.atoms, -1).T, expected, atol=1e-3)


def test_channels_divide_the_energy_among_them():
    scene = [with_dot([texture()] * 6, PATH)]
    apart = MotionCode(CODE, channels=4)(scene).reshape(6, 4, -1)
    np.testing.assert_allclose(apart.sum(axis=1).ravel(), MotionCode(CODE)(scene)[0], atol=1e-6)
    assert not np.allclose(apart[:, 0], apart[:, 3])


def test_a_scene_in_color_gives_the_gray_features(make_task):
    env = gym.make("DragonflyTrack-v0", task=make_task(), preview=3)
    gray, color = (SceneObservation(env, color=on, encoder=MotionEnergy()) for on in (False, True))
    np.testing.assert_allclose(color.reset()[0], gray.reset()[0], atol=1e-5)


def test_a_still_or_black_scene_gives_zeros_and_a_batch_changes_nothing():
    scenes = np.array([[texture()] * 6, np.zeros((6, 64, 64)), with_dot([texture()] * 6, PATH)] * 4)
    features = MotionEnergy(register=True)(scenes)
    assert not features[:2].any()
    np.testing.assert_allclose(features[11], MotionEnergy(register=True)(scenes[2:3])[0], atol=1e-7)


def test_fingerprints_follow_the_options():
    codes = [MotionEnergy(), MotionEnergy(register=True), MotionEnergy(grid=8), MotionCode(CODE)]
    codes += [MotionCode(CODE, channels=2), MotionEnergy(without="pool")]
    assert len({code.fingerprint for code in codes}) == len(codes)
    assert pickle.loads(pickle.dumps(codes[1])) == codes[1]


@pytest.mark.slow
def test_a_dictionary_is_learned_from_the_training_scenes(make_task):
    env = represent(gym.make("DragonflyTrack-v0", task=make_task(), preview=2), "motion-learned")
    assert env.source.encoder.code.atoms == 81
    assert env.reset()[0].any()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MotionEnergy(channels=2), "channels"),
        (lambda: MotionEnergy(without=["blur"]), "without"),
        (lambda: MotionEnergy(without=["rectify"]), "leave out"),
        (lambda: MotionCode("gabor"), "code must be"),
        (lambda: MotionEnergy()(np.ones((1, 1, 8, 8))), "two frames"),
        (lambda: MotionEnergy()(np.ones((1, 8, 8))), "shape"),
    ],
)
def test_misuse_is_named(make, message):
    with pytest.raises(InputError, match=message):
        make()

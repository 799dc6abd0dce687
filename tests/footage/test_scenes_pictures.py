import os
import pickle
import subprocess
import sys

import cv2
import numpy as np
import pytest

from dragonfly_env import Task
from dragonfly_env.builtin.camera import dragonfly_sprite, headings, paint
from dragonfly_env.builtin.canvas import natural_image
from dragonfly_env.builtin.flights import FRAME_SHAPE
from dragonfly_env.builtin.riverbank import Riverbank


@pytest.fixture(scope="module")
def task():
    return Task.builtin(0)


def color_frame(task, stage=0):
    return next(task.footage.stream(color=True, start=stage))


def without_dragonflies(picture, *targets):
    picture = picture.copy()
    for x, y in targets:
        picture[y - 64 : y + 64, x - 64 : x + 64] = 0
    return picture


def regions(image, size):
    rows, columns = (length // size for length in image.shape)
    tiles = image[: rows * size, : columns * size].reshape(rows, size, columns, size)
    return tiles.swapaxes(1, 2).reshape(rows * columns, -1)


def spectrum_slope(image):
    """Log power against log frequency, averaged in rings from 0.01 to 0.4 cycles a pixel."""
    window = np.outer(*map(np.hanning, image.shape))
    power = np.abs(np.fft.fft2((image - image.mean()) * window)) ** 2
    frequency = np.hypot(*np.meshgrid(*map(np.fft.fftfreq, image.shape), indexing="ij"))
    edges = np.geomspace(0.01, 0.4, 16)
    rings = np.histogram(frequency, edges, weights=power)[0] / np.histogram(frequency, edges)[0]
    return np.polyfit(np.log(edges[1:]), np.log(rings), 1)[0]


@pytest.mark.parametrize("scenery", [1, 2, 3, 2**64 + 4])
@pytest.mark.slow
def test_the_spectrum_is_natural(scenery):
    frame = next(Task.builtin(0, scenery=scenery).footage.stream())
    assert spectrum_slope(frame) == pytest.approx(-2, abs=0.3)


def test_a_frame_is_the_same_however_it_is_reached(task):
    assert task.frames.shape == FRAME_SHAPE
    for stage in (0, 13, 29):
        gray = cv2.cvtColor(color_frame(task, stage), cv2.COLOR_RGB2GRAY)
        assert np.array_equal(gray, task.frames[stage])
    assert len(list(task.footage.stream(start=28))) == 2


def test_a_seed_paints_one_riverbank():
    assert np.array_equal(Riverbank(5).at(3), Riverbank(5).at(3))


@pytest.mark.slow
def test_a_riverbank_is_the_same_without_the_cpus_vector_instructions(tmp_path):
    found = np.show_config("dicts")["SIMD Extensions"].get("found", [])
    code = f"import numpy, {Riverbank.__module__} as r; numpy.save('a', r.Riverbank(0).at(0))"
    plain = {**os.environ, "NPY_DISABLE_CPU_FEATURES": " ".join(found)}
    subprocess.run([sys.executable, "-c", code], env=plain, cwd=tmp_path, check=True)
    assert np.array_equal(np.load(tmp_path / "a.npy"), Riverbank(0).at(0))


def test_a_pickle_holds_no_pixels(task):
    first = task.frames[0]
    pickled = pickle.dumps(task)
    assert len(pickled) < 5000
    assert np.array_equal(next(pickle.loads(pickled).footage.stream()), first)


def test_the_water_moves_and_the_bank_shows_only_noise(task):
    change = task.frames[1].astype(float) - task.frames[0]
    change = without_dragonflies(change, *task.targets[:2])
    assert 1 < change[:300].std() < 3
    assert np.abs(change[:300]).max() <= 6
    assert change[400:, 400:880].std() > 5


def test_no_region_is_flat_or_like_another(task):
    tiles = np.concatenate([regions(frame, 110) for frame in task.frames])
    assert tiles.std(axis=1, dtype=np.float32).min() > 1
    assert len({tile.tobytes() for tile in tiles}) == len(tiles)


def test_flight_and_scenery_vary_independently(task):
    other_flight = Task.builtin(1, difficulty="hard", scenery=0)
    other_scenery = Task.builtin(0, scenery=1)
    assert Task.builtin(0, scenery=0) == task
    assert len({each.footage.key for each in (task, other_flight, other_scenery)}) == 3
    assert np.array_equal(other_scenery.targets, task.targets)
    assert not np.array_equal(other_flight.targets, task.targets)

    first, same, different = (
        without_dragonflies(color_frame(each, 9), task.targets[9], other_flight.targets[9])
        for each in (task, other_flight, other_scenery)
    )
    assert np.array_equal(first, same)
    assert cv2.absdiff(first, different).mean() > 20


def dragonfly(*, heading=0.0, stage=0, seed=0, ground=128):
    """What painting one at (100, 100) changes, in gray levels."""
    frame = np.full((200, 200, 3), ground, np.uint8)
    paint(frame, dragonfly_sprite(seed, stage), np.array([100, 100]), heading)
    return np.abs(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY).astype(int) - ground)


@pytest.mark.parametrize("ground", [0, 128, 255])
@pytest.mark.parametrize("seed", range(3))
def test_the_dragonfly_stands_out_and_fits_a_region(seed, ground):
    rows, columns = np.nonzero(dragonfly(seed=seed, ground=ground) > 40)
    assert len(rows) > 700
    assert np.abs(np.array([rows, columns]) - 100).max() <= 55


@pytest.mark.parametrize("step", [(30, 0), (0, 30), (-20, -20)])
def test_the_dragonfly_flies_head_first(step):
    heading = headings(np.outer(range(5), step))[2]
    rows, columns = np.nonzero(dragonfly(heading=heading))
    wings = np.array([columns.mean(), rows.mean()]) - 100
    assert wings @ step > 0.98 * np.linalg.norm(wings) * np.linalg.norm(step)


def test_the_wings_beat():
    assert (np.abs(dragonfly(stage=0) - dragonfly(stage=1)) > 30).sum() > 200


def test_every_small_region_of_a_natural_image_has_texture():
    image = natural_image(800, 0)
    assert (image.shape, image.dtype) == ((800, 800, 3), np.uint8)
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    assert spectrum_slope(gray) == pytest.approx(-2, abs=0.2)
    # The noise alone would give 1.4.
    assert regions(gray, 20).std(axis=1).min() > 6


@pytest.mark.parametrize("size", [1, 20])
def test_a_natural_image_follows_its_seed(size):
    assert np.array_equal(natural_image(size, 1), natural_image(size, 1))
    assert not np.array_equal(natural_image(size, 1), natural_image(size, 2))

import copy
import pickle
import subprocess
import sys

import cv2
import numpy as np
import pytest

from dragonfly_env import InputError, Task

FRAMES = np.zeros((3, 50, 70), np.uint8)
TARGETS = [(30, 20), (31, 22), (35, 25)]


def test_targets_round_half_up():
    task = Task(FRAMES, [(10.5, 11.5), (-0.5, 12.49), (-1.5, 2.5)], region_size=10)
    assert task.targets.tolist() == [[11, 12], [0, 12], [-1, 3]]


@pytest.mark.parametrize("size", [1, 7, 10, 11, 50])
@pytest.mark.parametrize("first", [(0, 0), (33, 21), (69, 49), (-40, 90)])
def test_the_lattice_is_every_multiple_whose_region_is_inside(size, first):
    def is_inside(coordinate, extent):
        return coordinate - size // 2 >= 0 and coordinate - size // 2 + size <= extent

    task = Task(FRAMES, [first] * 3, region_size=size)
    xs, ys = ([v for v in range(extent) if is_inside(v, extent)] for extent in (70, 50))
    x0, y0 = min(xs, key=lambda x: abs(x - first[0])), min(ys, key=lambda y: abs(y - first[1]))
    assert task.start == (x0, y0)
    assert task.lattice.positions.tolist() == [
        [x, y] for y in ys for x in xs if (x - x0) % size == 0 and (y - y0) % size == 0
    ]


def test_a_task_is_immutable_and_free_to_copy():
    frames = FRAMES.copy()
    task = Task(frames, TARGETS, region_size=10)
    frames[:] = 9
    assert not task.frames.any()
    assert copy.copy(task) is copy.deepcopy(task) is task
    for twin in (task, pickle.loads(pickle.dumps(task))):
        assert twin == task
        with pytest.raises(AttributeError, match="immutable"):
            twin.region_size = 5
        for array in (twin.frames, twin.targets):
            with pytest.raises(ValueError, match="read-only"):
                array[0] = 1


def test_the_key_follows_the_content():
    task = Task(FRAMES, TARGETS, region_size=10)
    others = [
        Task(FRAMES + 1, TARGETS, region_size=10),
        Task(FRAMES, TARGETS[::-1], region_size=10),
        Task(FRAMES, TARGETS, region_size=11),
        task.with_targets(TARGETS[::-1]),
    ]
    assert len({other.key for other in [task, *others]}) == 5
    assert task.key == Task(FRAMES.copy(), np.array(TARGETS, float), region_size=10).key


def test_the_key_is_the_same_in_another_process():
    code = "from dragonfly_env import Task; print(Task.builtin(3).key)"
    assert int(subprocess.check_output([sys.executable, "-c", code])) == Task.builtin(3).key


def test_with_targets_keeps_the_frames_and_the_start():
    task = Task(FRAMES, TARGETS, region_size=10)
    changed = task.with_targets([(5, 5)] * 3)
    assert changed.start == task.start == (30, 20)
    assert changed.frames is task.frames
    assert changed.with_targets([(6, 6)] * 3).ancestors == (changed.key, task.key)


def test_color_frames_turn_gray_as_in_opencv():
    rgb = np.random.default_rng(0).integers(0, 256, (3, 50, 70, 3), np.uint8)
    gray = cv2.cvtColor(np.ascontiguousarray(rgb[1, ..., ::-1]), cv2.COLOR_BGR2GRAY)
    assert np.array_equal(Task(rgb, TARGETS, region_size=10).frames[1], gray)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"frames": FRAMES / 255}, "must be uint8"),
        ({"frames": FRAMES[0]}, r"shape \(50, 70\)"),
        ({"frames": [FRAMES[0], FRAMES[0, 1:]]}, "same size"),
        ({"frames": FRAMES[:1], "targets": TARGETS[:1]}, "at least 2 frames"),
        ({"targets": TARGETS[:2]}, "3 frames and 2 targets"),
        ({"targets": [(1, 2, 3)] * 3}, r"shape \(N, 2\)"),
        ({"targets": [(1, 1), (np.nan, 1), (1, 1)]}, "stage 1"),
        ({"targets": [(1, 1), (1, 1), (1e12, 1)]}, "stage 2"),
        ({"targets": "abc"}, "array of numbers"),
        ({"region_size": 51}, "larger than the 70×50 frame"),
        ({"region_size": 0}, "region_size"),
        ({"region_size": 2.5}, "region_size"),
        ({"probabilities": [[0.5]] * 3}, "sum to 1"),
        ({"probabilities": [[0.5, 0.5]] * 3}, r"shape \(3, 1\)"),
        ({"frames": np.zeros((3, 1500, 1500), np.uint8), "region_size": 1}, "limit is 2,000,000"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(InputError, match=message):
        Task(**{"frames": FRAMES, "targets": TARGETS, "region_size": 10, **change})

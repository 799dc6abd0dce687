from pathlib import Path

import cv2
import gymnasium as gym
import numpy as np
import pytest

from dragonfly_env import InputError, Task, labeled_states


def frame(task, stage=10):
    return next(task.footage.stream(start=stage))


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    for name, level in (("a.avi", 40), ("b.AVI", 120), ("c.avi", 200)):
        writer = cv2.VideoWriter(str(folder / name), cv2.VideoWriter.fourcc(*"MJPG"), 30, (64, 48))
        for _ in range(3):
            writer.write(np.full((48, 64, 3), level, np.uint8))
        writer.release()
    (folder / "a.txt").write_text("a note")
    cv2.imwrite(str(folder / "cover.png"), np.zeros((9, 16), np.uint8))
    return folder


def test_targets_and_q_values_are_the_same_under_every_look(videos):
    looks = [{}, {"scenery": 9}, {"distractors": 3}, {"distractors": 4}, {"shake": 0.25}]
    looks += [
        {"background": videos},
        {"clutter": 0},
        {"clutter": 0.5},
        {"shake": 0.5, "distractors": 3},
    ]
    envs = [gym.make("DragonflyTrack-v0", task=4, **look) for look in looks]
    tasks = [env.unwrapped.task for env in envs]
    q_values = [np.concatenate([batch.q_values for batch in labeled_states(env)]) for env in envs]
    assert len({task.key for task in tasks}) == len(looks)
    assert all(np.array_equal(task.targets, tasks[0].targets) for task in tasks)
    assert all(np.array_equal(values, q_values[0]) for values in q_values)
    assert Task.builtin(4, distractors=0, shake=0, clutter=1) == tasks[0]


def test_distractors_move_and_never_hide_the_dragonfly(videos):
    plain, crowded = (Task.builtin(0, background=videos, distractors=n) for n in (0, 100))
    changed = [frame(plain, stage) != frame(crowded, stage) for stage in (10, 11)]
    assert changed[0].mean() > 0.05
    assert (changed[0] != changed[1]).mean() > 0.05
    x, y = plain.targets[10]
    assert not changed[0][y, x]


@pytest.mark.slow
def test_shake_moves_the_background_by_its_root_mean_square():
    still, shaken = (Task.builtin(1, scenery=0, shake=shake).frames for shake in (0, 0.2))
    shifts = [
        cv2.phaseCorrelate(a[:280].astype(np.float32), b[:280].astype(np.float32))[0]
        for a, b in zip(still, shaken, strict=True)
    ]
    assert np.sqrt(np.square(shifts).sum(axis=1).mean()) == pytest.approx(0.2 * 110, rel=0.03)


def test_scenery_picks_a_video_from_a_folder(videos):
    tasks = [Task.builtin(0, background=videos, scenery=scenery) for scenery in range(4)]
    assert [np.median(frame(task)) for task in tasks] == pytest.approx([40, 120, 200, 40], abs=3)
    scene, _ = gym.make("DragonflyTrackScene-v0", task=tasks[1]).reset()
    assert np.median(scene[scene > 0]) == pytest.approx(120, abs=3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "look", "key"),
    [
        ("plain", {}, 252265919496236),
        ("distractors", {"distractors": 3}, 35172440023140),
        ("shake", {"shake": 0.25}, 42606562420593),
        ("wild", {"distractors": 3, "shake": 0.25}, 50495250188479),
    ],
)
def test_a_released_look_draws_what_it_did(name, look, key):
    """The pictures are from d5fc097. OpenCV's versions differ in about 1% of a frame's pixels."""
    task = Task.builtin(2000, scenery=200, **look)
    scene, _ = gym.make("DragonflyTrackScene-v0", task=task).reset(options={"stage": 9})
    whole = next(task.footage.stream(color=True, start=12))
    small = cv2.resize(whole, (64, 36), interpolation=cv2.INTER_AREA)
    with np.load(Path(__file__).parents[1] / "fixtures" / "looks.npz") as pinned:
        for drawn, expected in (scene, pinned[name]), (small, pinned[f"{name}_frame"]):
            errors = cv2.absdiff(drawn.ravel(), expected.ravel())
            assert errors.mean() < 0.2
            assert errors.max() <= 8
    assert task.key == key


@pytest.mark.parametrize("clutter", [0, 0.25])
def test_clutter_dims_the_background_and_not_what_flies(videos, clutter):
    bright, dim = (Task.builtin(0, background=videos, scenery=2, clutter=c) for c in (1, clutter))
    x, y = dim.targets[10]
    assert np.median(frame(dim)) == pytest.approx(clutter * np.median(frame(bright)), abs=1)
    assert frame(dim)[y, x] == pytest.approx(int(frame(bright)[y, x]), abs=4)
    scene, _ = gym.make("DragonflyTrackScene-v0", task=dim, span=2).reset(options={"stage": 1})
    assert np.median(scene) == pytest.approx(200 * clutter, abs=1)


def test_a_black_background_is_black_and_draws_no_riverbank(monkeypatch):
    monkeypatch.setattr("dragonfly_env.builtin.camera._riverbank", None)
    task = Task.builtin(5, clutter=0)
    rows, columns = frame(task).nonzero()
    assert np.abs(np.column_stack([columns, rows]) - task.targets[10]).max() <= 64
    assert np.count_nonzero(gym.make("DragonflyTrackScene-v0", task=task).reset()[0][0]) < 100


@pytest.mark.parametrize(
    "look", [{"distractors": 1.5}, {"distractors": 101}, {"shake": -1}, {"clutter": 2}, {"fog": 1}]
)
def test_a_bad_look_is_named(look):
    with pytest.raises(InputError, match=next(iter(look))):
        Task.builtin(0, **look)

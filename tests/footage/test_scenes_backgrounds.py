import pickle

import cv2
import numpy as np
import pytest

from dragonfly_env import Task
from dragonfly_env.utils.errors import InputError


def save(path, rgb):
    cv2.imwrite(str(path), np.asarray(rgb, np.uint8)[..., ::-1])
    return path


def first_frame(background):
    return next(Task.builtin(0, background=background).footage.stream(color=True))


@pytest.mark.parametrize(("height", "width"), [(90, 400), (400, 160), (1080, 2400)])
def test_a_photograph_is_cropped_about_its_middle_and_never_stretched(tmp_path, height, width):
    side = 4 * min(height // 9, width // 16)
    photograph = np.zeros((height, width, 3))
    photograph[(height - side) // 2 :, (width - side) // 2 :][:side, :side] = (0, 250, 0)
    is_green = first_frame(save(tmp_path / "pond.png", photograph))[..., 1] > 125
    assert is_green.shape == (720, 1280)
    assert np.flatnonzero(is_green[210])[[0, -1]] == pytest.approx([480, 799], abs=1)
    assert np.flatnonzero(is_green[:, 640])[[0, -1]] == pytest.approx([200, 519], abs=1)


def test_a_short_video_loops_in_its_own_colors(tmp_path):
    colors = [(200, 40, 40), (40, 200, 40), (40, 40, 200)]
    for number, color in enumerate(colors):
        save(tmp_path / f"{number}.png", np.full((9, 16, 3), color))
    frames = Task.builtin(0, background=tmp_path).footage.stream(color=True, start=25)
    seen = [frame[:6].mean(axis=(0, 1)) for frame in frames]
    assert np.allclose(seen, [colors[stage % 3] for stage in range(25, 30)], atol=0.5)


def test_a_long_video_gives_its_first_frames(tmp_path):
    path = tmp_path / "river.avi"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 30, (64, 48))
    for number in range(40):
        writer.write(np.full((48, 64, 3), 10 + 6 * number, np.uint8))
    writer.release()
    frames = Task.builtin(0, background=path).frames
    assert frames[:, :6].mean(axis=(1, 2)) == pytest.approx(10 + 6 * np.arange(30), abs=2.5)


@pytest.mark.parametrize("level", [0, 255])
def test_the_dragonfly_leaves_no_trail_and_no_region_is_flat(tmp_path, level):
    task = Task.builtin(0, background=save(tmp_path / "wall.png", np.full((1, 1, 3), level)))
    for frame, target in zip(task.footage.stream(start=24), task.targets[24:], strict=True):
        rows, columns = np.nonzero(np.abs(frame.astype(int) - level) > 3)
        assert np.abs(np.column_stack([columns, rows]) - target).max() <= 60
        assert frame[:6, :110].std() > 0.5


def test_the_key_follows_the_content_and_the_flight_stays(tmp_path):
    first, renamed, other = (
        Task.builtin(0, background=save(tmp_path / name, np.full((9, 16, 3), level)))
        for name, level in [("a.png", 50), ("b.png", 50), ("c.png", 60)]
    )
    assert first == renamed == pickle.loads(pickle.dumps(first))
    assert len({first, other, Task.builtin(0)}) == 3
    assert np.array_equal(first.targets, Task.builtin(0).targets)


def test_a_damaged_file_is_refused_at_once(tmp_path):
    (tmp_path / "pond.jpg").write_text("not a picture")
    with pytest.raises(InputError, match=r"pond\.jpg"):
        Task.builtin(0, background=tmp_path / "pond.jpg")

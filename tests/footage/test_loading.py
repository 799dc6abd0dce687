import subprocess
import sys
import tracemalloc

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dragonfly_env import InputError, load_task
from dragonfly_env.footage import GapWarning

with_gaps = pytest.mark.filterwarnings("ignore::dragonfly_env.footage.GapWarning")


def flight(count, missing=(), speed=2):
    """A track that is at (20 + speed · frame, 50)."""
    return "".join("nan,nan\n" if i in missing else f"{20 + speed * i},50\n" for i in range(count))


def numbered(frames):
    return "frame,x,y\n" + "".join(f"{frame},{20 + frame},50\n" for frame in frames)


def test_a_range_and_a_stride_pick_the_same_frames_and_targets(write_movie, rgb, save):
    track = save(flight(12).replace("50", "30"))
    task = load_task(write_movie(rgb), track, first_frame=2, stop_frame=11, frame_stride=3)
    assert task.frame_numbers.tolist() == [2, 5, 8]
    assert task.targets.tolist() == [[24, 30], [30, 30], [36, 30]]
    assert_array_equal(task.frames, [cv2.cvtColor(rgb[i], cv2.COLOR_RGB2GRAY) for i in (2, 5, 8)])


def test_downscale_shrinks_the_frames_and_the_track_together(save, tmp_path):
    frames = np.zeros((2, 100, 200), np.uint8)
    frames[:, 40:80, 120:160] = 255
    np.save(tmp_path / "a.npy", frames)
    task = load_task(tmp_path / "a.npy", save("120,40,40,40\n" * 2), downscale=4)
    assert (task.region_size, task.targets[0].tolist()) == (10, [35, 15])
    assert task.frames.shape == (2, 25, 50)
    assert task.frames[0, 10:20, 30:40].sum() == task.frames[0].sum() == 100 * 255


def test_a_length_mismatch_gives_both_counts_and_an_offset_mends_it(load):
    with pytest.raises(InputError, match=r"has 8 frames and .* has 10\..*frame_offset"):
        load(flight(8), 10)
    late = load(flight(8), 10, frame_offset=2)
    assert (late.frame_numbers[0], late.targets[0, 0]) == (2, 20)
    early = load(flight(8), 4, frame_offset=-3)
    assert early.targets[:, 0].tolist() == [26, 28, 30, 32]
    assert "outside the video were left out: 4" in early.notes[0]


def test_numbered_frames_align_themselves_but_must_fit(load):
    assert load(numbered([5, 3, 4]), 10).targets[:, 0].tolist() == [23, 24, 25]
    assert load(numbered(range(1, 11)), 10).targets[0, 0] == 21
    with pytest.raises(InputError, match=r"\(12 frames\), and .* has 10"):
        load(numbered(range(12)), 10)
    with pytest.raises(InputError, match="seems to count from 1, for which that is -1"):
        load(numbered(range(4, 11)), 10)


def test_two_positions_for_one_frame_are_refused_unless_they_agree(load):
    assert len(load(numbered([0, 1, 1, 2]), 3).targets) == 3
    with pytest.raises(InputError, match="more than one position for frame 1"):
        load(numbered([0, 1, 2]) + "1,90,90\n", 3)


@with_gaps
def test_a_blank_row_is_spacing_or_a_frame_as_the_count_says(load):
    text = "x,y\n20,50\n,\n40,50\n,\n"
    assert load(text, 2).targets[:, 0].tolist() == [20, 40]
    for count in (3, 4):
        assert load(text, count, max_gap=1).targets[:, 0].tolist() == [20, 30, 40]
    with pytest.raises(InputError, match="blank rows"):
        load(text, 9, frame_offset=1)


def test_unlabeled_ends_are_trimmed_before_the_stride(load):
    task = load(flight(10, missing=[0, 8, 9]), 10, frame_stride=3)
    assert task.frame_numbers.tolist() == [1, 4, 7]
    assert "leaves frames 1–7" in task.notes[0]


def test_a_short_gap_is_interpolated_and_reported(load):
    with pytest.warns(GapWarning, match="frames 3–17, 20,"):
        task = load(flight(30, missing=[*range(3, 18), 20]), 30)
    assert task.targets[:, 0].tolist() == list(range(20, 80, 2))
    assert "interpolated in frames 3–17, 20." in task.notes[-1]


@with_gaps
def test_a_long_gap_is_refused_and_each_way_out_works(load):
    text = flight(30, missing=range(3, 19))
    with pytest.raises(InputError, match=r"3–18.*stop_frame=3\).*first_frame=19\).*max_gap=16"):
        load(text, 30)
    for way_out, stages in [
        ({"stop_frame": 3}, 3),
        ({"first_frame": 19}, 11),
        ({"max_gap": 16}, 30),
    ]:
        assert len(load(text, 30, **way_out).targets) == stages


def test_max_gap_is_half_a_second_where_the_rate_is_known(write_movie, rgb, save):
    track = save(flight(12, missing=range(2, 8)).replace("50", "30"))
    with pytest.raises(InputError, match="max_gap is 5"):
        load_task(write_movie(rgb, fps=10), track)


def test_labels_on_every_kept_frame_leave_no_gap(load):
    assert load(numbered([0, 20, 40]), 41, frame_stride=20).targets[:, 0].tolist() == [20, 40, 60]


@with_gaps
def test_min_confidence_drops_doubtful_points(load):
    text = "x,y,score\n20,50,0.9\n190,5,0.1\n40,50,\n"
    assert load(text, 3, min_confidence=0.5, max_gap=1).targets[1].tolist() == [30, 50]
    with pytest.raises(InputError, match=r"no position.*min_confidence 2 were dropped: 2"):
        load(text.replace("40,50,", ",,"), 3, min_confidence=2)
    with pytest.raises(InputError, match="no confidences"):
        load(flight(3), 3, min_confidence=0.5)


@pytest.mark.parametrize(
    ("text", "message", "scale"),
    [
        ("0.25,0.5\n0.5,0.4\n", r"normalized, give scale=\(200, 100\)", (200, 100)),
        ("2,2\n4,1.6\n", "in meters or another unit", 25),
        ("150,150\n300,120\n", "another resolution", 1 / 3),
        ("x (mm),y (mm)\n25,25\n50,20\n", "in 'mm', not in pixels", 2),
        ("x_cm,y_cm\n25,25\n50,20\n", "in 'cm', not in pixels", 2),
    ],
)
def test_coordinates_that_are_not_pixels_are_refused_until_scaled(text, message, scale, load):
    with pytest.raises(InputError, match=f"{message}.*y_axis="):
        load(text, 2)
    assert load(text, 2, scale=scale, y_axis="down").targets.tolist() == [[50, 50], [100, 40]]


def test_a_target_may_leave_the_frame(load):
    assert "outside the frame were kept: 1" in load(flight(18, speed=11), 18).notes[0]
    assert load("150,150\n300,120\n", 2, scale=1).targets[1].tolist() == [300, 120]


@pytest.mark.parametrize(
    ("text", "region_size"),
    [("50,20,31,12\n" * 39 + "30,0,70,52\n", 40), ("50,20,12,30\n" * 40, 30), (flight(40), 10)],
    ids=["one large box", "tall boxes", "points"],
)
def test_the_default_region_fits_the_target(text, region_size, load):
    task = load(text, 40)
    assert task.region_size == region_size
    assert task.notes[0].startswith(f"region_size is {region_size}")


def test_auto_stride_is_the_largest_with_steps_of_one_region(load):
    task = load(flight(50, speed=3), 50, region_size=20, frame_stride="auto")
    assert task.frame_numbers[:2].tolist() == [0, 6]
    assert task.notes[0].startswith("frame_stride is 6")


@pytest.mark.parametrize(
    "options",
    [
        {"region_size": 101},
        {"region_size": 2.5},
        {"frame_stride": 0},
        {"frame_stride": "fast"},
        {"frame_stride": 10},
        {"first_frame": -1},
        {"first_frame": 50},
        {"stop_frame": 1},
        {"select": "snout"},
        {"y_axis": "left"},
        {"frame_offset": 40},
        {"scale": 0},
        {"scale": (1, 2, 3)},
        {"scale": "2"},
        {"max_gap": -1},
        {"downscale": 0.5},
        {"downscale": 1000},
        {"max_bytes": "4 GiB"},
    ],
    ids=str,
)
def test_a_bad_option_is_named(options, load):
    with pytest.raises(InputError, match=next(iter(options))):
        load(flight(10), 10, **options)


def test_missing_files_are_named(save, blank_video, tmp_path):
    with pytest.raises(InputError, match=r"video .*gone.mp4 doesn't exist"):
        load_task(tmp_path / "gone.mp4", save(flight(2)))
    with pytest.raises(InputError, match=r"track .*gone.txt doesn't exist"):
        load_task(blank_video(2), tmp_path / "gone.txt")
    with pytest.raises(InputError, match="video must be a path, not ndarray"):
        load_task(np.zeros((2, 9, 9)), save(flight(2)))


def test_frames_past_max_bytes_are_refused_only_when_needed(load):
    task = load(flight(10), 10, max_bytes=100_000)
    with pytest.raises(InputError, match=r"frame_stride.*downscale"):
        _ = task.frames
    assert load(flight(10), 10, max_bytes=100_000, frame_stride=2).frames.shape == (5, 100, 200)


def test_loading_and_streaming_hold_few_frames(save, blank_video, load):
    load(flight(2), 2)
    video, track = blank_video(40, 1000, 1000), save(flight(40))
    tracemalloc.start()
    count = sum(1 for _ in load_task(video, track).footage.stream())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 40
    assert peak < 5 * 1000 * 1000


@pytest.mark.slow
def test_the_command_starts_without_any_reader():
    heavy = {"charset_normalizer", "cv2", "h5py", "numba", "openpyxl", "scipy", "tifffile"}
    code = "import sys, agents.cli; print(*sys.modules)"
    assert not heavy & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())

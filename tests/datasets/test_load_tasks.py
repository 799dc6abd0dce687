import pickle
import shutil

import cv2
import gymnasium as gym
import numpy as np
import pytest

from agents import Greedy, Lookahead, evaluate
from dragonfly_env import FootageWarning, InputError, Task, load_task, load_tasks
from dragonfly_env.footage.episodes import measure


def costs(task):
    env = gym.make("DragonflyTrack-v0", task=task)
    ahead = evaluate(Lookahead(env, depth=5), env)
    return ahead.optimal_cost, ahead.cost, evaluate(Greedy(env), env).cost


def spans(tasks):
    return [(task.frame_numbers[0], task.frame_numbers[-1]) for task in tasks]


def test_episodes_cover_the_clip_and_equal_those_of_load_task(add_clip, wander):
    folder = add_clip("a", wander(140))
    tasks = load_tasks(folder, frame_stride=2, region_size=25)
    assert spans(tasks) == [(0, 46), (48, 92), (94, 138)]
    for task, (first, last) in zip(tasks, spans(tasks), strict=True):
        options = {"first_frame": first, "stop_frame": last + 1, "frame_stride": 2}
        assert task == load_task(folder / "a.npy", folder / "a.csv", region_size=25, **options)
        assert pickle.loads(pickle.dumps(task)).clip == "a"


@pytest.mark.slow
def test_the_choice_gives_tasks_that_reward_planning(add_clip, wander):
    for seed in range(4):
        folder = add_clip(f"clip{seed}", wander(150, seed), size=14 + 4 * seed)
    tasks = load_tasks(folder)
    optimal, ahead, greedy = np.transpose([costs(task) for task in tasks])
    assert (ahead <= 1.1 * optimal).all()
    assert len({task.clip for task in np.array(tasks)[greedy > 1.2 * optimal]}) == 4
    for task in tasks:
        size = 14 + 4 * int(task.clip[-1])
        assert max(8, size // 2) <= task.region_size <= 1.6 * size
        assert 10 <= len(task.targets) <= 30
    assert load_tasks(folder) == tasks


@pytest.mark.parametrize("seed", range(12))
def test_the_quick_measure_agrees_with_the_planners(seed):
    rng = np.random.default_rng(seed)
    # Steps of half a region make ties, and some targets leave the frame.
    targets = rng.integers(0, 90, 2) + 5 * rng.integers(-3, 4, (14, 2)).cumsum(axis=0)
    task = Task(np.zeros((14, 90, 120), np.uint8), targets, region_size=10)
    quick = measure(task.targets, 10, 120, 90)
    assert (quick.optimal, quick.lookahead()[0], quick.greedy) == costs(task)


def test_no_episode_crosses_a_cut_or_a_long_gap(add_clip):
    centers = np.c_[20.0 + np.arange(120), np.full(120, 50)]
    centers[30:, 1] += 100  # A cut.
    centers[60:80] = np.nan  # A long gap.
    centers[90:93] = np.nan  # A short one.
    centers[105] = 300, 20  # One wrong label.
    tasks = load_tasks(add_clip("a", centers), 40, frame_stride=1)
    assert spans(tasks) == [(0, 29), (30, 59), (80, 104), (106, 119)]
    assert tasks[2].targets[11].tolist() == [111, 150]
    assert ["frames 90–92" in " ".join(task.notes) for task in tasks] == [False, False, True, False]
    assert "before frames 30, 80, 105, 106." in " ".join(tasks[0].notes)
    assert spans(load_tasks(add_clip("a", centers), 99, frame_stride=1, max_gap=20))[1] == (30, 104)


def test_a_cut_is_found_inside_a_short_gap_and_a_dart_is_no_cut(add_clip):
    centers = np.c_[20.0 + np.arange(80), np.full(80, 50)]
    centers[:, 0] += 15 * np.clip(np.arange(80) - 10, 0, 4)
    centers[40:, 1] += 150
    centers[40:48] = np.nan
    assert spans(load_tasks(add_clip("a", centers), 80, frame_stride=1)) == [(0, 39), (48, 79)]


def test_junk_between_two_jumps_is_no_episode_and_real_jumps_may_be_kept(add_clip):
    centers = np.c_[20.0 + np.arange(60), np.full(60, 50)]
    centers[20:40] = 290, 200
    folder = add_clip("a", centers)
    assert spans(load_tasks(folder, frame_stride=1)) == [(0, 19), (40, 59)]
    assert spans(load_tasks(folder, 60, frame_stride=1, allow_jumps=True)) == [(0, 59)]


def test_keyframes_ask_for_max_gap(add_clip):
    centers = np.full((61, 2), np.nan)
    centers[::20] = [(50, 50), (70, 50), (90, 50), (110, 50)]
    folder = add_clip("a", centers)
    with pytest.raises(InputError, match="If they are keyframes, give max_gap="):
        load_tasks(folder)
    [task] = load_tasks(folder, max_gap=19, frame_stride=5)
    assert task.targets[:, 0].tolist() == list(range(50, 111, 5))


def test_names_and_places_change_no_key(add_clip, wander, tmp_path):
    folder = add_clip("a", wander(90))
    before = load_tasks(folder)
    (tmp_path / "moved/deep").mkdir(parents=True)
    shutil.move(folder / "a.npy", tmp_path / "moved/deep/Größe 1.NPY")
    shutil.move(folder / "a.csv", tmp_path / "moved/deep/größe_1-Labels.CSV")
    after = load_tasks(tmp_path / "moved")
    assert after == before
    assert {task.clip for task in after} == {"deep/Größe 1"}


def test_each_track_goes_to_its_own_video(add_clip):
    tracks = {
        "a": "a.npy.csv",
        "a_b": "a_b_xy.csv",
        "a_2": "a_2DLC_net.csv",
        "a_10": "a_10.csv",
        "A_10": "A_10.csv",
    }
    for number, (name, track) in enumerate(tracks.items()):
        folder = add_clip(name, np.c_[50 + np.arange(12), np.full(12, 50 + number)], track=track)
    shutil.copy(folder / "a_10.csv", folder / "a_10.txt")
    (folder / "README.txt").write_text("Five clips.\n")
    (folder / "._a.mp4").write_text("left by macOS")
    (folder / "loop").symlink_to(folder)
    found = [(task.clip, task.targets[0, 1] - 50) for task in load_tasks(folder)]
    assert found == [("a", 0), ("a_2", 2), ("A_10", 4), ("a_10", 3), ("a_b", 1)]


@pytest.mark.parametrize(
    ("sequence", "images", "track", "row"),
    [
        ("Basketball", "img", "groundtruth_rect.txt", "{x}\t20\t10\t10"),
        ("Jogging", "img", "groundtruth_rect.1.txt", "{x},20,10,10"),
        ("train/GOT-10k_Train_000001", ".", "groundtruth.txt", "{x}.0,20.0,10.0,10.0"),
        ("kite/kite-1", "img", "groundtruth.txt", "{x},20,10,10"),
        ("ants1", "color", "groundtruth.txt", "{x},20,{right},20,{right},30,{x},30"),
        ("MOT17-02", "img1", "gt/gt.txt", "{frame},1,{x},20,10,10,1,1,1"),
    ],
)
def test_the_layouts_of_tracking_benchmarks(tmp_path, sequence, images, track, row):
    place = tmp_path / sequence
    for folder in (place / images, (place / track).parent, place / "depth"):
        folder.mkdir(parents=True, exist_ok=True)
    for frame in range(12):
        cv2.imwrite(place / images / f"{frame + 1:08}.png", np.full((60, 80), frame, np.uint8))
    rows = [row.format(frame=i + 1, x=30 + 2 * i, right=40 + 2 * i) for i in range(12)]
    (place / track).write_text("\n".join(rows))
    (place / "nlp.txt").write_text("a kite in the sky")
    (tmp_path / "list.txt").write_text(f"{sequence}\n")
    [task] = load_tasks(tmp_path, strict=True)
    assert task.clip == sequence
    assert task.targets.tolist() == [[35 + 2 * i, 25] for i in range(12)]
    assert task.frames[:, 0, 0].tolist() == list(range(12))
    assert load_tasks(place) == [task]


def test_unusable_clips_are_named_in_one_warning(add_clip, wander):
    add_clip("good", wander(40))
    add_clip("short", wander(40), frames=25)
    folder = add_clip("good_2", wander(40))
    (folder / "good_2.npy").unlink()
    (folder / "broken.mp4").write_text("no video")
    shutil.copy(folder / "good.csv", folder / "broken.csv")
    (folder / "unlabeled.avi").write_text("no video")
    with pytest.warns(FootageWarning) as caught:
        assert {task.clip for task in load_tasks(folder)} == {"good"}
    [warning] = caught
    title, *lines = str(warning.message).splitlines()
    assert "Skipped 4 of the 5 clips" in title
    reasons = dict(line.strip().split(": ", 1) for line in lines)
    assert "not a video" in reasons["broken"]
    assert "no video has its name" in reasons["good_2.csv"]
    assert "40 frames" in reasons["short"]
    assert "no track file" in reasons["unlabeled"]
    with pytest.raises(InputError, match=r"clip broken .* not a video"):
        load_tasks(folder, strict=True)


def test_one_clip_shows_the_rows_of_a_layout_that_many_share(add_clip, wander):
    for name in "abc":
        folder = add_clip(name, wander(20))
        (folder / f"{name}.csv").write_text("east,north\n30,40\n")
    with pytest.raises(InputError) as refusal:
        load_tasks(folder)
    message = str(refusal.value)
    assert (message.count("has no known layout"), message.count("Its first rows")) == (3, 1)


def test_several_objects_give_the_longest_unless_one_is_selected(add_clip, wander):
    folder = add_clip("a", wander(30))
    rows = [f"{i},moth,{50 + i},60" for i in range(12)] + [
        f"{i},bee,{90 + i},99" for i in range(30)
    ]
    (folder / "a.csv").write_text("\n".join(["frame,id,x,y", *rows]))
    assert load_tasks(folder)[0].targets[0].tolist() == [90, 99]
    assert load_tasks(folder, select="moth")[0].targets[0].tolist() == [50, 60]


def test_options_of_load_task_apply(add_clip, wander):
    folder = add_clip("a", wander(100))
    options = {"frame_stride": 4, "region_size": 10, "first_frame": 20, "downscale": 2}
    [task] = load_tasks(folder, **options)
    assert task == load_task(folder / "a.npy", folder / "a.csv", **options)
    assert task.footage.shape == (20, 120, 160)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stages": 1}, "stages must be"),
        ({"frame_stride": 0}, "frame_stride"),
        ({"frame_stride": 50}, "frame_stride 50 keeps 1"),
        ({"region_size": 500}, "larger than the 320×240 frame"),
        ({"max_gap": -1}, "max_gap must be"),
        ({"y_axis": "left"}, "y_axis must be"),
        ({"strict": "no"}, "strict must be"),
    ],
)
def test_bad_options_are_refused(add_clip, wander, options, message):
    with pytest.raises(InputError, match=message):
        load_tasks(add_clip("a", wander(20)), **options)


def test_a_folder_with_no_clips_is_refused(add_clip, wander, tmp_path):
    with pytest.raises(InputError, match="holds no clips"):
        load_tasks(tmp_path)
    with pytest.raises(InputError, match=r"is a file.*load_task "):
        load_tasks(add_clip("a", wander(20)) / "a.npy")
    with pytest.raises(TypeError, match="unexpected keyword argument 'stride'"):
        load_tasks(tmp_path, stride=2)


@pytest.mark.slow
def test_real_clips_are_split_at_their_cuts(data, tmp_path):
    for name in ("V_BIRD_001", "V_DRONE_045"):
        for path in (data / "flights").glob(f"{name}*"):
            (tmp_path / path.name).symlink_to(path)
    pytest.importorskip("matio")
    tasks = load_tasks(tmp_path, strict=True)
    assert {task.clip for task in tasks} == {"V_BIRD_001", "V_DRONE_045"}
    birds = [task for task in tasks if task.clip == "V_BIRD_001"]
    assert not [span for span in spans(birds) if span[0] < 54 <= span[1]]
    optimal, ahead, greedy = costs(tasks[-1])
    assert ahead <= 1.1 * optimal < 1.2 * optimal < greedy

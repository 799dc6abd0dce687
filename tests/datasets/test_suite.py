"""Published scores depend on the digests here. A change to a task takes a new suite name."""

import json
import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from agents import Greedy, Lookahead, evaluate
from dragonfly_env import InputError, Task, load_suite, load_task
from dragonfly_env.suite.suite import _manifest
from dragonfly_env.utils.cache import digest
from examples.visual_v1 import VisualV1

PINNED = {
    "train": (1000, "05f2a2526f7f037bf8546911dc360320"),
    "validation": (50, "2defc69509e2a8380b0597ba0f01d351"),
    "flights": (100, "418eb1c380e16d03921fca61e22d39ee"),
    "scenery": (100, "3269efe9fcbdc6f3e6a80d1e1fc65952"),
    "distractors": (100, "e8981acf20e630ac7723abacadf34aec"),
    "shake": (100, "43af5e008993257dee5dadc0d3c3bc32"),
}
PINNED_V2 = {
    "blank": "373e42aa414eb1572e774c3160c1924e",
    "plain": "9a39496281e16dbb0a10b481d21def2c",
    "distractors": "ae205901b882c39b2225539757908b3a",
    "shake": "4b12a3484920277e4a99610db84ea202",
    "wild": "6f8504c18552bf719778935c5f0f8b79",
}
PINNED_MANIFEST = "5755c23180f39dcbcd7bc6648692a30a"
# One clip with a single object, and one whose boxes are linked into several.
SAMPLE_CLIPS = ("V_BIRD_021", "V_DRONE_045")
PINNED_SAMPLE = "386d834cdc2557acafd05025259e8c0e"


@pytest.fixture(scope="module")
def suite():
    return VisualV1()


@pytest.mark.slow
def test_the_builtin_tasks_are_pinned(suite):
    found = {name: (len(suite[name]), digest([t.key for t in suite[name]])) for name in PINNED}
    assert found == PINNED
    assert suite["train"][123] == Task.builtin(123, scenery=23)
    assert suite["validation"][13] == Task.builtin(1013, scenery=103)
    assert suite["flights"][47] == Task.builtin(2047, scenery=47)
    assert suite["shake"][47] == Task.builtin(2047, scenery=207, **suite.looks["shake"])


@pytest.mark.slow
def test_the_tasks_of_visual_v2_are_pinned(suite):
    game = load_suite("visual-v2")
    roles = "train", "validation", "test"
    found = {
        look: digest([t.key for r in roles for t in game[f"{look}-{r}"]]) for look in game.looks
    }
    assert (found, len(game)) == (PINNED_V2, 15)
    assert (game["plain-train"], game["shake-test"]) == (suite["train"], suite["shake"])
    assert game["wild-test"][47] == Task.builtin(2047, scenery=207, distractors=3, shake=0.25)
    assert game["blank-validation"][13] == Task.builtin(1013, scenery=103, clutter=0)


@pytest.mark.slow
@pytest.mark.parametrize("look", PINNED_V2)
def test_one_scene_of_each_look_is_pinned(look):
    """OpenCV's versions draw a few pixels differently."""
    game = load_suite("visual-v2")
    env = gym.make(game.env_id, task=game[f"{look}-test"][0], **game.observation)
    scene, _ = env.reset(options={"stage": 1})
    with np.load(Path(__file__).parents[1] / "fixtures" / "visual-v2.npz") as pinned:
        errors = np.abs(scene[[0, 5]].astype(int) - pinned[look])
    assert (errors.mean() < 0.2, errors.max() <= 8) == (True, True)


@pytest.mark.slow
def test_paired_splits_share_their_flights_and_no_others_do(suite):
    flights = {name: [task.targets.tobytes() for task in suite[name]] for name in PINNED}
    assert all(flights[name] == flights["flights"] for name in suite.test_splits)
    assert len({*flights["train"], *flights["validation"], *flights["flights"]}) == 1150


def test_it_is_lazy_and_read_only(monkeypatch):
    suite = load_suite()
    with monkeypatch.context() as patch:
        patch.delattr(Task, "builtin")
        assert ("plain-train" in suite, "real-test" in suite, len(suite)) == (True, False, 15)
    suite["plain-validation"].clear()
    assert len(pickle.loads(pickle.dumps(suite))["plain-validation"]) == 50
    with pytest.raises(TypeError):
        suite["train"] = []
    with pytest.raises(KeyError, match="data="):
        suite["real-test"]
    with pytest.raises(InputError, match="'visual-v2', 'live-v1', not 'visual-v9'"):
        load_suite("visual-v9")


def test_its_observation_makes_the_env(suite):
    env = gym.make(suite.env_id, task=suite["validation"], **suite.observation)
    assert env.observation_space.shape == (6, 64, 64)


def test_the_real_tasks_are_pinned_and_their_splits_keep_apart():
    manifest = _manifest()
    assert digest(json.dumps(manifest)) == PINNED_MANIFEST
    splits = "real-train", "real"
    train, test = ({(name[:-3], int(name[-3:])) for name in manifest[split]} for split in splits)
    assert not train & test
    # Neighbors on either side of a split were checked to show different places.
    neighbors = {(kind, n) for kind, n in test if {(kind, n - 1), (kind, n + 1)} & train}
    assert neighbors <= {("V_BIRD_", 23), ("V_DRONE_", 26), ("V_DRONE_", 53), ("V_HELICOPTER_", 18)}


@pytest.mark.slow
def test_real_tasks_are_built_as_pinned(data, monkeypatch):
    pytest.importorskip("matio")
    manifest = _manifest()
    monkeypatch.setitem(manifest, "real", {name: manifest["real"][name] for name in SAMPLE_CLIPS})
    suite = VisualV1(data / "flights")
    tasks = suite["real"]
    assert digest([task.key for task in tasks]) == PINNED_SAMPLE
    assert suite.test_splits[-1] == "real"
    assert load_suite("visual-v2", data / "flights")["real-test"] == tasks

    first, stride, stages, region_size = manifest["real"]["V_DRONE_045"]["tasks"][-1]
    options = {"first_frame": first, "stop_frame": first + stride * stages, "frame_stride": stride}
    clip = data / "clips/drone_045"
    text = load_task(f"{clip}.mp4", f"{clip}.txt", region_size=region_size, **options)
    assert tasks[-1].targets.tolist() == text.targets.tolist()
    for task in tasks:
        env = gym.make("DragonflyTrack-v0", task=task)
        ahead, greedy = evaluate(Lookahead(env, depth=5), env), evaluate(Greedy(env), env)
        assert ahead.cost <= 1.1 * ahead.optimal_cost
        assert greedy.cost > 1.2 * ahead.optimal_cost


@pytest.mark.slow
def test_a_missing_or_altered_file_is_named(data, tmp_path):
    clips = tmp_path / "Data/Video_V"
    clips.mkdir(parents=True)
    for path in (data / "flights").iterdir():
        (clips / path.name).symlink_to(path)
    (clips / "V_BIRD_007.mp4").unlink()
    (clips / "V_DRONE_002_LABELS.mat").unlink()
    (clips / "V_DRONE_002_LABELS.mat").write_text("edited")
    with pytest.raises(InputError, match=r"Missing: V_BIRD_007.mp4\. Altered: V_DRONE_002_LABELS"):
        load_suite(data=tmp_path)


def test_a_folder_without_the_clips_says_where_to_get_them(tmp_path):
    with pytest.raises(InputError, match=r"V_AIRPLANE_001.mp4.* and 366 more.*Drone-detection"):
        load_suite(data=tmp_path)

import pickle
import warnings
from functools import partial

import cv2
import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

from agents import evaluate
from dragonfly_env import (
    FrameCacheWarning,
    InputError,
    Task,
    disk_cache,
    frame_cache,
    labeled_states,
    load_task,
    scene_cache,
)
from dragonfly_env.codes import GaborCode, ImageEncoder
from dragonfly_env.features import FeatureSource, thumbnails
from dragonfly_env.vector import VectorTrackEnv
from dragonfly_env.wrappers import (
    FeatureObservation,
    NoiseObservation,
    PixelObservation,
    RegionObservation,
    SceneObservation,
)

SCENE = "DragonflyTrackScene-v0"


@pytest.fixture
def empty_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("DRAGONFLY_CACHE", str(tmp_path / "cache"))
    scene_cache.clear()
    frame_cache.clear()


def crop_and_resize(frame, left, top, side, size):
    """The square at this corner, black beyond the frame, by OpenCV's area averaging. All three
    lengths are in parts of a pixel, `2 * size` to each, so that the square can start within one."""
    fine = frame.repeat(2 * size, axis=0).repeat(2 * size, axis=1).astype(np.float32)
    fine = cv2.copyMakeBorder(fine, side, side, side, side, cv2.BORDER_CONSTANT, value=0)
    square = fine[side + top : 2 * side + top, side + left : 2 * side + left]
    return cv2.resize(square, (size, size), interpolation=cv2.INTER_AREA)


@pytest.mark.parametrize(
    ("region_size", "size", "span", "color"),
    [
        *[(10, 8, 4, False), (3, 12, 2, False), (7, 9, 3, True)],  # A move is whole pixels.
        *[(7, 8, 3, False), (11, 5, 2, True), (9, 6, 8, True)],
    ],
)
def test_the_scene_is_a_crop_and_resize_of_the_frames(make_task, region_size, size, span, color):
    task = make_task(stages=4, width=37, height=29, region_size=region_size, color=True)
    env = gym.make(SCENE, task=task, preview=2, past=2, size=size, span=span, color=color)
    scenario, frames = env.unwrapped.scenario, task.footage.load(color=color)
    pixel = 2 * span * region_size
    last = scenario.model.n_states - 1
    corners = [0, task.lattice.columns - 1, last // 2, last + 1 - task.lattice.columns, last]
    for stage, state in zip([0, 1, 2, 3, 0], corners, strict=True):
        middles = scenario.centers[[0, state]] - region_size // 2 + region_size / 2
        first, wanted = 2 * size * (middles - span * region_size / 2)
        left, top = (first + np.floor((wanted - first) / pixel + 0.5) * pixel).astype(int)
        assert np.abs([left, top] - wanted).max() <= (pixel / 2 if size % span else 0)
        shown = frames[np.clip(np.arange(stage - 2, stage + 3), 0, 3)]
        expected = np.array([crop_and_resize(f, left, top, size * pixel, size) for f in shown])
        if color:
            expected = expected.transpose(0, 3, 1, 2).reshape(-1, size, size)
        assert np.abs(env.source.one(scenario, stage, state) - expected).max() <= 0.51


@pytest.mark.parametrize("size", [10, 32, 46, 64, 130])
def test_at_full_resolution_the_scene_is_a_crop_from_every_state(make_task, size):
    task = make_task(stages=3, width=75, height=41, region_size=4)
    env = gym.make(SCENE, task=task, preview=1, size=size, span=size / 4)
    scenario, padded = (
        env.unwrapped.scenario,
        np.pad(task.frames[1:], [(0, 0), *[(size, size)] * 2]),
    )
    corners = scenario.centers + size // 2
    expected = [padded[:, y : y + size, x : x + size] for x, y in corners]
    assert np.array_equal(env.source.batch(scenario, 1, range(len(corners))), expected)


@pytest.mark.parametrize(
    "options", [{}, {"distractors": 6, "shake": 0.3}, {"distractors": 3, "color": True}]
)
def test_a_built_in_scene_matches_its_whole_frames(options):
    env = gym.make(SCENE, task=2, scenery=0, **options)
    task, color = env.unwrapped.task, options.get("color", False)
    plain = Task(task.footage.load(color=color), task.targets, region_size=110)
    start = {"stage": 26, "position": task.lattice.positions[27]}
    ours = env.reset(options=start)[0].astype(int)
    theirs = gym.make(SCENE, task=plain, color=color).reset(options=start)[0]
    assert np.abs(ours - theirs).max() <= 2
    assert np.abs(ours - theirs).mean() < 0.15


def test_the_id_passes_both_checkers(make_task):
    from stable_baselines3.common.env_checker import check_env as check_for_sb3

    env = gym.make(SCENE, task=make_task())
    assert env.observation_space == gym.spaces.Box(0, 255, (6, 64, 64), np.uint8)
    with pytest.warns(UserWarning, match="different from the unwrapped"):
        check_env(env)
    check_for_sb3(env)


@pytest.mark.parametrize("options", [{}, {"append": "stage", "color": True, "past": 1}])
def test_region_sizes_mix_and_the_vector_env_equals_single_ones(make_task, options):
    options |= {"task": [make_task(seed, region_size=7 + seed) for seed in range(3)], "size": 16}
    native = gym.make_vec(SCENE, 4, **options)
    plain = gym.make_vec(SCENE, 4, vectorization_mode="sync", **options)
    assert data_equivalence(native.reset(seed=1)[0], plain.reset(seed=1)[0], exact=True)
    for actions in np.random.default_rng(0).integers(5, size=(15, 4)):
        assert data_equivalence(native.step(actions)[:4], plain.step(actions)[:4], exact=True)
    mixed = gym.make("DragonflyTrack-v0", task=options["task"])
    assert NoiseObservation(mixed, size=9).reset()[0].shape == (9,)
    with pytest.raises(InputError, match="SceneObservation takes"):
        PixelObservation(mixed)


@pytest.mark.parametrize("env_id", [SCENE, "DragonflyTrackGame-v0"])
@pytest.mark.parametrize("options", [{"color": True}, {"encoder": GaborCode(tile_size=2)}])
def test_channels_last_moves_the_channels_of_one_env_and_of_many(make_task, env_id, options):
    options = {"task": make_task(), "size": 16, **options}
    for make in (gym.make, partial(gym.make_vec, num_envs=3)):
        first, last = make(env_id, **options), make(env_id, channels_last=True, **options)
        assert np.array_equal(np.moveaxis(first.reset(seed=0)[0], -3, -1), last.reset(seed=0)[0])
        action = first.action_space.sample()
        expected, seen = first.step(action)[0], last.step(action)[0]
        assert np.array_equal(np.moveaxis(expected, -3, -1), seen)
        assert seen in last.observation_space


def test_only_an_env_that_asks_for_channels_last_records_it(make_task):
    env = gym.make("DragonflyTrack-v0", task=make_task(), preview=5)
    plain, last = (SceneObservation(env, channels_last=each).spec for each in (False, True))
    assert "channels_last" not in plain.additional_wrappers[0].kwargs
    assert gym.make(last).observation_space.shape == (64, 64, 6)


def test_a_scene_with_its_channels_last_can_be_resized_and_scored(make_task):
    env = gym.make(SCENE, task=make_task(), channels_last=True)
    resized = gym.wrappers.ResizeObservation(env, (84, 84))
    assert resized.reset()[0].shape == (84, 84, 6)
    assert evaluate(lambda scene: 4, resized).cost == evaluate(lambda scene: 4, env).cost


def test_labeled_states_show_the_scene(make_task):
    env = gym.make(SCENE, task=make_task(), size=16)
    batch = next(batch for batch in labeled_states(env) if batch.stage == 2)
    position = env.unwrapped.scenario.centers[batch.states[-1]]
    seen, _ = env.reset(options={"stage": 2, "position": position})
    assert np.array_equal(batch.observations[-1], seen)


def test_an_encoder_gets_batches_and_a_bounded_cache(make_task):
    sizes = []

    def means(scenes):
        sizes.append(len(scenes))
        return scenes.mean(axis=(2, 3))

    pixels = gym.make(SCENE, task=make_task(), size=16)
    coded = SceneObservation(pixels.unwrapped, size=16, encoder=means, batch_size=5)
    scenario, states = pixels.unwrapped.scenario, np.arange(12)
    expected = pixels.source.batch(scenario, 1, states).mean(axis=(2, 3)) / 255
    for _ in range(2):
        np.testing.assert_allclose(coded.source.batch(scenario, 1, states), expected, rtol=1e-5)
    assert sizes == [2, 5, 5, 2]
    tight = SceneObservation(pixels.unwrapped, size=16, encoder=means, cache_bytes=2000)
    tight.source.batch(scenario, 1, states)
    assert 0 < tight.source.cache.nbytes <= 2000


def test_cached_features_follow_a_change_to_the_models_weights(make_task):
    gain = np.ones(1, np.float32)
    encoder = ImageEncoder(lambda picture: gain * picture, remove_shared="never")
    env = gym.make(SCENE, task=make_task(), size=16, encoder=encoder)
    before, fingerprint = env.reset()[0], env.source.fingerprint
    gain *= 2
    np.testing.assert_allclose(env.reset()[0], 2 * before, rtol=1e-5)
    assert env.source.fingerprint != fingerprint


@pytest.fixture
def video_tasks(tmp_path):
    rng = np.random.default_rng(0)
    np.save(tmp_path / "clip.npy", rng.integers(0, 256, (20, 40, 48), np.uint8))
    rows = "".join(f"{10 + frame},{30 - frame}\n" for frame in range(20))
    (tmp_path / "track.csv").write_text("x,y\n" + rows)
    files = tmp_path / "clip.npy", tmp_path / "track.csv"
    return [load_task(*files, region_size=8 + stride, frame_stride=stride) for stride in (1, 3)]


def all_scenes(tasks):
    env = gym.make(SCENE, task=tasks, size=16, past=1)
    return np.concatenate([batch.observations for batch in labeled_states(env)])


def test_a_video_in_chunks_gives_the_same_and_no_whole_frame_is_kept(
    video_tasks, empty_caches, monkeypatch
):
    monkeypatch.setattr(thumbnails, "_CHUNK_BYTES", 300)
    monkeypatch.setattr(scene_cache, "max_bytes", 1500)
    chunked = all_scenes(video_tasks)
    assert len(frame_cache) == 0
    assert 0 < scene_cache.nbytes <= 1500
    monkeypatch.undo()
    in_memory = [Task(t.frames, t.targets, region_size=t.region_size) for t in video_tasks]
    assert np.array_equal(chunked, all_scenes(in_memory))


@pytest.mark.parametrize("num_envs", [1, 3])
def test_with_no_room_in_either_cache_an_episode_costs_one_pass(
    video_tasks, empty_caches, monkeypatch, num_envs
):
    def play():
        envs = gym.make_vec(SCENE, num_envs, task=video_tasks[0], size=16, preview=1)
        scenes = [envs.reset(seed=0)[0]]
        for env in range(1, num_envs):
            mask = np.arange(num_envs) == env
            scenes.append(envs.reset(options={"stage": 6 * env, "reset_mask": mask})[0])
        return scenes + [envs.step([4] * num_envs)[0] for _ in range(19 if num_envs == 1 else 7)]

    monkeypatch.setenv("DRAGONFLY_CACHE_GIB", "0")
    expected, shrunk, stream = play(), [], thumbnails._make
    scene_cache.clear()
    monkeypatch.setattr(thumbnails, "_CHUNK_BYTES", 300)
    monkeypatch.setattr(scene_cache, "max_bytes", 1400 * num_envs)
    monkeypatch.setattr(thumbnails, "_make", lambda b: (shrunk.append(0) or f for f in stream(b)))
    assert np.array_equal(play(), expected)
    assert 20 <= len(shrunk) <= 20 * num_envs


def test_a_source_that_wraps_the_scene_is_followed(make_task):
    plain = gym.make(SCENE, task=make_task(), size=16)

    class Inverted(FeatureSource):
        space = plain.observation_space

        def one(self, scenario, stage, state):
            return 255 - plain.source.one(scenario, stage, state)

    env = RegionObservation(plain.unwrapped, Inverted())
    for seen in env.reset()[0], VectorTrackEnv(env, num_envs=2).reset()[0][1]:
        assert np.array_equal(seen, 255 - plain.reset()[0])


def test_the_disk_serves_a_second_process_and_damage_is_mended(
    video_tasks, empty_caches, monkeypatch
):
    passes, stream = [], thumbnails._make
    monkeypatch.setattr(thumbnails, "_make", lambda batch: passes.append(0) or stream(batch))

    def anew():
        scene_cache.clear()
        return all_scenes(video_tasks)

    first = anew()
    assert np.array_equal(anew(), first)
    assert len(passes) == 1
    for file in disk_cache.folder.glob("*/*"):
        file.write_bytes(file.read_bytes()[:-1] + bytes([file.read_bytes()[-1] ^ 1]))
    assert np.array_equal(anew(), first)
    damaged = len(passes)
    assert damaged > 1
    monkeypatch.setattr(thumbnails, "_versions", lambda: ("another OpenCV",))
    anew()
    assert len(passes) == damaged + 1


def test_a_cache_that_cannot_be_written_changes_nothing(video_tasks, tmp_path, monkeypatch):
    expected = all_scenes(video_tasks)
    scene_cache.clear()
    monkeypatch.setenv("DRAGONFLY_CACHE", str(tmp_path / "track.csv" / "cache"))
    assert np.array_equal(all_scenes(video_tasks), expected)


@pytest.mark.slow
def test_workers_prepare_every_task(make_task, empty_caches, monkeypatch):
    env = gym.make(SCENE, task=[make_task(seed) for seed in range(8)], size=16).prepare(workers=2)
    monkeypatch.setattr(thumbnails, "_make", None)
    copy = pickle.loads(pickle.dumps(env))
    assert len({copy.reset(options={"task_index": i})[0].tobytes() for i in range(8)}) == 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "size"),
        ({"span": 0}, "span"),
        ({"past": -1}, "past"),
        ({"size": 1024, "preview": 100}, "limit"),
        ({"size": 1024, "span": 0.1}, "enlarge"),
        ({"encoder": lambda scenes: scenes}, "must map pictures"),
        ({"encoder": lambda scenes: scenes[:, 0, 0], "channels_last": True}, "gives a vector"),
        ({"channels_last": "yes"}, "channels_last"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        gym.make(SCENE, **options)


def test_the_chase_has_no_scene():
    with pytest.raises(InputError, match="DragonflyTrack"):
        SceneObservation(gym.make("DragonflyChase-v0"))


def test_region_wrappers_warn_at_once_if_the_frames_cannot_fit():
    many, few = (gym.make("DragonflyTrack-v0", task=range(count)) for count in (100, 70))
    for env, options in ((many, {}), (few, {"color": True})):
        with pytest.warns(FrameCacheWarning, match="SceneObservation"):
            PixelObservation(env, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        PixelObservation(few), NoiseObservation(many), SceneObservation(many)


def test_encoders_that_answer_noise_alike_have_different_fingerprints(make_env):
    def blocks(test):
        env = FeatureObservation(make_env(), lambda r: test(r.reshape(len(r), 2, -1).mean(axis=2)))
        return env.source

    sources = [blocks(test) for test in (lambda m: m < 0.3, lambda m: m > 0.7, lambda m: m < 0.27)]
    assert len({source.legacy_fingerprint for source in sources}) == 1
    assert len({source.fingerprint for source in sources}) == 3

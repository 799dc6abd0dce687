import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

from dragonfly_env import InputError, scene_cache
from dragonfly_env.codes import GaborCode, SparseCode
from dragonfly_env.codes.sparse_code import METHODS
from dragonfly_env.features import thumbnails

SCENE, GAME = "DragonflyTrackScene-v0", "DragonflyTrackGame-v0"


def coded_directly(scenes, code):
    """Each tile of each channel of each scene by itself, with the last ones padded."""
    size = code.tile_size
    extra = (0, -scenes.shape[-1] % size)
    scenes = np.pad(scenes / np.float32(255), [(0, 0), (0, 0), extra, extra], "reflect")
    count, side = len(scenes), scenes.shape[-1] // size
    maps = np.empty((count, scenes.shape[1] * code.atoms, side, side), np.float32)
    for row, column in np.ndindex(side, side):
        tiles = scenes[..., row * size : (row + 1) * size, column * size : (column + 1) * size]
        maps[..., row, column] = code(tiles.reshape(-1, size, size)).reshape(count, -1)
    return maps


def assert_is_coded_directly(code, task, stages, **options):
    coded, plain = (gym.make(SCENE, task=task, encoder=each, **options) for each in (code, None))
    scenario = plain.unwrapped.scenario
    states = np.linspace(0, scenario.model.n_states - 1, 7).astype(int)
    for stage in stages:
        maps = coded.source.batch(scenario, stage, states)
        assert maps[0] in coded.observation_space
        expected = coded_directly(plain.source.batch(scenario, stage, states), code)
        assert np.array_equal(maps, expected)


@pytest.mark.parametrize(
    "options",
    [
        {"size": 16, "span": 4, "preview": 2},
        {"size": 16, "span": 4, "preview": 0, "past": 3},
        {"size": 12, "span": 3, "preview": 1, "past": 1, "color": True},
        {"size": 16, "span": 2},  # A move is two tiles.
        {"size": 4, "span": 1},
        {"size": 16, "span": 8},  # A move is half a tile.
        {"size": 18, "span": 4.5},  # The scene ends within a tile.
    ],
)
@pytest.mark.parametrize("region_size", [10, 7])
def test_the_map_is_the_code_of_each_tile_of_the_scene(make_task, region_size, options):
    task = make_task(region_size=region_size, color=True)
    assert_is_coded_directly(GaborCode(1.5, tile_size=4), task, range(6), **options)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("center", [False, True])
def test_a_black_tile_has_the_zero_code_that_stands_beyond_the_frame(method, center):
    code = GaborCode(2, tile_size=4, method=method, center=center)
    assert not code(np.zeros((1, 4, 4))).any()


@pytest.mark.parametrize("cache_bytes", [0, 2**20])
def test_a_long_task_is_coded_in_blocks(make_task, monkeypatch, cache_bytes):
    monkeypatch.setattr(thumbnails, "_CHUNK_BYTES", 4000)
    options = {"size": 8, "span": 2, "past": 2, "preview": 3, "cache_bytes": cache_bytes}
    task, stages = make_task(stages=70), [0, 30, 31, 32, 33, 63, 64, 69]
    assert_is_coded_directly(GaborCode(tile_size=4), task, stages, **options)
    scene_cache.clear()


@pytest.mark.parametrize("options", [{}, {"past": 3, "preview": 0}])
def test_the_game_codes_no_tile_twice_and_shows_its_clock(monkeypatch, options):
    code, seen, encode = GaborCode(tile_size=8), [], SparseCode.__call__
    coded, plain = (
        gym.make(GAME, task=2, scenery=0, lose_at=None, **options, **more)
        for more in ({"encoder": code}, {"clock": False})
    )
    with monkeypatch.context() as patch:
        patch.setattr(SparseCode, "__call__", lambda c, t: seen.extend(t) or encode(c, t))
        maps = np.array([coded.reset()[0], *(coded.step(step % 5)[0] for step in range(29))])
    scenes = np.array([plain.reset()[0], *(plain.step(step % 5)[0] for step in range(29))])
    assert len(np.unique(seen, axis=0)) == len(seen) <= 30 * 13 * 8
    assert np.array_equal(maps[::7, :-1], coded_directly(scenes[::7], code))
    assert (np.arange(29, -1, -1) / 32 == maps[:, -1].T).all()


@pytest.mark.parametrize("options", [{}, {"append": "stage", "size": 10}])
def test_the_vector_env_equals_single_ones(make_task, options):
    tasks = [make_task(seed, region_size=8 + seed) for seed in range(3)]
    options = {"task": tasks, "size": 16, "span": 4, "encoder": GaborCode(tile_size=4), **options}
    native = gym.make_vec(GAME, 4, **options)
    plain = gym.make_vec(GAME, 4, vectorization_mode="sync", **options)
    assert data_equivalence(native.reset(seed=1)[0], plain.reset(seed=1)[0], exact=True)
    for actions in np.random.default_rng(0).integers(5, size=(15, 4)):
        assert data_equivalence(native.step(actions)[:4], plain.step(actions)[:4], exact=True)


def test_a_copy_gives_the_same_maps_and_other_settings_have_other_fingerprints(make_task):
    def make(code, **options):
        return gym.make(GAME, task=make_task(), size=16, span=4, encoder=code, **options)

    code = GaborCode(tile_size=4)
    env = make(code)
    env.reset()[0][:] = 7
    assert np.array_equal(env.reset()[0], pickle.loads(pickle.dumps(env)).reset()[0])
    others = make(code, clock=False), make(code, past=1), make(GaborCode(tile_size=4, seed=1))
    assert len({each.source.fingerprint for each in (env, *others)}) == 4


def test_a_map_that_is_too_large_is_refused():
    with pytest.raises(InputError, match="limit of 64 MiB"):
        gym.make(SCENE, size=256, encoder=GaborCode(256, tile_size=8))

import copy
import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode

from dragonfly_env import InputError
from dragonfly_env.envs import TrackEnv
from dragonfly_env.vector import VectorTrackEnv
from dragonfly_env.wrappers import (
    FeatureObservation,
    PixelObservation,
    RegretInfo,
    VectorRegretInfo,
)

CASES = {
    "one task": ("DragonflyTrack-v0", "one", {}),
    "tasks of several sizes": ("DragonflyTrack-v0", "several", {"preview": 3}),
    "random starts": ("DragonflyTrack-v0", "one", {"random_start": True}),
    "slip": ("DragonflyTrack-v0", "several", {"slip": 0.3, "distance": "absolute"}),
    "known and random targets": ("DragonflyTrack-v0", "mixed", {}),
    "several region sizes": ("DragonflyTrack-v0", "scales", {"preview": 2}),
    "a long preview": ("DragonflyTrack-v0", "scales", {"preview": 20}),
    "a time limit": ("DragonflyTrack-v0", "mixed", {"max_episode_steps": 3}),
    "losing": ("DragonflyTrack-v0", "scales", {"lose_at": 1.5}),
    "losing with slip": ("DragonflyTrack-v0", "several", {"lose_at": 1.5, "slip": 0.3}),
    "the game": ("DragonflyTrackGame-v0", "scales", {"lose_at": 2, "random_start": True}),
    "pixels": ("DragonflyTrackPixels-v0", "several", {"view": 3, "append": "stage"}),
    "codes": ("DragonflyTrackOvercomplete-v0", "several", {"append": "state"}),
}


@pytest.fixture
def tasks(make_task, random_task):
    several = [make_task(1, stages=3), make_task(2, width=90), make_task(3, stages=4, height=20)]
    return {
        "one": make_task(),
        "several": several,
        "mixed": [*several, random_task],
        "scales": [*several, make_task(4, region_size=7), make_task(5, region_size=3)],
    }


def play(envs):
    rng = np.random.default_rng(0)
    steps = [envs.reset(seed=7)]
    for _ in range(25):
        steps.append(envs.step(rng.integers(0, 5, 4)))
        ended = steps[-1][2] | steps[-1][3]
        if envs.metadata["autoreset_mode"] is AutoresetMode.DISABLED and ended.any():
            steps.append(envs.reset(options={"reset_mask": ended}))
    steps.append(envs.reset(options={"task_index": 0, "stage": 1}))
    steps += [envs.step(rng.integers(0, 5, 4)), envs.reset(seed=[5, 1, None, 2])]
    return steps


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("with_regret", [False, True])
@pytest.mark.slow
def test_it_equals_single_envs_across_episode_ends(tasks, case, mode, with_regret):
    env_id, kind, options = CASES[case]
    options = {"task": tasks[kind], **options}
    native = gym.make_vec(env_id, 4, autoreset_mode=mode, **options)
    assert isinstance(native, VectorTrackEnv)
    assert native.metadata["autoreset_mode"] is mode
    singles = gym.make_vec(
        env_id,
        4,
        "sync",
        {"autoreset_mode": mode},
        [partial(RegretInfo, discount=0.5, q_values=True)] * with_regret,
        **options,
    )
    assert native.observation_space == singles.observation_space
    ours, theirs = (
        play(VectorRegretInfo(native, discount=0.5, q_values=True) if with_regret else native),
        play(singles),
    )
    assert any(len(step) == 5 and step[2].any() for step in ours)
    for our_step, their_step in zip(ours, theirs, strict=True):
        # A code is the same to rounding, whatever it was batched with.
        assert data_equivalence(our_step, their_step, exact=case != "codes")


def test_a_steps_missing_regions_are_encoded_in_one_batch(make_env):
    batches = []

    def encoder(regions):
        batches.append(len(regions))
        return regions[:, 0]

    envs = VectorTrackEnv(FeatureObservation(make_env(), encoder), num_envs=8)
    batches.clear()
    for _ in range(2):
        envs.reset(seed=0)
        infos = envs.step(np.arange(8) % 5)[4]
    assert batches == [1, len(set(infos["state"]))]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_in_mid_episode_goes_on_alike(tasks, duplicate):
    envs = gym.make_vec("DragonflyTrack-v0", 2, task=tasks["mixed"])
    envs.reset(seed=0)
    envs.step([1, 2])
    runs = [[e.step([0, 3]) for _ in range(9)] for e in (duplicate(envs), envs)]
    assert data_equivalence(*runs, exact=True)


def test_it_renders_each_env(make_env):
    envs = VectorTrackEnv(make_env(render_mode="rgb_array"), num_envs=2)
    single = make_env(render_mode="rgb_array")
    envs.reset()
    single.reset()
    assert data_equivalence(envs.render(), (single.render(),) * 2, exact=True)
    assert envs.action_masks().tolist() == [single.action_masks().tolist()] * 2


def test_misuse_is_refused(make_env):
    envs = VectorTrackEnv(make_env(), num_envs=2)
    with pytest.raises(gym.error.ResetNeeded):
        envs.step([0, 0])
    envs.reset()
    for actions in ([0, 5], [-1, 0], [0], [0.0, 1.0]):
        with pytest.raises(InputError, match="2 whole numbers from 0 to 4"):
            envs.step(actions)
    for seed in (-1, 1.5, [0, "a"], [1]):
        with pytest.raises(InputError, match="seed must be"):
            envs.reset(seed=seed)
    with pytest.raises(InputError, match="can't apply ClipReward"):
        VectorTrackEnv(gym.wrappers.ClipReward(make_env(), -1, 0), num_envs=2)
    with pytest.raises(InputError, match="can't apply Own"):
        VectorTrackEnv(type("Own", (TrackEnv,), {"step": lambda *_: None})(), num_envs=2)


def test_nothing_runs_until_every_env_has_been_reset(make_env):
    envs = VectorTrackEnv(make_env(render_mode="rgb_array"), num_envs=2)
    for mask in ([False, True], [True, False]):
        for call in (partial(envs.step, [0, 0]), envs.action_masks, envs.render):
            with pytest.raises(gym.error.ResetNeeded, match="env 0"):
                call()
        envs.reset(options={"reset_mask": np.array(mask)})
    assert envs.step([0, 0])[4]["stage"].tolist() == [1, 1]


@pytest.mark.parametrize("slip", [0, 0.2])
def test_tables_and_scenarios_are_dropped_past_their_bounds(monkeypatch, slip):
    options = {"task": range(10**6), "slip": slip, "max_episode_steps": 2}
    expected = play(gym.make_vec("DragonflyTrack-v0", 4, "sync", **options))
    monkeypatch.setattr("dragonfly_env.vector._MAX_TABLE_BYTES", 1)
    monkeypatch.setattr("dragonfly_env.envs.track._MAX_BYTES_AMONG_MANY", 50_000)
    envs = gym.make_vec("DragonflyTrack-v0", 4, **options)
    assert data_equivalence(play(envs), expected, exact=True)
    assert envs._stages.size <= 9 * 30
    assert len(envs.scenarios._posed) <= 3


@pytest.mark.parametrize("method", ["observation", "step", "reset"])
def test_a_subclass_whose_own_method_would_be_skipped_is_refused(make_env, method):
    own = type("Own", (PixelObservation,), {method: lambda self, *_: None})
    with pytest.raises(InputError, match="can't apply Own"):
        VectorTrackEnv(own(make_env()), num_envs=2)
    VectorTrackEnv(type("Renamed", (PixelObservation,), {})(make_env()), num_envs=2)


def test_numbers_drawn_ahead_leave_each_envs_stream_as_it_was(tasks):
    runs = []
    for mode in ("vector_entry_point", "sync"):
        envs = gym.make_vec("DragonflyTrack-v0", 2, mode, task=tasks["several"])
        steps = [envs.reset(seed=0)]
        for count in (9, 14, 400, 5):
            steps += [envs.step([4, 1]) for _ in range(count)]
            # It draws an odd number of integers, which take half of a draw each.
            steps.append(envs.reset(options={"random_start": True, "stage": 1}))
        runs.append(steps)
    assert data_equivalence(*runs, exact=True)

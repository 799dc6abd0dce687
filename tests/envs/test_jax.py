import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

from dragonfly_env import InputError, Task, q_values

jax = pytest.importorskip("jax")
from dragonfly_env.jax import State, make  # noqa: E402

pytestmark = pytest.mark.slow
GAME, LIVE, SCENE = (f"DragonflyTrack{name}-v0" for name in ("Game", "Live", "Scene"))


def play(env, params, steps, count=3):
    """Mostly optimal play of several envs, in one compiled loop. Returns arrays by step and env."""

    def step(params, carried, key):
        observation, state = carried
        step_key, *keys = jax.random.split(key, 3)
        values = env.q_values(state, params)
        is_random = jax.random.uniform(keys[0]) < 0.25
        action = jax.numpy.where(is_random, jax.random.randint(keys[1], (), 0, 5), values.argmax())
        *carried, reward, done, info = env.step(step_key, state, action, params)
        return tuple(carried), (observation, state, values, action, reward, done, info["lost"])

    def run(key, params):
        keys = jax.random.split(key, steps)
        return jax.lax.scan(lambda *each: step(params, *each), env.reset(key, params), keys)[1]

    keys = jax.random.split(jax.random.key(0), count)
    return jax.tree.map(np.asarray, jax.jit(jax.vmap(run, (0, None)))(keys, params))


@pytest.mark.parametrize("case", ["game", "live", "mixed"])
def test_it_equals_the_gymnasium_env_through_resets(case, make_task):
    mixed = [
        make_task(1, color=True),
        make_task(2, stages=40, width=150, region_size=7, color=True),
    ]
    env_id, options = {
        "game": (GAME, {"task": [0, 1], "scenery": 0}),
        "live": (LIVE, {"task": [0, 1], "clutter": 0}),
        "mixed": (SCENE, {"task": mixed, "size": 21, "span": 5, "past": 1, "color": True}),
    }[case]
    env, params = make(env_id, discount=0.9, **options)
    single, played = gym.make(env_id, **options), play(env, params, 70)
    assert env.observation_space(params).contains(played[0][0, 0])
    assert set(played[1].task_index.ravel()) == {0, 1}
    assert played[5].any(axis=1).all()
    assert played[6].any() == (case != "mixed")
    for row in range(3):
        ended = True
        for step in range(70):
            scene, state, values, action, *outcome = jax.tree.map(lambda a: a[row, step], played)  # noqa: B023
            if ended:
                observation, info = single.reset(options={"task_index": state.task_index})
            assert state == (info["task_index"], info["stage"], info["state"])
            np.testing.assert_array_equal(scene, observation.transpose(1, 2, 0))
            np.testing.assert_allclose(values, q_values(single, info, discount=0.9), 1e-6, 1e-6)
            observation, reward, ended, _, info = single.step(action)
            assert outcome == [pytest.approx(reward), ended, info.get("lost", False)]


def test_an_action_slips_as_often_as_it_should_and_a_bad_one_gets_no_reward(make_task):
    env, params = make(SCENE, task=make_task(), slip=0.3, size=8)
    model = env.gym_env.unwrapped.model
    action, start = int(model.action_masks[model.start].argmax()), State(0, 0, model.start)
    step = jax.jit(jax.vmap(env.step, (0, None, None, None)))
    keys = jax.random.split(jax.random.key(0), 4000)
    assert (step(keys, start, action, params)[1].state == model.start).mean() == pytest.approx(
        0.3, abs=0.025
    )
    assert np.isnan([step(keys, start, bad, params)[2] for bad in (-1, 5)]).all()


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        (GAME, {"random_start": True}, "random_start"),
        (GAME, {"encoder": np.ravel}, "encoder"),
        (GAME, {"max_episode_steps": 5}, "max_episode_steps"),
        (GAME, {"channels_last": False}, "always last"),
        (GAME, {"task": range(10**9)}, "over 2 GiB"),
        (GAME, {"task": 0, "clutter": 0, "discount": 2}, "discount"),
        ("DragonflyTrackPixels-v0", {}, "only the scene"),
        (
            SCENE,
            {"task": Task(np.zeros((2, 9, 9), np.uint8), np.ones((2, 3, 2)), region_size=3)},
            "random",
        ),
    ],
)
def test_what_it_cant_follow_is_refused(env_id, options, message):
    with pytest.raises(InputError, match=message):
        make(env_id, **options)


def test_the_package_doesnt_import_it():
    code = "import sys, dragonfly_env; assert not {'jax', 'pandas', 'numba'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)

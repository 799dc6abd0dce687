import gymnasium as gym
import numpy as np
import pytest

from agents.hyperparameters import settings_for
from agents.representations import represent
from dragonfly_env.codes import GaborCode

NAMES = ["scene-pixels", "scene-centered", "scene-sparse", "scene-overcomplete", "scene-random"]


def test_the_first_two_maps_hold_the_scenes_own_pixels(make_env):
    env = make_env(preview=1)
    scene, pixels, centered = (represent(env, n).reset()[0] for n in ("scene", *NAMES[:2]))
    tiles = scene.reshape(2, 8, 8, 8, 8).transpose(1, 3, 0, 2, 4).reshape(8, 8, 2, 64) / 255
    np.testing.assert_allclose(pixels[..., :-1], tiles.reshape(8, 8, -1), atol=1e-6)
    tiles -= tiles.mean(axis=-1, keepdims=True)
    np.testing.assert_allclose(centered[..., :-1], tiles.reshape(8, 8, -1), atol=1e-6)


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_all_maps_get_the_same_settings(make_env, algorithm):
    spaces = [represent(make_env(preview=5), name).observation_space for name in NAMES]
    first, *others = (settings_for(algorithm, space) for space in spaces)
    assert first["policy_kwargs"]["features_extractor_class"] == "agents.sb3:TileNetwork"
    assert others == [first] * 4


@pytest.mark.slow
def test_the_largest_map_keeps_the_whole_replay_buffer_in_a_few_gigabytes(make_env):
    from agents.sb3 import SB3Agent

    env = represent(make_env(preview=5), "scene-overcomplete")
    model = SB3Agent(env, algorithm="dqn").model
    assert model.buffer_size == settings_for("dqn", env.observation_space)["buffer_size"]
    assert 2 * model.replay_buffer.observations.nbytes < 3e9


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"past": 3, "preview": 0, "clock": False}])
def test_the_network_reads_both_layouts_alike(make_task, one_thread, options):
    import torch

    from agents.sb3 import SB3Agent

    options = {"task": make_task(), "encoder": GaborCode(tile_size=8), **options}
    values = []
    for channels_last in (False, True):
        env = gym.make("DragonflyTrackGame-v0", channels_last=channels_last, **options)
        agent = SB3Agent(env, n_envs=2, n_steps=8, batch_size=16, device="cpu").learn(48)
        seen = torch.as_tensor(agent.prepare(env.reset(seed=0)[0][np.newaxis]))
        values.append(agent.model.policy.predict_values(seen).item())
    assert values[0] == pytest.approx(values[1], rel=1e-3)

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO

from agents.bench.registry import find_agent
from agents.sb3 import SB3Agent, SceneExtractor
from dragonfly_env import InputError, labeled_states
from dragonfly_env.wrappers import PixelObservation, SceneObservation

BRIEF = {"ppo": {"n_steps": 4, "batch_size": 64}, "dqn": {"learning_starts": 32}}


pytestmark = pytest.mark.usefixtures("one_thread")


def extract(scene, **options):
    extractor = SceneExtractor(gym.spaces.Box(0, 255, scene.shape, np.uint8), **options)
    return extractor(torch.tensor(scene[None]) / 255).numpy().reshape(-1, 16, 16)


def blurred(pictures, side):
    """Gaussian averages, a 32nd of the picture wide, around the middles of side × side cells."""
    length = pictures.shape[-1]
    middles = (np.arange(side) + 0.5) * length / side - 0.5
    weights = np.exp(-0.5 * ((np.arange(length) - middles[:, None]) / (length / 32)) ** 2)
    weights /= weights.sum(axis=1, keepdims=True)
    return weights @ pictures @ weights.T


@pytest.mark.parametrize(("frames", "channels", "size"), [(6, 1, 64), (5, 3, 45), (2, 1, 20)])
def test_the_stage_and_its_control_match_their_plain_statements(frames, channels, size):
    rng = np.random.default_rng(0)
    video = rng.integers(200, size=(channels, size, size)) + rng.integers(3, size=(frames, 1, 1, 1))
    for frame in range(frames):
        video[frame, :, 3:7, 5 * frame : 5 * frame + 4] += rng.integers(50, size=(channels, 4, 4))
    scene, color = video.reshape(-1, size, size).astype(np.uint8), channels == 3

    energy = blurred(((video - np.median(video, axis=0)) ** 2).mean(axis=1), 32) ** 2
    shares = energy / (energy.sum(axis=(1, 2), keepdims=True) + 100)
    expected = 2 * np.sqrt(4 * blurred(shares, 16))
    np.testing.assert_allclose(extract(scene, color=color), expected, atol=2e-3)

    small = blurred(blurred(video.mean(axis=1) / 255, 32), 16)
    expected = 2 * (small - small.mean(axis=(1, 2), keepdims=True))
    np.testing.assert_allclose(extract(scene, color=color, motion=False), expected, atol=1e-4)


def test_each_map_peaks_at_what_moves_whatever_the_background():
    scene = np.random.default_rng(0).integers(200, size=(1, 64, 64), dtype=np.uint8).repeat(6, 0)
    assert not extract(scene).any()
    for frame in range(6):
        scene[frame, 20:24, 8 * frame : 8 * frame + 4] += 40
    peaks = [divmod(int(each.argmax()), 16) for each in extract(scene)]
    assert peaks == [(5, 2 * frame) for frame in range(6)]


def test_a_single_frame_is_shown_as_it_is():
    scene = np.random.default_rng(0).integers(256, size=(1, 64, 64), dtype=np.uint8)
    assert extract(scene).any()
    np.testing.assert_equal(extract(scene), extract(scene, motion=False))


@pytest.mark.parametrize("options", [{}, {"size": 24, "color": True, "past": 1, "append": "stage"}])
@pytest.mark.parametrize("name", ["ppo", "dqn", "ppo-raw", "dqn-raw"])
def test_the_learners_train_with_and_without_the_stage(make_task, name, options):
    env = gym.make("DragonflyTrackScene-v0", task=make_task(color=True), **options)
    entry = find_agent(name)
    agent = entry.create(env, settings=entry.settings(env.observation_space) | BRIEF[name[:3]])

    # Only the control has negative features.
    features = agent.model.env.reset()
    assert features.shape == (16, 7 * 256 + 1 if options else 6 * 256)
    assert (features < 0).any() == name.endswith("raw")

    before = agent.model.policy.parameters_to_vector()
    after = agent.learn(80).model.policy.parameters_to_vector()
    assert np.isfinite(after).all()
    assert not np.array_equal(before, after)
    shown = agent.prepare(next(labeled_states(env)).observations)
    np.testing.assert_allclose(shown, features[:1], atol=1e-5)


def test_the_agent_computes_what_sb3_does_with_the_extractor_in_its_policy(make_env):
    env = SceneObservation(make_env(preview=5))
    agent = SB3Agent(env)
    plain = PPO("CnnPolicy", env, policy_kwargs={"features_extractor_class": SceneExtractor})
    scenes, _ = plain.policy.obs_to_tensor(env.reset()[0])
    expected = plain.policy.extract_features(scenes)[0]
    np.testing.assert_allclose(agent.model.env.reset()[0], expected, atol=1e-5)


def test_training_rewards_are_clipped_and_a_time_limit_gives_features(make_env):
    env = gym.wrappers.TimeLimit(SceneObservation(make_env(preview=5)), 3)
    envs = SB3Agent(env, n_envs=4, min_reward=-1).model.env
    envs.reset(), env.reset()
    true_rewards = [env.step(0)[1] for _ in range(3)]
    assert min(true_rewards) < -1
    for true_reward in true_rewards:
        _, rewards, _, infos = envs.step(np.zeros(4, int))
        np.testing.assert_allclose(rewards, max(true_reward, -1), rtol=1e-6)
    assert infos[0]["terminal_observation"].shape == (6 * 256,)


def test_other_observations_are_refused(make_env):
    pixels = PixelObservation(make_env())
    with pytest.raises(InputError, match="needs a scene"):
        SceneExtractor(pixels.observation_space)
    with pytest.raises(InputError, match="only for the scene"):
        SB3Agent(pixels, motion=False)
    with pytest.raises(InputError, match="only on the scene"):
        find_agent("ppo-raw").create(pixels)

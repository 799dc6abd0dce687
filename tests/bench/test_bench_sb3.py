import importlib
import pkgutil

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.vec_env import DummyVecEnv, VecTransposeImage

from agents import evaluate, policy_values
from agents.bench import Benchmark, clip_tasks, sweep
from agents.hyperparameters import settings_for
from agents.representations import represent
from agents.sb3 import SB3Agent
from agents.sb3.agent import ALGORITHMS, MAX_REPLAY_BYTES, NativeVecEnv
from dragonfly_env import ConvergenceWarning, InputError, Task, labeled_states, load_task
from dragonfly_env.features import observer_of
from dragonfly_env.wrappers import PixelObservation

pytestmark = pytest.mark.usefixtures("one_thread")


def make(representation, region_size=10):
    task = load_task("clip.npy", "track.txt", region_size=region_size)
    if representation == "raw":
        return gym.make("DragonflyTrackGame-v0", task=task)
    return represent(gym.make("DragonflyTrack-v0", task=task), representation, append="stage")


def test_the_vector_env_gives_what_sb3s_own_does():
    frames = np.random.default_rng(0).integers(256, size=(4, 80, 120), dtype=np.uint8)
    tasks = [Task(frames[:n], [(20 + 9 * i, 20) for i in range(n)], region_size=36) for n in (3, 4)]

    def pixels():
        return represent(gym.make("DragonflyTrack-v0", task=tasks), "pixels", append="stage")

    ours, theirs = NativeVecEnv(pixels(), 3), VecTransposeImage(DummyVecEnv([pixels] * 3))
    assert ours.observation_space == theirs.observation_space
    ours.seed(7), theirs.seed(7)
    np.testing.assert_equal(ours.reset(), dict(theirs.reset()))
    for actions in np.random.default_rng(0).integers(5, size=(20, 3)):
        observations, rewards, dones, _ = theirs.step(actions)
        np.testing.assert_equal(ours.step(actions)[:3], (dict(observations), rewards, dones))
        np.testing.assert_equal(ours.env_method("action_masks"), theirs.env_method("action_masks"))


@pytest.mark.slow
def test_ppo_learns_to_beat_greedy(clip):
    env = make("state")
    agent = SB3Agent(env, seed=0)
    assert evaluate(agent, env).ratio_to_greedy > 2
    assert evaluate(agent.learn(12_000), env).ratio_to_greedy < 1


KINDS = ["state", "centered", "pixels", "scene"]


@pytest.mark.parametrize(
    ("algorithm", "representation"),
    [(name, kind) for name in ALGORITHMS for kind in (["raw"] if "cnn" in name else KINDS)],
)
@pytest.mark.slow
def test_each_algorithm_trains_on_each_kind_of_observation(clip, algorithm, representation):
    env = make(representation)
    brief = {"learning_starts": 32, "n_envs": 16} if "dqn" in algorithm else {"n_steps": 4}
    if "ppo" in algorithm:
        brief.update(batch_size=64, n_epochs=1)
    agent = SB3Agent(env, algorithm=algorithm, **brief)
    before = torch.nn.utils.parameters_to_vector(agent.model.policy.parameters())
    agent.learn(80)
    after = torch.nn.utils.parameters_to_vector(agent.model.policy.parameters())
    assert agent.model.num_timesteps == 80
    assert after.isfinite().all()
    assert not after.equal(before)
    has_cnn = any(isinstance(layer, torch.nn.Conv2d) for layer in agent.model.policy.modules())
    assert has_cnn == (representation in ("pixels", "scene", "raw"))
    states = next(batch for batch in labeled_states(env) if batch.stage == 2)
    scenario = env.unwrapped.scenario
    one_by_one = [
        agent.act(observer_of(env).one(scenario, 2, state), {"action_mask": np.ones(5)})
        for state in states.states.tolist()
    ]
    assert agent.predict(states.observations)[0].tolist() == one_by_one


def test_the_cnn_agents_are_the_plain_ones_and_take_only_the_scene(clip):
    space = make("raw").observation_space
    assert settings_for("ppo", space) == settings_for("ppo-cnn", space)
    with pytest.raises(InputError, match="Elsewhere, use dqn"):
        SB3Agent(make("pixels"), algorithm="dqn-cnn")


def test_maskable_ppo_never_takes_a_blocked_action(clip):
    env = make("state")
    agent, (observation, _) = SB3Agent(env, algorithm="maskable-ppo"), env.reset()
    masks = np.eye(5, dtype=np.int8)
    assert [agent.act(observation, {"action_mask": mask}) for mask in masks] == [0, 1, 2, 3, 4]
    agent.model.policy.action_net.bias.data[:2] = torch.tensor([60.0, 30.0])  # Left, or else right.
    path = policy_values(env, agent).occupancy.argmax(axis=1)
    assert np.diff(path).all()
    assert np.array_equal(env.unwrapped.model.positions[path], evaluate(agent, env).positions)


@pytest.mark.parametrize("representation", ["pixels", "whitened"])
def test_a_replay_buffer_fits_in_memory(representation):
    env = represent(gym.make("DragonflyTrack-v0"), representation, append="stage")
    buffer = SB3Agent(env, algorithm="dqn", buffer_size=1_000_000).model.replay_buffer
    size = sum(
        a.nbytes for a in [*buffer.observations.values(), *buffer.next_observations.values()]
    )
    assert MAX_REPLAY_BYTES / 2 < size <= MAX_REPLAY_BYTES


@pytest.mark.slow
def test_a_benchmark_run_is_plain_training_whatever_its_checkpoints(clip):
    tasks = clip_tasks("clip.npy", "track.txt", region_size=10)
    runs = sweep(tasks, agents=["a2c"], representations=["centered"], steps=1280, view=3, seeds=2)
    results = Benchmark(runs[1:]).run()
    env = gym.make("DragonflyTrack-v0", task=tasks[0].task)
    env = represent(env, "centered", view=3, append="stage")
    plain = evaluate(SB3Agent(env, algorithm="a2c", seed=1).learn(1280), env)
    assert next(results.rows())["positions"] == plain.positions.tolist()
    assert results.curves["steps"].tolist() == list(range(64, 1281, 64))


@pytest.mark.parametrize("algorithm", ["ppo", "dqn", "a2c"])
def test_rl_zoo_gets_the_same_settings_for_each_id(algorithm):
    config = importlib.import_module(f"agents.sb3.zoo.{algorithm}").hyperparams
    ids = {name for name in gym.registry if name.startswith("DragonflyTrack")}
    assert set(config) == ids
    for env_id, settings in config.items():
        own = {name: settings[name] for name in settings.keys() - {"vec_env_wrapper"}}
        # RL Zoo's --env-kwargs replaces the settings' own, so none may be needed.
        env = gym.make(env_id, task=1)
        if settings["policy"] == "MultiInputPolicy":
            env = pkgutil.resolve_name(own.pop("env_wrapper"))(env)
            expected, _ = gym.make(env_id, task=1, append="stage").reset()
            np.testing.assert_equal(env.reset()[0], expected)
        expected = settings_for(algorithm, env.observation_space)
        if expected.pop("device", None):
            expected["policy_kwargs"]["optimizer_class"] = torch.optim.AdamW
        assert own == expected


def test_a_rollout_that_ends_with_the_budget_is_trained_on(clip):
    agent = SB3Agent(make("state"), n_steps=8, learning_rate=1e-3, normalize=False, device="cpu")
    before = agent.model.policy.parameters_to_vector()
    with pytest.warns(ConvergenceWarning, match="112 steps changed no weight"):
        agent.learn(112)
    assert agent.learn(128).model.num_timesteps == 128
    assert not np.array_equal(agent.model.policy.parameters_to_vector(), before)


def layers(agent):
    return {type(layer) for layer in agent.model.policy.modules()}


def test_it_trains_on_what_a_subclass_shows_even_if_that_isnt_square(make_env):
    class Strip(PixelObservation):
        def __init__(self, env):
            super().__init__(env)
            self.observation_space = gym.spaces.Box(0, 255, (4, 10, 1), np.uint8)

        def observation(self, observation):
            return 255 - super().observation(observation)[:4]

    env = Strip(make_env())
    seen = NativeVecEnv(env, 2).reset()
    assert seen.shape == (2, 1, 36, 90)
    np.testing.assert_array_equal(seen[0, 0, ::9, ::9], env.reset()[0][..., 0])
    agent = SB3Agent(env, algorithm="a2c", n_envs=2, n_steps=4).learn(16)
    assert torch.nn.Conv2d in layers(agent)
    trained_on = agent.model.env.reset()[:1]
    np.testing.assert_array_equal(agent.prepare(env.reset()[0][None]), trained_on)


@pytest.mark.parametrize("append", [None, "stage"])
@pytest.mark.parametrize("normalize", [True, False])
def test_overrides_keep_the_cnn(make_env, append, normalize):
    env = PixelObservation(make_env(), append=append)
    agent = SB3Agent(env, policy_kwargs={"net_arch": [8]}, normalize=normalize)
    assert torch.nn.Conv2d in layers(agent)
    assert agent.model.policy.net_arch == [8]
    assert agent.model.policy.normalize_images != normalize


def test_a_schedule_falls_linearly_and_other_text_is_refused(make_env):
    assert SB3Agent(make_env(), clip_range="lin_0.2").model.clip_range(0.5) == 0.1
    with pytest.raises(InputError, match="policy_kwargs must be a dict"):
        SB3Agent(make_env(), policy_kwargs="dict(net_arch=[8])")


@pytest.mark.parametrize("algorithm", ["a2c", "maskable-ppo"])
@pytest.mark.slow
def test_learners_are_scored_on_the_chase_by_expected_cost(algorithm):
    options = {"size": 2, "horizon": 6}
    runs = sweep(agents=[algorithm], env="DragonflyChase-v0", env_options=options, steps=1024)
    (row,) = Benchmark(runs).run().rows()
    env = gym.make("DragonflyChase-v0", **options)
    plain = evaluate(SB3Agent(env, algorithm=algorithm).learn(1024), env)
    assert (row["cost"], row["steps"]) == (pytest.approx(plain.expected_cost), 1024)


def test_a_time_limit_reaches_the_learner(make_env):
    ours = NativeVecEnv(make_env(max_episode_steps=1), 1)
    theirs = DummyVecEnv([lambda: make_env(max_episode_steps=1)])
    ours.reset(), theirs.reset()
    (*_, done, (info,)), (*_, (expected,)) = (envs.step(np.array([1])) for envs in (ours, theirs))
    assert done.all()
    np.testing.assert_equal(info, {name: expected[name] for name in info})
    assert info["TimeLimit.truncated"]

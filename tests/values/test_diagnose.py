import csv

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import QRDQN
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from agents import diagnose, policy_values
from agents.sb3 import DiagnosisCallback, SB3Agent
from dragonfly_env import InputError, Task, labeled_states, q_values

LEFT, RIGHT, UP, DOWN, STAY = np.eye(5)


@pytest.fixture
def corridor():
    """One row of three regions. The target goes from the left one to the middle, and then right."""
    task = Task(np.zeros((3, 10, 30), np.uint8), [(5, 5), (15, 5), (25, 5)], region_size=10)
    return gym.make("DragonflyTrack-v0", task=task)


def always(q):
    return lambda observations: np.tile(q, (len(observations), 1))


def test_a_worked_example(corridor):
    # Staying earns −1 and then −4. Moving right twice earns 0. The true Q-values are
    #   at the start:      −5 and −1 (staying), −2 and 0 (optimal), for the others and for RIGHT;
    #   then, on the left: −4 and −1;  and in the middle: −4 (LEFT), 0 (RIGHT) and −1.
    found = diagnose(corridor, always(STAY))
    assert (found.policy_value, found.optimal_value, found.optimal_actions) == (-5, 0, 0)
    assert (found.bias, found.bias_to_optimum) == ((6 + 5) / 2, (1 + 2) / 2)
    assert found.rms_error**2 == pytest.approx((36 + 25) / 2)
    assert found.rms_error_to_optimum**2 == pytest.approx((1 + 4) / 2)
    assert found.advantage_error**2 == pytest.approx((3 + 25 + 3 + 16) / 10)
    assert found.advantage_error_to_optimum**2 == pytest.approx((3 + 1 + 4 + 3 * 4 + 1 + 9) / 10)
    assert diagnose(corridor, always(STAY), weights="uniform").bias == (6 + 5 + 2) / 3
    assert "bias                  +5.500      +1.500" in str(found).splitlines()
    assert "churn" not in {*found.as_dict(), *str(found).split()}


def test_churn_tells_changes_between_equal_actions_from_the_others(corridor):
    first = diagnose(corridor, always(STAY))
    for action, churn, value_churn in [(STAY, 0, 0), (UP, 1, 0), (LEFT, 1, 1 / 3), (RIGHT, 1, 1)]:
        found = diagnose(corridor, always(action), weights="uniform", earlier=first)
        assert (found.churn, found.value_churn) == pytest.approx((churn, value_churn))
    # Moving left never gets to the middle, where it differs from staying.
    assert diagnose(corridor, always(LEFT), earlier=first).value_churn == pytest.approx(0)


def test_the_answer_key_plus_a_constant_has_that_bias_and_no_other_fault(make_env):
    env = make_env(0, 1, 2, slip=0.2, lose_at=2.5, preview=5)
    key = {
        observation.tobytes(): q + 0.25
        for batch in labeled_states(env, discount=0.9)
        for observation, q in zip(batch.observations, batch.q_values, strict=True)
    }
    found = diagnose(env, lambda seen: [key[row.tobytes()] for row in seen], discount=0.9)
    starts = [env.reset(options={"task_index": index})[1] for index in range(3)]
    best = q_values(env, starts, discount=0.9).max(axis=1).mean()
    expected = (0.25, 0.25, 0, 0.25, 0.25, 0, 1, best, best)
    assert tuple(found.as_dict().values()) == pytest.approx(expected, abs=1e-9)


def test_the_bias_is_that_of_played_episodes_of_unequal_lengths(make_env):
    env, errors = make_env(0, 1, 2, 3, lose_at=2), []
    weights = np.random.default_rng(1).normal(size=(7, 5))
    for index in (0, 2, 3):
        (observation, _), ended, steps = env.reset(options={"task_index": index}), False, []
        while not ended:
            q = observation @ weights
            observation, reward, ended, _, _ = env.step(q.argmax())
            steps.append((q.max(), reward))
        estimates, rewards = np.array(steps).T
        errors.append(estimates - rewards[::-1].cumsum()[::-1])
    assert len(set(map(len, errors))) > 1
    found = diagnose(env, lambda seen: seen @ weights, task_indices=[0, 2, 3])
    assert found.bias == pytest.approx(np.concatenate(errors).mean())


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [DQN, QRDQN])
def test_a_q_learner_gives_its_network_its_discount_and_its_scale(make_env, algorithm):
    env = make_env()
    envs = VecNormalize(DummyVecEnv([make_env]), gamma=0.8)
    model = algorithm("MlpPolicy", envs, gamma=0.8, buffer_size=99).learn(40)
    network = model.q_net if algorithm is DQN else lambda x: model.quantile_net(x).mean(dim=1)

    def by_hand(seen):
        outputs = network(torch.as_tensor(envs.normalize_obs(seen))).detach().numpy()
        return envs.unnormalize_reward(outputs)

    expected = diagnose(env, by_hand, discount=0.8).as_dict()
    assert diagnose(env, model).as_dict() == pytest.approx(expected, rel=1e-4)
    with pytest.raises(InputError, match=r"discount of 0\.8, not 0\.9"):
        diagnose(env, model, discount=0.9)


@pytest.mark.slow
def test_a_critic_is_compared_with_the_policy_that_samples(make_env):
    env = make_env()
    model = PPO("MlpPolicy", env, gamma=0.9)
    model.policy.value_net.weight.data[:], model.policy.value_net.bias.data[:] = 0, 2
    truth = policy_values(env, model, discount=0.9, deterministic=False)
    found = diagnose(env, model)
    assert found.policy_value == pytest.approx(truth.value)
    assert found.bias == pytest.approx(2 - np.nansum(truth.occupancy * truth.v) / 5)
    assert found.advantage_error is None


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["dqn", "dqn-cnn", "maskable-ppo"])
def test_an_sb3_agent_takes_scenes(make_task, algorithm):
    env = gym.make("DragonflyTrackGame-v0", task=make_task())
    agent = SB3Agent(env, algorithm=algorithm, **{"buffer_size": 9} if "dqn" in algorithm else {})
    (observation, info), ended, rewards = env.reset(), False, []
    while not ended:
        observation, reward, ended, _, info = env.step(agent.act(observation, info))
        rewards.append(reward)
    assert policy_values(env, agent).value == pytest.approx(sum(rewards))
    gamma = agent.model.gamma
    expected = policy_values(env, agent, discount=gamma, deterministic="dqn" in algorithm).value
    assert diagnose(env, agent).policy_value == pytest.approx(expected)


@pytest.mark.slow
def test_a_model_that_trained_on_clipped_rewards_is_refused(make_env):
    env = make_env()
    with pytest.raises(InputError, match="trained under ClipReward"):
        diagnose(env, PPO("MlpPolicy", gym.wrappers.ClipReward(env, -1, 0)))


@pytest.mark.slow
def test_the_callback_logs_each_measurement_and_leaves_training_alone(make_env, tmp_path):
    def train(callback):
        model = PPO("MlpPolicy", make_env(), n_steps=16, batch_size=16, learning_rate=0.01, seed=0)
        model.set_logger(configure(str(tmp_path), ["csv"] if callback else ["log"]))
        model.learn(48, callback=callback).logger.close()
        return model

    env = make_env(1, 2)
    callback = DiagnosisCallback(env, every=24, task_indices=[1])
    model, unwatched = train(callback), train(None)
    assert [row["steps"] for row in callback.history] == [0, 32, 48]
    assert callback.history[-1]["bias"] == diagnose(env, model, task_indices=[1]).bias
    assert callback.history[-1]["churn"] > 0
    with (tmp_path / "progress.csv").open() as file:
        logged = [
            float(row["diagnosis/bias"]) for row in csv.DictReader(file) if row["diagnosis/bias"]
        ]
    assert logged == [row["bias"] for row in callback.history]
    assert np.array_equal(*(each.policy.parameters_to_vector() for each in (model, unwatched)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"learner": always([0, 1])}, "Q-values of shape"),
        ({"learner": always([np.inf] * 5)}, "finite"),
        ({"learner": None}, "learner must be a function"),
        ({"weights": "optimal"}, "weights must be one of"),
        ({"task_indices": []}, "task_indices must be a list"),
        ({"task_indices": 0}, "task_indices must be a list"),
        ({"earlier": {}}, "earlier must be a result"),
    ],
)
def test_bad_arguments_are_refused(corridor, change, message):
    with pytest.raises(InputError, match=message):
        diagnose(corridor, **{"learner": always(STAY), **change})


def test_other_tasks_and_other_wrappers_are_refused(corridor, make_env):
    with pytest.raises(InputError, match="earlier doesn't cover task 0"):
        diagnose(make_env(), always(STAY), earlier=diagnose(corridor, always(STAY)))
    for env in (
        gym.wrappers.ClipReward(corridor, -1, 0),
        gym.wrappers.FlattenObservation(corridor),
    ):
        with pytest.raises(InputError, match=type(env).__name__):
            diagnose(env, always(STAY))

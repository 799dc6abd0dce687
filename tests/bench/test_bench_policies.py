"""Each kind of policy is played as it is meant to be, by `evaluate` and `score_policy` alike."""

from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

from agents import Greedy, evaluate
from agents.bench import score_policy
from dragonfly_env import InputError, Task
from examples.visual_v1 import VisualV1

ON_STATE = {"suite": VisualV1(), "splits": ["validation"], "representation": "state"}


@pytest.fixture
def env(tiny_suite):
    return gym.make("DragonflyTrack-v0", task=tiny_suite["validation"], preview=5)


def actions_by_hand(policy, env):
    played = []
    for index in range(4):
        observation, _ = env.reset(options={"task_index": index})
        played.append([])
        for _ in range(6):
            played[-1].append(int(policy(observation)))
            observation, *_ = env.step(played[-1][-1])
    return played


def actions(policy, **options):
    return [each["actions"] for each in score_policy(policy, **ON_STATE | options).episodes]


def chase(state):
    x, y = state[5:7]
    return int(x > 0) if abs(x) > abs(y) else 2 + int(y > 0)


@pytest.mark.parametrize(
    "policy",
    [
        chase,
        partial(chase),
        SimpleNamespace(act=lambda state, info: chase(state) if "stage" in info else None),
        SimpleNamespace(act=lambda state, explore=False: np.array([explore or chase(state)])),
        SimpleNamespace(predict=lambda state: (np.array(chase(state)), None)),
    ],
)
def test_evaluate_and_score_policy_take_the_same_agents(env, policy):
    expected = actions_by_hand(chase, env)
    assert actions(policy) == expected
    assert evaluate(policy, env, task_index=2).actions.tolist() == expected[2]


def test_a_recurrent_model_starts_each_episode_afresh_and_acts_deterministically(tiny_suite):
    calls = []

    class Model:
        def predict(self, observation, **keywords):
            calls.append({**keywords, "episode_start": keywords["episode_start"].tolist()})
            return np.array(0), (keywords["state"] or 0) + 1

        def start_episode(self):
            calls.append("start")

    actions(Model())
    steps = [
        {"state": n or None, "episode_start": [not n], "deterministic": True} for n in range(6)
    ]
    assert calls == ["start", *steps] * 4


def test_reset_is_never_called_and_the_refusal_names_start_episode(env):
    agent = SimpleNamespace(act=chase, reset=lambda: pytest.fail("it was wiped"))
    for play in (actions, partial(evaluate, env=env)):
        with pytest.raises(InputError, match="Define start_episode"):
            play(agent)


def test_each_policy_of_a_list_gets_a_wrapper_with_statistics_of_its_own(tiny_suite):
    normalized = {"representation": gym.wrappers.NormalizeObservation}
    alone = actions(chase, **normalized)
    assert alone != actions(chase)
    assert actions([lambda state: 0, chase], **normalized)[4:] == alone


def test_a_representation_may_make_its_own_env_only_on_the_same_tasks(tiny_suite):
    def making(split, **options):
        made = gym.make("DragonflyTrack-v0", task=tiny_suite[split], preview=5, **options)
        return actions(chase, representation=lambda env: made)

    assert making("validation") == actions(chase)
    for other in (partial(making, "train"), partial(making, "validation", slip=0.5)):
        with pytest.raises(InputError, match="made an env of its own"):
            other()


@pytest.mark.slow
def test_dropout_is_turned_off_wherever_the_network_is_held_and_then_on_again(env):
    torch = pytest.importorskip("torch")

    class Network(torch.nn.Sequential):
        def forward(self, state):
            return super().forward(torch.as_tensor(state)).argmax()

    torch.manual_seed(0)
    network = Network(torch.nn.Linear(15, 64), torch.nn.Dropout(0.8), torch.nn.Linear(64, 5))
    expected = actions_by_hand(network.eval(), env)
    network.train()[0].eval()
    assert actions_by_hand(network, env) != expected
    holder = SimpleNamespace(act=lambda state: holder.parts[0](state), parts=[network])
    for policy in (network, network.forward, lambda state: network(state), holder):
        assert actions(policy) == expected
        assert [part.training for part in network.modules()] == [True, False, True, True]


@pytest.mark.slow
def test_a_model_that_was_trained_under_vec_normalize_gets_its_statistics(env, tmp_path):
    sb3 = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    venv = VecNormalize(DummyVecEnv([lambda: env]))
    model = sb3.PPO("MlpPolicy", venv, n_steps=64, n_epochs=1, seed=0).learn(64)

    def by_hand(scale):
        return actions_by_hand(
            lambda state: model.predict(scale(state), deterministic=True)[0], env
        )

    assert actions(model) == by_hand(venv.normalize_obs) != by_hand(np.asarray)
    model.save(tmp_path / "model.zip")
    with pytest.raises(InputError, match=r"VecNormalize\.load"):
        actions(sb3.PPO.load(tmp_path / "model.zip"))


class TakesBatches:
    def predict(self, batch):
        assert batch.ndim == 4, "Input must have batch dimension."
        return np.zeros(len(batch), int)


@pytest.mark.parametrize(
    ("policy", "options", "words"),
    [
        ("model.zip", {}, "must be a function"),
        (Greedy, {}, "must be a function"),
        ([], {}, "empty"),
        (TakesBatches(), {}, r"lambda observation: model.predict\(observation\[None\]\)\[0\]"),
        (SimpleNamespace(predict=np.ravel), {}, "not an action.*lambda observation"),
        (lambda scene: np.zeros(5), {}, "action must be"),
        (chase, {"representation": "pca"}, "must not be fitted to test"),
        (chase, {"splits": ["real-test"]}, "needs the real clips"),
        (chase, {"splits": [[Task.builtin(0)]]}, "by name: one or more of blank-train"),
        (chase, {"splits": {"mine": [0]}}, "lists of tasks, and 'mine' doesn't"),
        (chase, {"splits": {"wild-test": [Task.builtin(0)]}}, "another name"),
        (chase, {"splits": {}}, "can't score on nothing"),
        (chase, {"suite": "visual-v1"}, "load_suite"),
    ],
)
def test_what_cant_be_scored_is_refused(tiny_suite, policy, options, words):
    with pytest.raises(InputError, match=words):
        score_policy(policy, **options)

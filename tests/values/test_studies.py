"""The benchmarks and the example that are built on the true values."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch

from agents import policy_values
from benchmarks import answer_key, overestimation, value_floor
from dragonfly_env import Task, labeled_states


def test_the_expected_score_is_the_mean_over_every_episode(make_env):
    env = make_env(stages=4, lose_at=1.8)
    model, expected = env.unwrapped.model, 0
    policy = np.random.default_rng(0).dirichlet(np.ones(5), (4, model.n_states))
    for plan in itertools.product(range(5), repeat=3):
        _, info = env.reset()
        cost, chance = info["cost"], 1
        for action in plan:
            chance *= 0.2 if info["lost"] else policy[info["stage"], info["state"], action]
            if not info["lost"]:
                *_, info = env.step(action)
                cost += info["cost"]
        expected += chance * model.optimal_values(0)[model.start] / cost
    assert answer_key.expected_score(model, policy) == pytest.approx(expected, abs=1e-6)


def test_the_floor_is_of_the_answer_keys_values_on_the_built_in_flights():
    env = gym.make("DragonflyTrack-v0", task=3, lose_at=3)
    values = value_floor.best_returns(env.unwrapped.model, 30)[1]
    for batch in labeled_states(env, discount=0.9):
        np.testing.assert_allclose(values[batch.stage, batch.states], batch.values, atol=1e-9)
    is_same = value_floor.other_future(3, 12, np.random.default_rng(0)) == Task.builtin(3).targets
    assert is_same[:12].all()
    assert not is_same[12:].all()


@pytest.mark.slow
def test_the_study_reports_kept_runs_without_repeating_them(tmp_path, monkeypatch, capsys):
    def run(double, seed, steps):
        point = dict.fromkeys([*overestimation.FINAL, "policy_value", "optimal_value"], 0)
        curve = [{**point, "steps": at, "bias": (seed + 1) * at - double} for at in (2, 1)]
        return {"curve": curve, "score": 0.5, "seconds": 1}

    for stand_in in (run, None):
        monkeypatch.setattr(overestimation, "run", stand_in)
        overestimation.main(seeds=2, out=tmp_path)
        peaks = [
            line.split()[2:] for line in capsys.readouterr().out.splitlines() if "peak" in line
        ]
        assert peaks == [["2.000", "4.000"], ["1.000", "3.000"]]
    assert (tmp_path / "dqn.png").read_bytes().startswith(b"\x89PNG")


def test_the_off_policy_estimators_are_exact_on_data_with_every_path(make_env):
    pytest.importorskip("minari")
    from examples import offline

    env, chances = make_env(stages=4, lose_at=1.8), np.array([0.1, 0.2, 0.3, 0.15, 0.25])
    truth = policy_values(env, lambda x: np.tile(chances, (len(x), 1)), discount=offline.DISCOUNT)
    rows, q = [], []
    for plan in itertools.product(range(5), repeat=3):
        _, info = env.reset()
        for stage, action in enumerate(plan):
            if not info["lost"]:
                q.append(truth.q[stage, info["state"]])
                _, reward, _, _, info = env.step(action)
                rows.append((stage, action, reward, 0.2))
    assert len(rows) < 3 * 125
    names, q = ("stage", "action", "reward", "chance"), torch.tensor(np.array(q))
    data = dict(zip(names, map(torch.tensor, zip(*rows, strict=True)), strict=True))
    for error in (0, 1):  # Only FQE depends on the Q-values' being right.
        found = offline.estimates(data, torch.tensor(chances).expand_as(q), q + error)
        expected = dict.fromkeys(found, truth.value) | {"FQE": truth.value + error}
        assert found == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.usefixtures("one_thread")
@pytest.mark.filterwarnings("ignore:Package dragonfly-env is not installed")
def test_the_offline_example_learns_and_evaluates_a_policy(tmp_path, monkeypatch):
    pytest.importorskip("minari", minversion="0.5.4")
    from examples import offline

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    torch.manual_seed(0)
    data, _ = offline.load("blank-validation", 600)
    env = gym.make("DragonflyTrackGame-v0", task=[1000, 1001], clutter=0)
    policy = offline.train_policy(data, "cloning", 150)
    value = offline.true_value(env, policy)
    assert value > 1.5 * offline.true_value(env, lambda seen: torch.full((len(seen), 5), 0.2))
    q = offline.fitted_q_evaluation(data, policy, 300)
    assert offline.estimates(data, policy(data["seen"]), q)["FQE"] == pytest.approx(value, rel=0.4)

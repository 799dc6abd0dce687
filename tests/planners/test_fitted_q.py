import tracemalloc

import gymnasium as gym
import numpy as np
import pytest

from agents import FittedQ, evaluate
from agents.neuro_dp import fitted_q
from dragonfly_env import ConvergenceWarning, InputError, Task, labeled_states
from dragonfly_env.codes import MotionEnergy
from dragonfly_env.models import Model
from dragonfly_env.wrappers import NoiseObservation, PixelObservation, SceneObservation


def dot_task(seed):
    """A bright dot on a built-in flight, over still noise of its own, at a tenth of the size."""
    targets = np.rint(Task.builtin(seed).targets / 11).astype(int)
    frames = np.tile(np.random.default_rng(seed).integers(0, 99, (66, 117), np.uint8), (30, 1, 1))
    for frame, (x, y) in zip(frames, targets, strict=True):
        frame[y - 2 : y + 2, x - 2 : x + 2] = 255
    return Task(frames, targets, region_size=10)


def coded(seeds, **options):
    env = gym.make("DragonflyTrack-v0", task=[dot_task(seed) for seed in seeds], preview=5)
    return SceneObservation(env, size=32, encoder=MotionEnergy(**{"grid": 12, **options}))


@pytest.fixture(scope="module")
def trained():
    return FittedQ(coded(range(30))).learn()


@pytest.mark.slow
def test_it_beats_greedy_on_unseen_tasks_from_pictures_alone(trained):
    env = coded(range(100, 110))
    results = [evaluate(trained, env, task_index=index) for index in range(10)]
    ours, greedy = np.mean([(r.cost, r.greedy_cost) for r in results], axis=0)
    assert ours < 0.85 * greedy
    assert trained.chosen_ridge == min(trained.held_out_costs, key=trained.held_out_costs.get)


@pytest.mark.slow
def test_act_and_predict_agree_for_one_observation_and_a_batch(trained):
    batch = list(labeled_states(coded([100])))[8].observations
    actions, state = trained.predict(batch)
    assert state is None
    assert actions.tolist() == [trained.act(row, {}) for row in batch]
    assert len(set(actions.tolist())) > 2
    with pytest.raises(InputError, match="shape"):
        trained.act(batch[0, 1:], {})


@pytest.mark.slow
def test_it_is_saved_for_any_tasks_and_only_the_same_features(trained, tmp_path):
    trained.save(tmp_path / "agent.npz")
    env = coded([100])
    observation, _ = env.reset()
    loaded = FittedQ.load(tmp_path / "agent.npz", env)
    assert np.array_equal(loaded.q_values(observation), trained.q_values(observation))
    with pytest.raises(InputError, match="other features"):
        FittedQ.load(tmp_path / "agent.npz", coded([100], register=True))


@pytest.mark.parametrize(("options", "max_features"), [({}, 300), ({"slip": 0.3}, 200)])
def test_with_features_that_tell_all_states_apart_it_finds_the_true_q_values(
    make_task, monkeypatch, options, max_features
):
    task = make_task(3, width=30, height=30)
    env = NoiseObservation(gym.make("DragonflyTrack-v0", task=task, **options), size=300)
    agent = FittedQ(env, discount=0.9, ridge=1e-6, max_features=max_features)
    with monkeypatch.context() as patch:
        patch.setattr(Model, "solve", None)
        agent.learn()
    for batch in list(labeled_states(env, discount=0.9))[:-1]:
        np.testing.assert_allclose(agent.q_values(batch.observations), batch.q_values, atol=0.02)


def test_the_first_pass_is_scikit_learns_weighted_ridge(make_env):
    from sklearn.linear_model import Ridge

    env, batches = NoiseObservation(make_env(0, 1, 2), size=20), []
    noise, sample = env.source.one, FittedQ._sample
    env.source.one = lambda *place: noise(*place) + 3
    agent = FittedQ(env, ridge=0.5, iterations=1)
    agent._sample = lambda *place: batches.append(sample(agent, *place)) or batches[-1]
    agent.learn()
    x = np.concatenate([b.features[: len(b.importance)] for b in batches])
    y = np.concatenate([b.costs[b.successors[..., 0]] for b in batches])
    importance = np.concatenate([b.importance for b in batches])
    spread = importance @ (x - np.average(x, axis=0, weights=importance)) ** 2
    peer = Ridge(0.5 * spread.mean()).fit(x.astype(float), y, importance)
    np.testing.assert_allclose(agent.weights, peer.coef_.T, atol=1e-4)
    np.testing.assert_allclose(agent.offsets, peer.intercept_, atol=1e-3)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_samples(make_env, monkeypatch):
    monkeypatch.setattr(fitted_q, "_BYTES_IN_MEMORY", 2**16)
    env = NoiseObservation(make_env(*range(20), stages=12), size=200)
    FittedQ(env, ridge=1, iterations=1).learn()
    peaks = []
    for count in (220, 2200):
        tracemalloc.start()
        FittedQ(env, samples=count, ridge=1, iterations=2).learn()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_it_warns_when_it_diverges(make_env):
    # A feature that triples at each stage, as in Tsitsiklis and Van Roy's counterexample. Here the
    # episodes are cut short by the number of samples, so no last stage anchors the values.
    env = NoiseObservation(make_env(stages=12), size=1)
    env.source.one = lambda scenario, stage, state: np.float32([3**stage])
    with pytest.warns(ConvergenceWarning, match="diverged"):
        FittedQ(env, samples=60, discount=0.99, ridge=1e-6).learn()


def test_it_solves_the_chase_with_no_horizon(monkeypatch):
    monkeypatch.setattr(fitted_q, "_STATES_A_STAGE", 27)
    env = NoiseObservation(gym.make("DragonflyChase-v0", size=2, horizon=None), size=60)
    agent = FittedQ(env, discount=0.7, ridge=1e-6, iterations=30).learn()
    [batch] = labeled_states(env, discount=0.7)
    np.testing.assert_allclose(agent.q_values(batch.observations), batch.q_values, atol=0.05)


def test_misuse_is_named(make_env):
    env = PixelObservation(make_env(), append="stage")
    with pytest.raises(InputError, match="learn"):
        FittedQ(env).act(env.reset()[0])
    assert FittedQ(env).learn().act(env.reset()[0]) in range(5)
    for ridge in (0, [], "high"):
        with pytest.raises(InputError, match="ridge"):
            FittedQ(env, ridge=ridge)

import tracemalloc
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

from agents import FittedQ, NeuroDP, evaluate, holdout
from agents.representations import represent
from dragonfly_env import ConvergenceWarning, InputError, Task, load_task
from dragonfly_env.codes import GaborCode
from dragonfly_env.wrappers import (
    CenteredObservation,
    FeatureObservation,
    NoiseObservation,
    SparseCodeObservation,
)

SOLVERS = ["incremental", "direct"]


def table_of(agent, task_index):
    scenario = agent.env.unwrapped.scenarios[task_index]
    stages, states = range(scenario.model.horizon), np.arange(scenario.model.n_states)
    return np.array([agent.values(scenario, stage, states) for stage in stages])


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "name", ["pixels", "centered", "whitened", "sparse", "overcomplete", "noise"]
)
def test_it_stores_the_exact_values_of_tasks_of_any_length(make_task, solver, name):
    tasks = [make_task(0, stages=7), make_task(1, stages=4)]
    env = represent(gym.make("DragonflyTrack-v0", task=tasks), name)
    agent = NeuroDP(env, solver=solver).learn()
    assert [fit.stage for fit in agent.fits] == list(range(7))
    assert max(fit.residual for fit in agent.fits) < 2e-8
    assert (agent.fits[3].sweeps > 0) == (solver == "incremental")
    for scenario in env.unwrapped.scenarios:
        table, truth = table_of(agent, scenario.index), scenario.model.solve()
        for stage in range(len(truth)):
            states = scenario.model.reachable(stage)
            np.testing.assert_allclose(table[stage, states], truth[stage, states], atol=0.01)
        assert evaluate(agent, env, task_index=scenario.index).regret == 0


def test_the_papers_recipe_is_equation_7_alone(make_env):
    env = CenteredObservation(make_env())
    agent = NeuroDP(env, baseline=False, step_size="fixed", shuffle=False).learn()
    features, info = env.reset()
    assert agent.weights[0] @ features == pytest.approx(evaluate(agent, env).optimal_cost)
    assert agent.cost_to_go(info) == pytest.approx(agent.weights[0] @ features)


def test_a_seed_fixes_the_samples_and_the_shuffles(make_env):
    env = CenteredObservation(make_env())
    first, same, other = (NeuroDP(env, samples=4, seed=seed).learn() for seed in (1, 1, 2))
    assert np.array_equal(first.weights, same.weights)
    assert not np.allclose(first.weights, other.weights)
    assert [fit.samples for fit in first.fits[2:5]] == [4, 4, 4]


@pytest.mark.parametrize(
    ("size", "options", "advice"),
    [
        (3, {"solver": "direct"}, "3 features can't hold.*over-complete"),
        (3, {}, "3 features can't hold.*over-complete"),
        (30, {"max_sweeps": 1}, "hasn't converged in 1 sweeps.*solver='direct'"),
    ],
)
def test_it_warns_once_with_what_to_try(make_env, size, options, advice):
    with pytest.warns(ConvergenceWarning, match=advice) as caught:
        NeuroDP(NoiseObservation(make_env(), size=size), **options).learn()
    assert len(caught) == 1
    assert caught[0].filename == __file__


def spoiled(frames, damage):
    if damage == "overexposed":
        return np.minimum(frames * 1.6, 255).astype(np.uint8)
    frames = frames.copy()
    frames[:, :100] = frames[:, -100:] = 0
    return frames


def cost_over_optimum(task, name, solver):
    env = represent(gym.make("DragonflyTrack-v0", task=task), name)
    with pytest.warns(ConvergenceWarning, match="have the same features.*view=3"):
        agent = NeuroDP(env, solver=solver).learn()
    result = evaluate(agent, env)
    return result.cost / result.optimal_cost


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("level", [0, 255])
@pytest.mark.parametrize("name", ["centered", "overcomplete"])
@pytest.mark.slow
def test_flat_bars_beside_the_flight_do_not_fool_it(solver, level, name):
    rng = np.random.default_rng(0)
    frames = rng.integers(0, 256, (16, 90, 120), np.uint8)
    frames[:, :30] = frames[:, 70:] = level
    for _ in range(3):
        xs, ys = 15 + rng.uniform(0, 12, 16).cumsum(), rng.uniform(32, 44, 16)
        task = Task(frames, [(15, 35), *zip(xs[1:], ys[1:], strict=True)], region_size=10)
        assert cost_over_optimum(task, name, solver) <= 1.05


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("damage", ["letterboxed", "overexposed"])
@pytest.mark.slow
def test_flat_parts_of_a_real_clip_do_not_fool_it(data, solver, damage):
    files = data / "clips/drone_045.mp4", data / "clips/drone_045.txt"
    clean = load_task(*files, region_size=40, frame_stride=8)
    task = Task(spoiled(clean.frames, damage), clean.targets, region_size=40)
    assert cost_over_optimum(task, "overcomplete", solver) <= 1.25


def test_wholly_flat_footage_falls_back_on_greedy(make_task):
    task = Task(np.zeros((6, 43, 52), np.uint8), make_task().targets, region_size=10)
    env = CenteredObservation(gym.make("DragonflyTrack-v0", task=task))
    with pytest.warns(ConvergenceWarning, match="same features"):
        assert evaluate(NeuroDP(env).learn(), env).ratio_to_greedy == 1


def test_it_holds_one_stage_of_features_at_a_time(make_env):
    def peak(stages):
        env = NoiseObservation(make_env(stages=stages), size=20_000)
        agent = NeuroDP(env, solver="direct")
        tracemalloc.start()
        agent.learn()
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most - agent.weights.nbytes

    peak(2)
    assert peak(40) < 1.3 * peak(10)


def test_features_that_never_change_are_encoded_once():
    counts = []
    env = FeatureObservation(
        gym.make("DragonflyChase-v0", size=3, horizon=9),
        lambda regions: counts.append(len(regions)) or regions.reshape(-1, 400),
        cache_bytes=0,
    )
    counts.clear()
    NeuroDP(env, solver="direct").learn()
    assert counts == [75]


def test_a_fit_too_large_for_memory_is_refused_before_any_work(make_env, monkeypatch):
    env = CenteredObservation(make_env())
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1000))
    with pytest.raises(InputError, match="states on 100 features needs about"):
        NeuroDP(env).learn()
    assert len(env.source.cache) == 0


def test_held_out_states_tell_features_from_noise():
    # Each pixel's color is its place, so a quadratic in the color can express the values.
    rows, columns = np.indices((120, 160))
    frames = np.broadcast_to(np.dstack([columns, rows, rows]).astype(np.uint8), (14, 120, 160, 3))
    task = Task(frames, np.linspace((30, 30), (130, 90), 14), region_size=10)
    env = gym.make("DragonflyTrack-v0", task=task)

    def bumps(regions):
        places = 255 * regions[..., :2].mean(axis=(1, 2))
        return np.exp(-((places[:, None] - task.lattice.positions) ** 2).sum(axis=2) / 3000)

    smooth = holdout(FeatureObservation(env, bumps, color=True), solver="direct", ridge=1e-6)
    noise = holdout(NoiseObservation(env, size=600))
    assert noise.all_states_regret == 0
    assert max(noise.all_states.value_error, noise.all_states.step_regret) < 1e-5
    assert noise.held_out.states + noise.fitted.states == noise.all_states.states
    assert noise.held_out.states / noise.all_states.states == pytest.approx(0.2, abs=0.02)
    assert noise.held_out.value_error > 5 * smooth.held_out.value_error


@pytest.mark.slow
def test_bad_extrapolations_do_not_grow_from_stage_to_stage(data):
    files = {"video": data / "clips/drone_045.mp4", "track": data / "clips/drone_045.txt"}
    env = CenteredObservation(
        gym.make("DragonflyTrack-v0", **files, region_size=40, frame_stride=8)
    )
    floored, bare = (holdout(env, solver="direct", baseline=b).held_out for b in (True, False))
    assert floored.value_error < 2 < 1000 < bare.value_error


def test_a_saved_agent_comes_back_whole(make_env, tmp_path):
    agent = NeuroDP(SparseCodeObservation(make_env(0, 1)), discount=0.9, seed=np.int64(3)).learn(
        [1]
    )
    agent.save(tmp_path / "agent.npz")
    env = SparseCodeObservation(make_env(1))
    loaded = NeuroDP.load(tmp_path / "agent.npz", env)
    assert (loaded.settings, loaded.fits) == (agent.settings, agent.fits)
    assert np.array_equal(table_of(loaded, 0), table_of(agent, 1))

    others = {
        "features": SparseCodeObservation(make_env(1), code=GaborCode(seed=1)),
        "rules": SparseCodeObservation(make_env(1, slip=0.1)),
    }
    for name, other in others.items():
        with pytest.raises(InputError, match=f"trained with other {name}"):
            NeuroDP.load(tmp_path / "agent.npz", other)


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "cg"},
        {"samples": 0},
        {"samples": 1.5},
        {"ridge": -1},
        {"step_size": 0},
        {"discount": 2},
    ],
)
def test_bad_options_are_named(make_env, options):
    with pytest.raises(InputError, match=next(iter(options))):
        NeuroDP(make_env(), **options)


def test_a_start_that_was_not_fitted_is_refused_unless_all_states_are(make_env):
    env = CenteredObservation(make_env())
    model = env.unwrapped.model
    elsewhere = {"position": model.positions[(model.start + 7) % model.n_states]}
    with pytest.raises(InputError, match="samples='all'"):
        evaluate(NeuroDP(env).learn(), env, options=elsewhere)
    agent = NeuroDP(env, samples="all").learn()
    assert evaluate(agent, env, options=elsewhere).regret == 0
    np.testing.assert_allclose(table_of(agent, 0), model.solve(), atol=0.01)


def test_tasks_on_the_same_frames_are_told_to_take_partitions_whatever_the_ridge(make_task):
    task = make_task()
    env = gym.make("DragonflyTrack-v0", task=[task, task.with_targets(task.targets + 9)])
    with pytest.warns(ConvergenceWarning, match="share their frames need partitions"):
        NeuroDP(CenteredObservation(env), ridge=1e-3).learn()


def test_with_no_horizon_a_hopeless_fit_stops_and_warns_once():
    env = gym.make("DragonflyChase-v0", size=3, horizon=None)
    with pytest.warns(
        ConvergenceWarning, match=r"converged in \d{2,3} rounds.*can't hold"
    ) as caught:
        NeuroDP(env, discount=0.9).learn()
    assert len(caught) == 1


def test_a_lost_state_has_its_known_cost(make_task):
    env = NoiseObservation(gym.make("DragonflyTrack-v0", task=make_task(), lose_at=1.5))
    agent, has_ended = NeuroDP(env).learn(), False
    env.reset()
    while not has_ended:
        *_, has_ended, _, info = env.step(0)
    assert info["lost"]
    assert agent.cost_to_go(info) == pytest.approx(info["cost"])


@pytest.mark.parametrize("learner", [NeuroDP, FittedQ])
@pytest.mark.parametrize(
    ("wrapper", "arguments"),
    [
        (gym.wrappers.FrameStackObservation, [2]),
        (gym.wrappers.MaxAndSkipObservation, [2]),
        (gym.wrappers.ClipReward, [-1]),
    ],
)
def test_a_wrapper_that_the_fit_cant_follow_is_refused(make_env, learner, wrapper, arguments):
    with pytest.raises(InputError, match=f"can't apply {wrapper.__name__}"):
        learner(wrapper(represent(make_env(), "pixels"), *arguments))

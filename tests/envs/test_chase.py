import itertools

import cv2
import gymnasium as gym
import numpy as np
import pytest
from quantecon.markov import DiscreteDP, backward_induction

from agents import ExactDP, Greedy, Lookahead, NeuroDP, Rollout, evaluate
from agents.bench.registry import IMAGES
from agents.representations import represent
from dragonfly_env import ConvergenceWarning, InputError
from dragonfly_env.wrappers import PixelObservation, SparseCodeObservation

MOVES = {"R": (0, 1), "S": (0, 0), "D": (1, 1)}
CONTROLS = [(1, 0), (0, 1), (0, 0)]

# QuantEcon notes that it has no infinite-horizon method for an undiscounted problem.
undiscounted = pytest.mark.filterwarnings("ignore:infinite horizon solution methods")


def chase(**options):
    return gym.make("DragonflyChase-v0", **{"size": 3, "p": 0.4, "horizon": 12, **options})


def textbook_form(size, p, discount):
    """The problem written out anew from its statement, for QuantEcon."""
    span = range(1 - size, size)
    states = list(itertools.product(span, span, MOVES))
    follows = {"R": {"R": p, "S": 1 - p}, "S": {"D": 1}, "D": {"R": 1}}
    rewards, chances = np.zeros((len(states), 3)), np.zeros((len(states), 3, len(states)))
    for (i, (x, y, last)), (action, (ux, uy)) in itertools.product(
        enumerate(states), enumerate(CONTROLS)
    ):
        rewards[i, action] = -(x * x + y * y)
        for move, chance in follows[last].items():
            offset = np.clip([x + ux - MOVES[move][0], y + uy - MOVES[move][1]], span[0], span[-1])
            chances[i, action, states.index((*offset, move))] += chance
    return states, DiscreteDP(rewards, chances, discount)


def costs_to_go(agent, env, states):
    starts = ({"offset": (x, y), "last_move": last} for x, y, last in states)
    return [agent.cost_to_go(env.reset(options=start)[1]) for start in starts]


@undiscounted
def test_exact_dp_equals_quantecon_over_a_horizon():
    env, (states, problem) = chase(), textbook_form(3, 0.4, 1)
    assert env.unwrapped.model.n_states == len(states) == 75
    expected = -backward_induction(problem, 12)[0][0]
    np.testing.assert_allclose(costs_to_go(ExactDP(env), env, states), expected)


@pytest.mark.parametrize(("p", "discount"), [(0.4, 0.9), (0, 0.99), (1, 0.5)])
def test_exact_dp_equals_quantecon_with_no_horizon(p, discount):
    env, (states, problem) = chase(p=p, horizon=None), textbook_form(3, p, discount)
    values = costs_to_go(ExactDP(env, discount=discount), env, states)
    np.testing.assert_allclose(values, -problem.solve("policy_iteration").v, rtol=1e-8, atol=1e-8)


def test_the_target_follows_its_chain():
    env = chase(horizon=None, size=4)
    _, info = env.reset(seed=0, options={"offset": (0, 1), "last_move": "S"})
    pairs = []
    for action in np.random.default_rng(0).integers(0, 3, 3000):
        before, (_, reward, terminated, _, info) = info, env.step(action)
        moved = before["offset"] + CONTROLS[action] - MOVES[info["last_move"]]
        assert info["offset"].tolist() == moved.clip(-3, 3).tolist()
        assert (reward, terminated) == (-(info["offset"] ** 2).sum(), False)
        pairs.append(before["last_move"] + info["last_move"])
    assert set(pairs) == {"RR", "RS", "SD", "DR"}
    assert pairs.count("RR") / (pairs.count("RR") + pairs.count("RS")) == pytest.approx(
        0.4, abs=0.04
    )


@pytest.mark.parametrize("name", ["state", *IMAGES, "noise"])
def test_each_state_looks_different_under_every_wrapper(name):
    env = represent(chase(), name)
    starts = itertools.product(range(-2, 3), range(-2, 3), MOVES)
    seen = [env.reset(options={"offset": (x, y), "last_move": b})[0] for x, y, b in starts]
    assert len({observation.tobytes() for observation in seen}) == 75
    assert all(observation in env.observation_space for observation in seen)


def test_regions_come_from_the_users_photograph(tmp_path):
    photograph = np.random.default_rng(0).integers(0, 256, (190, 200), np.uint8)
    cv2.imwrite(str(tmp_path / "photo.png"), photograph)
    env = PixelObservation(chase(image=tmp_path / "photo.png"))
    observation, _ = env.reset(options={"offset": (-2, -1), "last_move": "R"})
    assert np.array_equal(observation[..., 0], photograph[:20, 20:40])
    with pytest.raises(InputError, match="at least 320×320"):
        chase(size=5, image=tmp_path / "photo.png")


@pytest.mark.parametrize("solver", ["direct", "incremental"])
@pytest.mark.parametrize(("horizon", "discount"), [(12, 1), (None, 0.9)])
def test_neuro_dp_is_optimal_with_enough_features(solver, horizon, discount):
    env = SparseCodeObservation(chase(horizon=horizon))
    agent = NeuroDP(env, solver=solver, discount=discount).learn()
    assert len(agent.weights) == (horizon or 1)
    for stage, truth in enumerate(env.unwrapped.model.solve(discount)):
        found = agent.values(env.unwrapped.scenario, stage, np.arange(len(truth)))
        np.testing.assert_allclose(found, truth, atol=1e-3)
    result = evaluate(agent, env)
    assert result.expected_cost == pytest.approx(result.expected_optimal_cost)


def test_the_other_planners_lie_between_the_optimum_and_greedy():
    env = chase()
    greedy = evaluate(Greedy(env), env)
    assert greedy.expected_cost > greedy.expected_optimal_cost + 0.1
    assert evaluate(Lookahead(env, depth=11), env).expected_cost == pytest.approx(
        greedy.expected_optimal_cost
    )
    assert evaluate(Rollout(env, simulations=200), env).expected_cost < greedy.expected_cost


@pytest.mark.parametrize("p", [0.4, 1.0])
def test_a_discount_near_one_still_gives_the_exact_cost(p):
    env = chase(p=p, horizon=None)
    states, problem = textbook_form(3, p, 0.99999)
    expected = -problem.solve("policy_iteration").v[states.index((0, 1, "S"))]
    assert ExactDP(env, discount=0.99999).cost_to_go(env.reset()[1]) == pytest.approx(expected)
    with pytest.raises(InputError, match=r"at most 0\.999999"):
        ExactDP(env, discount=1 - 1e-12)


def test_a_fit_that_does_not_converge_says_so(monkeypatch):
    monkeypatch.setattr("agents.neuro_dp.iteration._MAX_ROUNDS", 3)
    with pytest.warns(ConvergenceWarning, match="hasn't converged"):
        NeuroDP(SparseCodeObservation(chase(horizon=None)), discount=0.9).learn()


def test_bad_input_is_named():
    with pytest.raises(InputError, match="discount below 1"):
        ExactDP(chase(horizon=None))
    for options in ({"size": 1}, {"size": 10**6}, {"p": 2}, {"horizon": 1}):
        with pytest.raises(InputError, match=next(iter(options))):
            chase(**options)
    for options in ({"offset": (3, 0)}, {"offset": 1}, {"last_move": "L"}):
        with pytest.raises(InputError, match=next(iter(options))):
            chase().reset(options=options)

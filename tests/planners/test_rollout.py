import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

from agents import ExactDP, Greedy, NeuroDP, Rollout, evaluate
from agents.baselines import constant_velocity
from agents.rollout import foresee
from dragonfly_env import InputError
from dragonfly_env.wrappers import CenteredObservation, PixelObservation


def changed_flight(make_task, seed):
    task = make_task(seed, stages=10)
    changed = task.with_targets(task.targets + np.linspace(0, (14, -11), 10))
    old, new = (CenteredObservation(gym.make("DragonflyTrack-v0", task=t)) for t in (task, changed))
    return NeuroDP(old).learn(), old, new


def test_the_base_is_shown_what_the_env_would_show_and_the_episode_is_untouched(make_env):
    env, twin = (PixelObservation(make_env(), append="state") for _ in range(2))
    shown = []
    base = SimpleNamespace(act=lambda *seen: shown.append(seen) or 1)
    Rollout(env, base=base).act(*env.reset())
    assert env.unwrapped.stage == 0
    assert {info["stage"] for _, info in shown} == {1, 2, 3, 4}
    for observation, info in shown:
        real = twin.reset(options={"stage": info["stage"], "position": info["position"]})
        assert data_equivalence((observation, info), real, exact=True)


def test_it_improves_a_base_that_learned_the_flight_before_it_changed(make_task):
    gains = []
    for seed in range(8):
        base, old, new = changed_flight(make_task, seed)
        rollout = Rollout(new, base=base).learn()
        unimproved = evaluate(rollout.base_policy, new)
        assert unimproved.actions.tolist() == evaluate(base, old).actions.tolist()
        gains.append(unimproved.cost - evaluate(rollout, new).cost)
    assert min(gains) >= 0
    assert max(gains) > 0


def test_a_perfect_forecast_is_as_good_as_knowing(make_task):
    base, _, new = changed_flight(make_task, 1)
    targets, lengths = new.unwrapped.task.targets, []

    def oracle(known, count):
        lengths.append(len(known))
        assert np.array_equal(known, targets[:-count])
        return targets[-count:]

    foreseeing = evaluate(Rollout(new, base=base, foresight=2, forecast=oracle), new)
    assert foreseeing.cost == evaluate(Rollout(new, base=base), new).cost
    assert lengths == list(range(3, 10))


def test_constant_velocity():
    assert constant_velocity(np.array([(9, 9), (1, 2), (3, 1)]), 2).tolist() == [[5, 0], [7, -1]]


def test_monte_carlo_estimates_the_bases_expected_cost(random_task):
    env = gym.make("DragonflyTrack-v0", task=random_task, slip=0.3)
    scenario, start = env.unwrapped.scenario, np.array([env.unwrapped.model.start])
    exact = ExactDP(env)
    base = SimpleNamespace(act=exact.act)
    estimate = Rollout(env, base=base, simulations=1000).action_costs(scenario, 0, start)
    np.testing.assert_allclose(estimate, exact.action_costs(scenario, 0, start), rtol=0.04)


@pytest.mark.parametrize("is_planner", [True, False])
def test_a_markov_base_is_evaluated_exactly(random_task, is_planner):
    track = gym.make("DragonflyTrack-v0", task=random_task, slip=0.3)
    for env in (track, gym.make("DragonflyChase-v0", size=2, horizon=6)):
        exact, scenario = ExactDP(env), env.unwrapped.scenario
        base = exact if is_planner else SimpleNamespace(act=exact.act, depends_on_state_only=True)
        rollout = Rollout(env, base=base)
        for stage in (3, 0, 4):
            place = scenario, stage, np.arange(0, scenario.model.n_states, 2)
            np.testing.assert_allclose(rollout.action_costs(*place), exact.action_costs(*place))


def test_the_work_with_slip_is_linear_in_the_stages(make_env):
    class Counted(Greedy):
        calls = 0

        def actions(self, *arguments):
            self.calls += 1
            return super().actions(*arguments)

    env = make_env(stages=100, slip=0.2)
    base = Counted(env)
    result = evaluate(Rollout(env, base=base), env)
    assert base.calls < 100
    assert result.expected_cost < evaluate(base, env).expected_cost


def test_what_was_simulated_under_other_rules_isnt_reused(make_env):
    env, states = make_env(), np.arange(8)
    slippery = make_env(slip=0.4).unwrapped.scenario
    rollout = Rollout(env)
    rollout.action_costs(env.unwrapped.scenario, 0, states)
    fresh = Rollout(env).action_costs(slippery, 0, states)
    assert np.array_equal(rollout.action_costs(slippery, 0, states), fresh)


def test_learn_teaches_a_base_that_needs_it_and_later_lessons_count(make_env):
    env = CenteredObservation(make_env(0, 1))
    base = NeuroDP(env)
    rollout = Rollout(env, base=base).learn([0])
    assert evaluate(rollout, env, task_index=0).regret == 0
    scenario, states = env.unwrapped.scenarios[0], np.arange(8)
    before = rollout.action_costs(scenario, 1, states)
    base.learn([1])
    after = rollout.action_costs(scenario, 1, states)
    assert np.array_equal(after, Rollout(env, base=base).action_costs(scenario, 1, states))
    assert not np.array_equal(before, after)


def test_what_cannot_be_simulated_is_refused(make_env):
    env = CenteredObservation(make_env())
    with pytest.raises(InputError, match="this very flight"):
        evaluate(Rollout(env, base=NeuroDP(env).learn(), foresight=1), env)
    with pytest.raises(InputError, match=r"shape \(4, 2\)"):
        evaluate(Rollout(env, foresight=1, forecast=lambda known, count: known), env)
    with pytest.raises(InputError, match="from 0 to 4"):
        evaluate(Rollout(env, base=SimpleNamespace(act=lambda *_: -1)), env)
    normalized = gym.wrappers.NormalizeObservation(env)
    with pytest.raises(InputError, match="can't be simulated"):
        evaluate(Rollout(normalized, base=SimpleNamespace(act=lambda *_: 0)), normalized)
    wrapped, bare = (evaluate(Rollout(e, base=Greedy(e)), e) for e in (normalized, env))
    assert wrapped.actions.tolist() == bare.actions.tolist()


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_base_that_changes_between_episodes_is_simulated_anew(make_env, is_nested):
    env = make_env(4, stages=9)
    learner = SimpleNamespace(act=lambda *_: 0, depends_on_state_only=True)
    rollout = Rollout(env, base=Rollout(env, base=learner) if is_nested else learner)
    exact, place = ExactDP(env), (env.unwrapped.scenario, 0, np.arange(8))
    assert not np.array_equal(rollout.action_costs(*place), exact.action_costs(*place))
    learner.act = exact.act
    assert np.array_equal(rollout.action_costs(*place), exact.action_costs(*place))
    assert evaluate(rollout, env).regret == 0


def test_a_base_with_a_version_is_asked_about_each_state_once(make_env):
    env, asked = make_env(stages=12, slip=0.2), []

    def act(observation, info):
        asked.append((info["stage"], info["state"]))
        return info["state"] % 5

    base = SimpleNamespace(act=act, depends_on_state_only=True, policy_version=0)
    evaluate(Rollout(env, base=base), env)
    assert len(asked) == len(set(asked)) > 12


def test_threads_that_share_a_rollout_get_the_answers_of_one(make_env):
    env, states = make_env(0, 1, stages=20, slip=0.2), np.arange(8)
    places = [(env.unwrapped.scenarios[turn % 2], turn % 19, states) for turn in range(24)]
    shared, interval = Rollout(env), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as threads:
            answers = list(threads.map(lambda place: shared.action_costs(*place), places))
    finally:
        sys.setswitchinterval(interval)
    np.testing.assert_array_equal(answers, [Rollout(env).action_costs(*place) for place in places])


def test_rollouts_nest(make_env):
    env = CenteredObservation(make_env())
    assert evaluate(Rollout(env, base=Rollout(env, base=NeuroDP(env))).learn(), env).regret == 0


def test_a_planner_for_other_controls_is_refused(make_env):
    env, stranger = make_env(controls=[(0, 0), (1, 0)]), ExactDP(make_env())
    for agent in (stranger, Rollout(env, base=stranger)):
        with pytest.raises(InputError, match="other controls"):
            evaluate(agent, env)


@pytest.mark.parametrize("options", [{"base": Greedy}, {"base": 3}, {"forecast": "constant"}])
def test_bad_options_are_named(make_env, options):
    with pytest.raises(InputError, match=next(iter(options))):
        Rollout(make_env(), **options)


def test_a_base_that_it_teaches_forgets_no_task(make_env):
    env = CenteredObservation(make_env(0, 1, 2))
    rollout = Rollout(env, base=NeuroDP(env, solver="direct")).learn()
    assert [evaluate(rollout.base, env, task_index=i).regret for i in range(3)] == [0, 0, 0]


def test_foresight_keeps_the_chances_of_the_targets_that_it_knows(random_task):
    seen = foresee(random_task, 4, constant_velocity)
    assert np.array_equal(seen.target_outcomes[:4], random_task.target_outcomes[:4])
    assert np.allclose(seen.target_probabilities[:4], random_task.target_probabilities[:4])
    assert (seen.target_outcomes[4:] == seen.targets[4:, np.newaxis]).all()

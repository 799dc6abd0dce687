"""Asking a policy or a value learner about all of a task's states, a batch at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from agents import estimator as _sb3
from agents.foreign import Predictor, evaluation_mode
from agents.policy import Adapter, adapt
from agents.simulation import _check_observable
from dragonfly_env import InputError
from dragonfly_env.envs.stack import Stack, names_of
from dragonfly_env.scenario import Scenario

_BATCH_SIZE = 256
_STATES_ASKED_TWICE = 32
# A softmax in single precision sums to 1 within about 1e-6.
_TOLERANCE = 1e-4


class Answers(NamedTuple):
    """What was said about some states, with a row for each. Only a learner gives estimates."""

    probabilities: np.ndarray
    values: np.ndarray | None = None
    q_values: np.ndarray | None = None


Ask = Callable[[Scenario, np.ndarray, np.ndarray], Answers]
"""From a task, and the stage and state of each row, to the answers."""


class Asker:
    """Gets the answers of one policy or learner in any states, and refuses one with a memory."""

    def __init__(self, adapter: Adapter, stack: Stack, ask: Ask) -> None:
        if stack.value_changers:
            raise InputError(
                f"{names_of(stack.value_changers)} may change the env's rewards or actions, so "
                "the true values under it can't be computed. Give the env without it. "
                "DragonflyTrackGame-v0's rewards need no clipping."
            )
        _check_observable(adapter, stack)
        self._agent, self._ask = adapter.agent, ask
        # A Stable-Baselines3 model never samples here, and a recurrent one shows its state.
        self._is_checked = _sb3.model_of(adapter.agent) is not None

    def __call__(self, scenario: Scenario, stages: np.ndarray, states: np.ndarray) -> Answers:
        """The answers in these states, each at its own stage."""
        if not self._is_checked:
            self.check_repeatable(scenario, stages, states)
        return self._answers(scenario, stages, states)

    def check_repeatable(self, scenario: Scenario, stages: np.ndarray, states: np.ndarray) -> None:
        """A memory or a random choice shows when a few states are asked again in reverse."""
        rows = np.unique(np.linspace(0, len(states) - 1, _STATES_ASKED_TWICE, dtype=int))
        first = self._answers(scenario, stages[rows], states[rows])
        second = self._answers(scenario, stages[rows[::-1]], states[rows[::-1]])
        pairs: Any = zip(first, second, strict=True)
        for once, again in pairs:
            if once is not None and not np.allclose(once, again[::-1], _TOLERANCE, _TOLERANCE):
                raise _memory_error("it gave two different answers for the same observation")
        self._is_checked = True

    def _answers(self, scenario: Scenario, stages: np.ndarray, states: np.ndarray) -> Answers:
        batches = [slice(at, at + _BATCH_SIZE) for at in range(0, len(states), _BATCH_SIZE)]
        with evaluation_mode(self._agent):
            parts = [self._ask(scenario, stages[batch], states[batch]) for batch in batches]
        columns: Any = zip(*parts, strict=True)
        return Answers._make(None if each[0] is None else np.concatenate(each) for each in columns)


def policy_asker(policy: Any, stack: Stack, deterministic: bool) -> Asker:
    """The asker of anything that `policy_values` takes."""
    adapter = adapt(policy, "policy")
    agent, count = adapter.agent, stack.core.model.n_actions
    has_batches = adapter.reads_observations and (
        hasattr(agent, "predict") or not hasattr(agent, "act")
    )
    if not adapter.depends_on_state_only and (hasattr(agent, "start_episode") or not has_batches):
        raise _memory_error("this agent doesn't declare depends_on_state_only = True")
    model = _sb3.model_of(agent)
    if model and not deterministic:
        return Asker(adapter, stack, _on_observations(stack, _sb3.Estimator(agent, explores=True)))

    def predict(observations: Any, masks: np.ndarray) -> Answers:
        given = Predictor(agent).answer(observations, masks)
        given, *memory = given if isinstance(given, tuple) else (given,)
        if any(part is not None for part in memory):
            raise _memory_error("it returns a recurrent state beside its actions")
        return Answers(_as_probabilities(given, len(masks), count))

    def act(scenario: Scenario, stages: np.ndarray, states: np.ndarray) -> Answers:
        # A planner may have been given the task under other rules, such as no slip.
        own = adapter.own_form(scenario)
        if own is None or not adapter.knows(own):
            raise InputError(f"{type(agent).__name__} hasn't learned task {scenario.index}")
        actions = np.empty(len(states), np.int64)
        for stage in np.unique(stages).tolist():
            here = stages == stage
            actions[here] = adapter.actions(stack.observer, own, stage, states[here], None)
        return Answers(np.eye(count)[actions])

    return Asker(adapter, stack, _on_observations(stack, predict) if has_batches else act)


def learner_asker(learner: Any, stack: Stack) -> Asker:
    """The asker of anything that `diagnose` takes."""
    count = stack.core.model.n_actions

    def estimate(observations: Any, masks: np.ndarray) -> Answers:
        q_values = _as_array(learner(observations))
        if q_values.shape != (len(masks), count):
            raise InputError(
                f"learner must give Q-values of shape {(len(masks), count)} for a batch of "
                f"{len(masks)} observations, not {q_values.shape}"
            )
        return Answers(np.eye(count)[q_values.argmax(axis=1)], q_values.max(axis=1), q_values)

    if _sb3.model_of(learner):
        estimator = _sb3.Estimator(learner, explores=False)
        estimator.warn_of_other_rewards(stack)
        ask = _on_observations(stack, estimator)
    elif callable(learner):
        ask = _on_observations(stack, estimate)
    else:
        raise InputError(
            "learner must be a function from a batch of observations to Q-values, or a "
            f"Stable-Baselines3 model, not {learner!r}. For any other policy, use policy_values."
        )
    return Asker(adapt(learner, "learner"), stack, ask)


def _on_observations(stack: Stack, answer: Callable[[Any, np.ndarray], Any]) -> Ask:
    def ask(scenario: Scenario, stages: np.ndarray, states: np.ndarray) -> Answers:
        places = [(scenario, *at) for at in zip(stages.tolist(), states.tolist(), strict=True)]
        masks = scenario.model.action_masks[states].astype(bool)
        return Answers(*answer(stack.observer.gather(places), masks))

    return ask


def _as_array(given: Any) -> np.ndarray:
    array = np.array(given.tolist() if hasattr(given, "detach") else given)
    if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
        raise InputError(f"the answers for a batch must be finite numbers, not {given!r}")
    return array


def _as_probabilities(given: Any, rows: int, count: int) -> np.ndarray:
    array = _as_array(given)
    if array.shape == (rows,):
        if len(wrong := array[~np.isin(array, range(count))]):
            raise InputError(f"actions must be whole numbers from 0 to {count - 1}, not {wrong[0]}")
        return np.eye(count)[array.astype(np.int64)]
    if array.shape != (rows, count):
        raise InputError(
            f"policy must map a batch of {rows} observations to actions of shape {(rows,)} or "
            f"probabilities of shape {(rows, count)}, not to shape {array.shape}"
        )
    array = array.astype(float)
    sums = array.sum(axis=1, keepdims=True)
    if len(wrong := array[(abs(sums[:, 0] - 1) > _TOLERANCE) | (array < 0).any(axis=1)]):
        raise InputError(
            f"a policy's probabilities must be at least 0 and sum to 1, and it gave {wrong[0]}. "
            "Take the argmax of Q-values, or the softmax of logits."
        )
    return array / sums


def _memory_error(sign: str) -> InputError:
    return InputError(
        f"exact values need a policy with no memory, and {sign}. A policy that acts at random must "
        "return its probabilities, and not a sample. Score one with a memory by evaluate()."
    )

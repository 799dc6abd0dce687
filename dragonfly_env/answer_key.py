"""The true values of any states: for an `info`, as labeled observations, and as a tabular MDP."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from dragonfly_env.envs import core_of
from dragonfly_env.envs.base import Stack, check_values, names_of
from dragonfly_env.utils.errors import InputError, whole_number
from dragonfly_env.utils.files import save_archive
from dragonfly_env.vector import VectorTrackEnv

_NEEDED = ("task_index", "stage", "state")
_OPTIONAL = {"task_key", "rules_key", "_stage"}

MDP_FORMAT_VERSION = 1
# A solver of version 1 would play on past a lost state, so those tasks are marked.
_VERSION_WITH_LOSSES = 2


def q_values(env: Any, info: Any, *, discount: float = 1.0) -> np.ndarray:
    """The true Q-values of the states that `info` names, in the env's reward units.

    A Q-value is the return of taking an action and then playing optimally. Where an episode
    has ended, at its last stage or with the target lost, nothing follows, so they are all 0.

    Args:
        env: the env that `info` came from, or one with the same tasks and options. It may be a
            single env, the native vector env or a `SyncVectorEnv`. Wrappers that may change
            its rewards or actions, such as `ClipReward`, are refused.
        info: an env's or a vector env's `info`, a list of `info`s as Stable-Baselines3 gives
            them, or a replay batch: any mapping with `task_index`, `stage` and `state` as arrays
            of one shape. Any `task_key` and `rules_key` in it are checked against the env.
        discount: the discount factor of the returns.

    Returns:
        float64, with the shape of `info["stage"]` and a last axis of actions. Rows that a vector
        env's `info` marks as absent (in `info["_stage"]`) are NaN.
    """
    inner = getattr(env, "unwrapped", None)
    single = inner.envs[0] if isinstance(inner, gym.vector.SyncVectorEnv) else env
    scenarios = (inner if isinstance(inner, VectorTrackEnv) else core_of(single)).scenarios
    check_values(env)
    model = scenarios[0].model
    discount = model.check_discount(discount)
    columns = _columns(info)
    shape = columns["stage"].shape
    present = np.flatnonzero(columns.pop("_stage", np.ones(shape)))
    chosen = {name: column.ravel()[present] for name, column in columns.items()}
    _check_range("task_index", chosen["task_index"], len(scenarios))

    values = np.full((*shape, model.n_actions), np.nan)
    value_rows = values.reshape(-1, model.n_actions)
    for index, stage, rows in group_rows(chosen["task_index"], chosen["stage"]):
        scenario, states = scenarios[index], chosen["state"][rows]
        key, keys = np.int64(scenario.key), chosen.get("task_key")  # JAX cuts a key to 32 bits.
        if keys is not None and ((keys[rows] != key) & (keys[rows] != key.astype(np.int32))).any():
            raise InputError(
                f"info's task_key is not that of the env's task {index}. Give the env that info "
                "came from, and store the keys as int64."
            )
        if "rules_key" in chosen and (chosen["rules_key"][rows] != scenario.rules_key).any():
            raise InputError(
                f"info came from an env with other rules than this one's ({scenario.rules}). Give "
                "the env that it came from."
            )
        model = scenario.model
        _check_range("stage", np.array(stage), model.horizon or np.inf)
        _check_range("state", states, model.n_states)
        costs = model.optimal_action_costs(stage, states, discount)
        value_rows[present[rows]] = model.returns(stage, states, costs, discount)
    return values


def group_rows(indices: np.ndarray, stages: np.ndarray) -> Iterator[tuple[int, int, np.ndarray]]:
    """Each distinct task index and stage, with its rows. A task's groups come one after another."""
    order = np.lexsort((stages, indices))
    indices, stages = indices[order], stages[order]
    is_first = np.ones(len(order), bool)
    is_first[1:] = (indices[1:] != indices[:-1]) | (stages[1:] != stages[:-1])
    starts = np.flatnonzero(is_first).tolist()
    for start, stop in zip(starts, [*starts[1:], len(order)], strict=False):
        yield indices.item(start), stages.item(start), order[start:stop]


def _columns(info: Any) -> dict[str, np.ndarray]:
    is_list = isinstance(info, list | tuple)
    try:
        names = [*_NEEDED, *(_OPTIONAL & set((info[0] if is_list else info).keys()))]
        if is_list:
            info = {name: [each[name] for each in info] for name in names}
        given = {name: np.asarray(info[name]) for name in names}
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"info must hold {', '.join(_NEEDED)}, as reset() and step() give them ({error!r})"
        ) from error
    for name, column in given.items():
        if column.shape != given["stage"].shape:
            raise InputError(
                f"info's {name} has shape {column.shape}, and its stage {given['stage'].shape}"
            )
        is_float = column.dtype.kind == "f" and (abs(column) < 2.0**63).all()
        if not (column.dtype.kind in "biu" or (is_float and (column == column.round()).all())):
            raise InputError(f"info's {name} must be whole numbers, not {column}")
    return {name: column.astype(np.int64) for name, column in given.items()}


def _check_range(name: str, numbers: np.ndarray, stop: float) -> None:
    if (is_outside := (numbers < 0) | (numbers >= stop)).any():
        raise InputError(
            f"info's {name} must be from 0 to {stop - 1} in this env, not {numbers[is_outside][0]}"
        )


@dataclass(frozen=True)
class LabeledStates:
    """A batch of states from one stage, with their observations and ground-truth values.

    Attributes:
        observations: stacked, as the env's outermost Dragonfly wrapper gives them.
        values: the optimal return from each state, in the env's reward units.
        q_values: `(states, actions)`, the optimal return after each action.
        cost_to_go: the optimal cost to the end in px², including this stage's cost.
    """

    task_index: int
    stage: int
    states: np.ndarray
    observations: Any
    values: np.ndarray
    q_values: np.ndarray
    cost_to_go: np.ndarray
    optimal_actions: np.ndarray


def labeled_states(
    env: gym.Env, *, task_index: int | None = None, discount: float = 1.0, batch_size: int = 256
) -> Iterator[LabeledStates]:
    """Yield every reachable state with its ground-truth values, `batch_size` at a time.

    It covers the task `task_index` or, by default, all of the env's tasks. The last stage is
    included. Nothing follows it, so its values are 0. States in which the target is lost are not.

    Most of these states are ones that a good policy never visits. To measure a learner's errors
    where it goes, use `agents.diagnose`. A wrapper from another library that may change rewards,
    actions or observations is refused.
    """
    stack = Stack(env)
    core, observer = stack.core, stack.observer
    check_values(env)
    if stack.observation_changers:
        raise InputError(
            f"labeled_states can't apply {names_of(stack.observation_changers)}: give the env "
            "beneath it. For earlier frames, the scene has the option past=."
        )
    batch_size = whole_number("batch_size", batch_size, 1)
    core.model.check_discount(discount)
    scenarios = core.scenarios if task_index is None else [core.scenario_at(task_index)]

    def batches() -> Iterator[LabeledStates]:
        for scenario in scenarios:
            model = scenario.model
            for stage in range(model.horizon or 1):
                reachable = model.reachable(stage)
                for first in range(0, len(reachable), batch_size):
                    states = reachable[first : first + batch_size]
                    action_costs = model.optimal_action_costs(stage, states, discount)
                    q_values = model.returns(stage, states, action_costs, discount)
                    yield LabeledStates(
                        task_index=scenario.index,
                        stage=stage,
                        states=states,
                        observations=observer.batch(scenario, stage, states),
                        values=q_values.max(axis=1),
                        q_values=q_values,
                        cost_to_go=model.optimal_values(stage, discount)[states],
                        optimal_actions=model.best_actions(action_costs),
                    )

    return batches()


def export_mdp(
    env: gym.Env, path: str | os.PathLike[str], *, task_index: int = 0, discount: float = 1.0
) -> None:
    """Write a task as plain arrays in an `.npz`, for any tabular solver.

    | array | shape | holds |
    | --- | --- | --- |
    | `successors`, `probabilities` | states, actions, outcomes | the transitions, at any stage |
    | `costs` | stages, states | the expected cost of each state at each stage |
    | `cost_to_go` | stages, states | the optimal cost under `discount`, that stage's included |
    | `reachable` | stages, states | whether an episode can get there |
    | `action_masks` | states, actions | 0 where an action is blocked |
    | `start`, `discount`, `task_key` | | |
    | `horizon` | | the number of stages, or 0 for none, and then the tables have one row |
    | `cost_unit` | | a reward is minus the cost of the stage entered, divided by this |

    With `lose_at`, the file has version 2 and two more arrays. `lost` (stages, states) marks where
    an episode ends early, and `costs` there covers all the stages left, under `discount`. A reward
    is then `max(0, 1 − cost / cost_limit)`. A live task is refused.
    """
    scenario = core_of(env).scenario_at(task_index)
    check_values(env)
    model = scenario.model
    if model.is_live:
        raise InputError(
            "a live task has no such table: a solver would see its whole flight, and find the "
            "optimum of hindsight. Use q_values or labeled_states."
        )
    cost_to_go = model.solve(discount)
    costs, reachable = np.empty_like(cost_to_go), np.zeros(cost_to_go.shape, bool)
    states, lost = np.arange(model.n_states), np.zeros_like(reachable)
    for stage in range(len(costs)):
        costs[stage] = model.accumulate(stage, model.cost(stage, states), discount=discount)
        lost[stage] = model.is_lost(stage, states)
        reachable[stage, model.reachable(stage)] = True
    losses = {} if model.cost_limit is None else {"lost": lost, "cost_limit": model.cost_limit}
    save_archive(
        path,
        "tabular MDP",
        _VERSION_WITH_LOSSES if losses else MDP_FORMAT_VERSION,
        successors=model.successors,
        probabilities=model.probabilities,
        costs=costs,
        cost_to_go=cost_to_go,
        reachable=reachable,
        action_masks=model.action_masks,
        start=model.start,
        discount=discount,
        task_key=scenario.key,
        horizon=model.horizon or 0,
        cost_unit=model.cost_unit,
        **losses,
    )

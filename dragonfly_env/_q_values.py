"""The true Q-values of a batch of states from any tasks and stages."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from dragonfly_env.envs import core_of
from dragonfly_env.envs._stack import warn_of_other_values
from dragonfly_env.errors import InputError
from dragonfly_env.scenario import Scenario
from dragonfly_env.vector import VectorTrackEnv

_NEEDED = ("task_index", "stage", "state")


def q_values(env: Any, info: Any, *, discount: float = 1.0) -> np.ndarray:
    """The true Q-values of the states that `info` names, in the env's reward units.

    A Q-value is the return of taking an action and then playing optimally. Where an episode
    has ended, at its last stage or with the target lost, nothing follows, so they are all 0.

    Args:
        env: the env that `info` came from, or one with the same tasks and options. It may be a
            single env, the native vector env or a `SyncVectorEnv`. Wrappers that may change
            its rewards or actions, such as `ClipReward`, aren't followed, and bring a warning.
        info: an env's or a vector env's `info`, a list of `info`s as Stable-Baselines3 gives
            them, or a replay batch: any mapping with `task_index`, `stage` and `state` as arrays
            of one shape. If it has `task_key`, that is checked against the env's tasks.
        discount: the discount factor of the returns.

    Returns:
        float64, with the shape of `info["stage"]` and a last axis of actions. Rows that a vector
        env's `info` marks as absent (in `info["_stage"]`) are NaN.
    """
    scenarios = _scenarios_of(env)
    warn_of_other_values(env)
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
        if "task_key" in chosen and (chosen["task_key"][rows] != scenario.key).any():
            raise InputError(
                f"info's task_key is not that of the env's task {index}. Give the env that info "
                "came from, and store the keys as int64."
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


def _scenarios_of(env: Any) -> Sequence[Scenario]:
    inner = getattr(env, "unwrapped", None)
    if isinstance(inner, VectorTrackEnv):
        return inner.scenarios
    return core_of(inner.envs[0] if isinstance(inner, gym.vector.SyncVectorEnv) else env).scenarios


def _columns(info: Any) -> dict[str, np.ndarray]:
    is_list = isinstance(info, list | tuple)
    try:
        names = [*_NEEDED, *({"task_key", "_stage"} & set((info[0] if is_list else info).keys()))]
        if is_list:
            info = {name: [each[name] for each in info] for name in names}
        given: Mapping[str, np.ndarray] = {name: np.asarray(info[name]) for name in names}
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"info must hold {', '.join(_NEEDED)}, as reset() and step() give them ({error!r})"
        ) from error
    for name, column in given.items():
        if column.shape != given["stage"].shape:
            raise InputError(
                f"info's {name} has shape {column.shape}, and its stage {given['stage'].shape}"
            )
        is_whole = column.dtype.kind in "biu" or (
            column.dtype.kind == "f"
            and ((abs(column) < 2.0**63) & (column == column.round())).all()
        )
        if not is_whole:
            raise InputError(f"info's {name} must be whole numbers, not {column}")
    return {name: column.astype(np.int64) for name, column in given.items()}


def _check_range(name: str, numbers: np.ndarray, stop: float) -> None:
    if (is_outside := (numbers < 0) | (numbers >= stop)).any():
        raise InputError(
            f"info's {name} must be from 0 to {stop - 1} in this env, not {numbers[is_outside][0]}"
        )

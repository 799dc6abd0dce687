"""What every model gives a planner, and dynamic programming on it."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dragonfly_env.utils.cache import GIB, LRUCache
from dragonfly_env.utils.errors import InputError, real_number

MAX_TABLE_ENTRIES = 1_000_000_000
# With no horizon, values are about 1 / (1 − discount) times the costs, and so is their rounding.
MAX_ENDLESS_DISCOUNT = 0.999999
_MAX_IMPROVEMENTS = 10_000

# Sums of the same costs in another order differ by about this much, relative to their size.
_ROUNDING = 1e-13

value_cache = LRUCache[np.ndarray](GIB, keep_newest=True)
"""The value tables that this process solved last. Set `max_bytes` to change its bound."""


@dataclass(kw_only=True, eq=False, repr=False)
class Model(ABC):
    """A finite MDP whose states are numbered from 0 and whose cost is paid on entering a state.

    Attributes:
        successors: `(states, actions, outcomes)`, the states that each action can lead to.
        probabilities: of the same shape, each outcome's probability.
        action_masks: int8 `(states, actions)`, 0 where an action is blocked and stays in place.
        tie_order: the actions, from the most preferred in a tie to the least.
        horizon: the number of stages (time steps), or None for an infinite horizon.
        start: the state at stage 0.
        cost_unit: the cost that makes a reward of −1, if there is no `cost_limit`.
        cost_limit: a state that costs more than this is *lost*. The episode ends there, and pays
            the limit for that stage and for each that remains. A step's reward is then
            `1 − cost / cost_limit`, or 0 if it loses. With None, no state is ever lost.
        is_deterministic: whether the same actions always lead to the same states and costs.
        decision_stages: the stages at which an action is taken. With no horizon, 0 stands for all.
        is_live: whether the costs to come are hidden from the optimal policy. See `LiveModel`.
    """

    successors: np.ndarray
    probabilities: Any
    action_masks: np.ndarray
    tie_order: Any
    horizon: int | None
    start: int
    cost_unit: float
    cost_limit: float | None = None
    is_live = False

    def __post_init__(self) -> None:
        if self.cost_limit is not None and self.horizon is None:
            raise InputError("a cost_limit needs a horizon, since a loss pays for every stage left")
        self.probabilities = np.broadcast_to(self.probabilities, self.successors.shape)
        self.action_masks = self.action_masks.astype(np.int8)
        self.tie_order = np.array(self.tie_order)
        self.n_states, self.n_actions, outcomes = self.successors.shape
        self.is_deterministic: bool = outcomes == 1
        self.decision_stages = range((self.horizon or 2) - 1)
        self._reached = {0: np.packbits(np.arange(self.n_states) == self.start)}

    @abstractmethod
    def cost(self, stage: int, states: Any) -> np.ndarray:
        """The expected cost of being in each of `states` at `stage`, before any `cost_limit`."""

    def is_lost(self, stage: int, states: Any) -> np.ndarray:
        """Whether each of `states` is past the `cost_limit` at `stage`."""
        if self.cost_limit is None:
            return np.zeros(np.shape(states), bool)
        return self.cost(stage, states) > self.cost_limit

    def accumulate(self, stage: int, costs: Any, after: Any = 0.0, discount: float = 1.0) -> Any:
        """The cost-to-go of states that cost `costs` at `stage`, and `after` from then on.

        Every planner adds up costs with this, so that none goes on past a lost state.
        """
        total = costs + discount * after
        if self.cost_limit is None or self.horizon is None:
            return total
        stages = discounted_count(self.horizon - stage, discount)
        return np.where(costs > self.cost_limit, self.cost_limit * stages, total)

    def reward(self, cost: Any) -> Any:
        """The reward of a step whose `info` has this cost, or of an array of them."""
        if self.cost_limit is None:
            return -cost / self.cost_unit
        return game_rewards(cost, self.cost_limit)

    def returns(self, stage: int, states: Any, action_costs: Any, discount: float = 1.0) -> Any:
        """Convert each action's cost-to-go in `states` to a Q-value, in the units of rewards."""
        if self.cost_limit is None or self.horizon is None:
            return 0.0 - action_costs / self.cost_unit
        most = discounted_count(self.horizon - 1 - stage, discount)
        goes_on = ~self.is_lost(stage, states)[..., np.newaxis]
        return np.where(goes_on, most - action_costs / self.cost_limit, 0.0)

    def is_last(self, stage: int) -> bool:
        """Whether the episode ends at `stage`."""
        return stage + 1 == self.horizon

    def reachable(self, stage: int) -> np.ndarray:
        """The states that some sequence of actions can reach at `stage`, in ascending order.

        Lost states are left out, and so are those that can only be reached through one.
        """
        # Keyed by stage, so threads that work out the same stage only store it twice.
        reached = self._reached
        while (last := len(reached) - 1) < stage:
            has_settled = last and np.array_equal(reached[last], reached[last - 1])
            if has_settled and self.cost_limit is None:
                break
            states = np.flatnonzero(np.unpackbits(reached[last]))
            following = np.zeros(self.n_states, bool)
            following[self.successors[states][self.probabilities[states] > 0]] = True
            following[following] = ~self.is_lost(last + 1, np.flatnonzero(following))
            reached[last + 1] = np.packbits(following)
        return np.flatnonzero(np.unpackbits(reached[min(stage, last)]))

    def sample_successors(self, states: Any, actions: Any, chance: Any) -> np.ndarray:
        """Sample the next states. `chance` is a uniform draw from [0, 1) that picks the outcome."""
        return self.successors[states, actions, pick(self.probabilities[states, actions], chance)]

    def expect(self, states: Any, successor_values: np.ndarray) -> np.ndarray:
        """Each action's expected value, given `values` with the shape of `successors[states]`."""
        return (self.probabilities[states] * successor_values).sum(axis=-1)

    def look_ahead(self, states: Any, values_of: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Each action's expected next value. `values_of` is called once, on all next states."""
        successors = self.successors[states]
        distinct, places = np.unique(successors, return_inverse=True)
        return self.expect(states, values_of(distinct)[places].reshape(successors.shape))

    def best_actions(self, action_costs: np.ndarray, tolerance: float = 0.0) -> np.ndarray:
        """The cheapest action along the last axis. Those within `tolerance` of it are tied."""
        ordered = action_costs[..., self.tie_order]
        least = ordered.min(axis=-1, keepdims=True)
        is_tied = ordered <= least + (tolerance + _ROUNDING * np.abs(least))
        return self.tie_order[is_tied.argmax(axis=-1)]

    def backup(self, stage: int, next_values: np.ndarray, discount: float = 1.0) -> np.ndarray:
        """The Bellman backup: every state's cost-to-go at `stage`, given that at the next stage.

        This is the paper's equation 4.
        """
        states = np.arange(self.n_states)
        action_costs = self.expect(states, next_values[self.successors])
        return self.accumulate(stage, self.cost(stage, states), action_costs.min(axis=1), discount)

    def solve(self, discount: float = 1.0) -> np.ndarray:
        """The optimal cost-to-go, `(stages, states)`. With no horizon it has a single row."""
        self.check_discount(discount)
        if self.horizon is None:
            return self._policy_iteration(discount)[np.newaxis]
        if self.horizon * self.n_states > MAX_TABLE_ENTRIES:
            raise InputError(
                f"{self.horizon:,} stages of {self.n_states:,} states exceed exact DP's limit of "
                f"{MAX_TABLE_ENTRIES:,} values. Keep fewer stages (frame_stride, first_frame, "
                "stop_frame) or fewer states (a larger region_size)."
            )
        values = np.empty((self.horizon, self.n_states))
        self._backward_induction(values, discount)
        return values

    def optimal_values(self, stage: int, discount: float = 1.0) -> np.ndarray:
        """Every state's optimal cost-to-go at `stage`. The table is kept in `value_cache`."""
        if (table := value_cache.get(key := (id(self), discount))) is None:
            table = value_cache.put(key, self.solve(discount))
            weakref.finalize(self, value_cache.discard, key)
        return table[0 if self.horizon is None else stage]

    def values_ahead(self, stage: int, discount: float = 1.0) -> np.ndarray:
        """Every state's optimal cost-to-go at the next stage, as it is known at `stage`."""
        return self.optimal_values(stage + 1, discount)

    def optimal_action_costs(self, stage: int, states: Any, discount: float = 1.0) -> np.ndarray:
        """The cost-to-go after each action in `states`, if play is optimal from there on.

        It is 0 where the episode has ended.
        """
        if self.is_last(stage):
            return np.zeros((*np.shape(states), self.n_actions))
        costs = self.expect(states, self.values_ahead(stage, discount)[self.successors[states]])
        if self.cost_limit is not None:
            costs[self.is_lost(stage, states)] = 0.0
        return costs

    def check_action(self, action: Any) -> int:
        """Return `action` as an int. Raise `InputError` if it is outside the action space."""
        try:
            if 0 <= (number := action.__index__()) < self.n_actions and type(action) is not bool:
                return number
        except (AttributeError, TypeError):
            pass
        raise InputError(
            f"action must be a whole number from 0 to {self.n_actions - 1}, not {action!r}"
        )

    def check_discount(self, discount: float) -> float:
        """Return `discount`. Raise `InputError` unless it is valid and keeps the cost finite."""
        discount = real_number("discount", discount, 0, 1)
        if self.horizon is None and discount > MAX_ENDLESS_DISCOUNT:
            raise InputError(
                f"with no horizon, give a discount below 1, and at most {MAX_ENDLESS_DISCOUNT}"
            )
        return discount

    def _backward_induction(self, values: np.ndarray, discount: float) -> None:
        next_values = np.zeros(self.n_states)
        for stage in reversed(range(len(values))):
            values[stage] = next_values = self.backup(stage, next_values, discount)

    def _policy_iteration(self, discount: float) -> np.ndarray:
        """Evaluate a policy by a linear solve and improve it, until no action improves."""
        from scipy.sparse import csr_array, eye_array
        from scipy.sparse.linalg import spsolve

        states, identity = np.arange(self.n_states), eye_array(self.n_states)
        costs, rows = self.cost(0, states), states.repeat(self.successors.shape[2])
        actions = self.expect(states, costs[self.successors]).argmin(axis=1)
        for _ in range(_MAX_IMPROVEMENTS):
            chances, columns = self.probabilities[states, actions], self.successors[states, actions]
            moves = csr_array((chances.ravel(), (rows, columns.ravel())), identity.shape)
            values = spsolve(identity - discount * moves, costs)
            action_costs = self.expect(states, values[self.successors])
            present = action_costs[states, actions]
            improves = action_costs.min(axis=1) < present - 10 * _ROUNDING * np.abs(present)
            if not improves.any():
                return values
            actions = np.where(improves, action_costs.argmin(axis=1), actions)
        raise InputError("rounding keeps policy iteration from settling: give a smaller discount")


def pick(probabilities: np.ndarray, chance: Any) -> np.ndarray:
    """The outcome along the last axis that `chance`, uniform on [0, 1), falls on."""
    edges = np.cumsum(probabilities, axis=-1)
    return (np.asarray(chance)[..., np.newaxis] * edges[..., -1:] >= edges[..., :-1]).sum(axis=-1)


def game_rewards(costs: Any, limit: Any) -> Any:
    """1 for a cost of 0, falling to 0 at the limit and beyond."""
    # Without NumPy's functions, which are slow on one env's plain numbers.
    return abs(1 - costs / limit) * (costs < limit)


def discounted_count(steps: int, discount: float) -> float:
    """The sum of `discount**k` over `steps` steps from k = 0."""
    return steps if discount == 1 else (1 - discount**steps) / (1 - discount)

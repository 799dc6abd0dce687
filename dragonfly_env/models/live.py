"""The tracking problem of a player who knows the target's chain and its past, and no more."""

from functools import cached_property
from typing import Any

import numpy as np

from dragonfly_env.models.chain import chain
from dragonfly_env.models.model import value_cache
from dragonfly_env.models.tracking import TrackingModel


class LiveModel(TrackingModel):
    """A `TrackingModel` of one flight from the chain, whose optimal values don't use its future.

    `cost` and `is_lost` are those of the flight that is played. All values are expectations
    over the ways in which it may go on. Below, *motions* are the numbers of the chain's states, and
    tables of values are `(motions, the tracker's states)`.
    """

    is_live = True

    @cached_property
    def motions(self) -> list[int]:
        """The chain's state at each stage of this flight."""
        return chain().states_of(self.target_outcomes[:, 0])

    def is_standard(self) -> bool:
        return True

    def values_ahead(self, stage: int, discount: float = 1.0) -> np.ndarray:
        return self.chain_values(discount)[stage, self.motions[stage]]

    def lookahead_costs(self, stage: int, states: np.ndarray, depth: int) -> np.ndarray:
        """The least expected cost of the next `depth` stages, after each action in `states`."""
        [values] = self._plan(stage, np.array([self.motions[stage]]), depth, 1.0)
        return self.expect(states, values[self.successors[states]])

    def rollout_costs(self, stage: int, states: np.ndarray, depth: int) -> np.ndarray:
        """The expected cost-to-go after each action, if a lookahead of `depth` then takes over."""
        values = self.chain_values(1.0, depth)[stage, self.motions[stage]]
        return self.expect(states, values[self.successors[states]])

    def chain_values(self, discount: float = 1.0, depth: int | None = None) -> np.ndarray:
        """`values_ahead` for every stage and motion. One table serves all tasks with these rules.

        With `depth`, they are the values of the policy that plans only that many stages ahead.
        """
        if (table := value_cache.get(key := (self.rules, discount, depth))) is not None:
            return table
        motions = np.arange(len(chain().positions))
        table = np.zeros((len(self.target_outcomes), len(motions), self.n_states))
        for stage in reversed(range(1, len(table))):
            plan = None if depth is None else self._plan(stage, motions, depth, discount)
            values = self._cost_to_go(stage, motions, table[stage], discount, plan)
            table[stage - 1] = chain().moves @ values
        return value_cache.put(key, table)

    def _backward_induction(self, values: np.ndarray, discount: float) -> None:
        for stage in range(len(values)):
            values[stage] = self.backup(stage, self.values_ahead(stage, discount), discount)

    def _plan(self, stage: int, motions: np.ndarray, depth: int, discount: float) -> np.ndarray:
        """The least expected cost of the `depth` stages that follow `stage`."""
        if not depth or self.is_last(stage):
            return np.zeros((len(motions), self.n_states))
        moves = chain().moves[motions]
        following = np.unique(moves.indices)
        ahead = self._plan(stage + 1, following, depth - 1, discount)
        return moves[:, following] @ self._cost_to_go(stage + 1, following, ahead, discount)

    def _cost_to_go(
        self, stage: int, motions: np.ndarray, ahead: np.ndarray, discount: float, plan: Any = None
    ) -> np.ndarray:
        """The Bellman backup. With `plan`, the action is the best one by those values instead."""
        states, targets = np.arange(self.n_states), chain().positions[motions]
        costs = self.distance(*(self.positions.T[:, np.newaxis] - targets.T[..., np.newaxis]))
        action_costs = self.expect(states, ahead[:, self.successors])
        if plan is None:
            return self.accumulate(stage, costs, action_costs.min(axis=-1), discount)
        actions = self.best_actions(self.expect(states, plan[:, self.successors]))
        after = np.take_along_axis(action_costs, actions[..., np.newaxis], axis=-1)[..., 0]
        return self.accumulate(stage, costs, after, discount)

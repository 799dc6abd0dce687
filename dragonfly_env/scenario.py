"""A task under an env's options: its model, and what the agent is shown in each state."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from dragonfly_env.models import Model
from dragonfly_env.utils.cache import integer_key
from dragonfly_env.utils.errors import InputError, flag, whole_number


class Scenario(ABC):
    """A task under an env's options: its MDP, and each state's observation, `info` and frame.

    A scenario doesn't keep track of an episode, so envs, vector envs and planners can all ask it
    about any state. `env.unwrapped.scenarios` has one for each of the env's tasks.

    Attributes:
        model: the MDP.
        key: identifies the task. It is `info["task_key"]`.
        ancestors: the keys of the tasks that `with_targets()` derived this one from, nearest first.
        index: the task's index in its env's list of tasks.
        rules: describes the env's options that change the model.
        region_size: the side of a state's region, in pixels.
        preview: how many stages ahead of the present one an observation may show.
        centers: `(states, 2)`, the `(x, y)` of each state's region in the frame.
        regions_key: the key under which features are cached. It must be equal for two scenarios
            only if they show the same regions in the same states.
        is_still: whether every stage has the same frame, and so the same features.
        start_options: the names of `reset`'s options that choose the starting state.
    """

    model: Model
    key: int
    ancestors: tuple[int, ...] = ()
    index: int = 0
    rules: str = ""
    region_size: int
    preview: int = 0
    centers: np.ndarray
    regions_key: Hashable
    is_still: bool = False
    start_options: tuple[str, ...]

    def __deepcopy__(self, memo: dict[int, Any]) -> "Scenario":
        return self

    @cached_property
    def rules_key(self) -> int:
        """A hash of `rules`, small enough for any array library. It is `info["rules_key"]`."""
        return integer_key(self.rules) % 2**24

    @cached_property
    def identity(self) -> dict[str, Any]:
        """The entries of `info` that say which task is played, and under which rules."""
        # JAX refuses a plain int of over 32 bits, but takes the low bits of NumPy's.
        key = np.int64(self.key)
        return {"task_index": self.index, "task_key": key, "rules_key": self.rules_key}

    @abstractmethod
    def observe(self, stage: int, states: Any) -> np.ndarray:
        """Return the state observation of one state, or of an array of them."""

    @abstractmethod
    def describe(self, stage: int, state: int, chance: float = 0.0) -> dict[str, Any]:
        """Return a state's `info`. `chance` is a uniform draw from [0, 1) for a random target."""

    @abstractmethod
    def frame(self, stage: int, color: bool = False) -> np.ndarray:
        """Return the read-only frame that the stage's regions are cut from."""

    @abstractmethod
    def state_from(self, options: Mapping[str, Any]) -> int:
        """Return the state that these options of `reset` ask for."""

    def locate(self, observation: np.ndarray) -> tuple[int, int]:
        """Return the stage and state that have this state observation."""
        last = (self.model.horizon or 1) - 1
        stage = round(float(np.nan_to_num(observation[0]).clip(0, 1)) * last)
        states = self._candidates(observation)
        gaps = np.abs(self.observe(stage, states) - observation).max(axis=1)
        if not gaps.min() < 1e-4:
            raise InputError(f"no state of this task has the observation {observation}")
        return stage, int(states[gaps.argmin()])

    def _candidates(self, observation: np.ndarray) -> np.ndarray:
        """The states that `locate` compares with `observation`."""
        return np.arange(self.model.n_states)

    def start(
        self, options: Mapping[str, Any], rng: np.random.Generator, random_start: bool
    ) -> tuple[int, int]:
        """Return the stage and state at which `reset` starts with these options.

        In a random start, whichever of the two `options` doesn't give is drawn. A lost state is
        never drawn, and is refused if it is asked for. `random_start` is the env's own setting.
        """
        model = self.model
        last = None if model.horizon is None else model.horizon - 2
        is_given = not options.keys().isdisjoint(self.start_options)
        by_default = random_start and not is_given and "stage" not in options
        at_random = flag("random_start", options.get("random_start", by_default))
        state = self.state_from(options) if is_given else model.start

        def starts(stage: int) -> np.ndarray:
            if at_random and not is_given:
                return model.reachable(stage)
            return np.array([state])[~model.is_lost(stage, [state])]

        if "stage" in options:
            stage = whole_number("stage", options["stage"], 0, last)
        elif not at_random or not last:
            stage = 0
        elif model.cost_limit is None:
            stage = int(rng.integers(last + 1))
        else:
            stage = next((s for s in rng.permutation(last + 1).tolist() if len(starts(s))), 0)
        if not len(states := starts(stage)):
            raise InputError(
                f"an episode can't start at stage {stage} with these options, since the target "
                "would already be lost. Give another stage, or a position nearer to the target."
            )
        return stage, int(rng.choice(states)) if at_random and not is_given else state

    def transition(
        self, stage: int, state: int, action: int, rng: np.random.Generator
    ) -> dict[str, Any]:
        """Sample the next state, and return its `info`.

        Every action uses the same random numbers from `rng`, so two policies that start from one
        seed can be compared on the same draws.
        """
        model = self.model
        if model.is_deterministic:
            return self.describe(stage + 1, model.successors.item(state, action, 0))
        following = int(model.sample_successors(state, action, rng.random()))
        return self.describe(stage + 1, following, rng.random())

    def arrival(self, stage: int, state: int, rng: np.random.Generator) -> dict[str, Any]:
        """Return the `info` of the state that an episode starts in."""
        return self.describe(stage, state, 0.0 if self.model.is_deterministic else rng.random())

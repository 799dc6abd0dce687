"""What `evaluate`, `Rollout` and the benchmark ask of an agent."""

from collections.abc import Callable
from typing import Any, Protocol


class Agent(Protocol):
    """Anything that picks an action. The other protocols state what else it may offer."""

    def act(self, observation: Any, info: dict[str, Any]) -> int:
        """Return the action to take, given what `reset` or `step` returned."""


class Learner(Agent, Protocol):
    """An agent that is trained before it plays.

    It may use anything in the env that it was made with, such as the model and the true Q-values,
    and can then be scored on other tasks.
    """

    def learn(self) -> Any:
        """Train on the env's tasks."""


class StepLearner(Agent, Protocol):
    """An agent that is trained for a number of env steps. Its `progress` parameter is optional."""

    def learn(self, steps: int, *, progress: Callable[[int], None]) -> Any:
        """Take `steps` env steps. Calling `progress(steps_so_far)` records a learning curve."""


class RecurrentAgent(Agent, Protocol):
    """An agent that remembers what it saw earlier in the episode."""

    def start_episode(self) -> None:
        """Forget the last episode. `evaluate` calls this before the first action."""


class MarkovAgent(Agent, Protocol):
    """An agent whose action is a function of the task, the stage and the state.

    Such an agent has no memory and makes no random choice, so its expected cost can be computed
    exactly. It declares this with `depends_on_state_only = True`.

    It may also have a `policy_version`, a number that changes whenever its policy does. `Rollout`
    then evaluates it once for each version, and not at every step.
    """

    depends_on_state_only: bool

"""One interface to every kind of agent. No other module probes an agent for what it can do."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from agents.planner import Agent, Planner
from dragonfly_env import InputError
from dragonfly_env.features import Observer
from dragonfly_env.scenario import Scenario


class Spectator:
    """The base of wrappers that only watch an agent act. The agent keeps all of its abilities."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent


class Adapter:
    """An agent that acts on observations, with a default for each optional member.

    Attributes:
        depends_on_state_only: see `MarkovAgent`.
        discount: the discount that the agent plans for.
    """

    reads_observations = True

    def __init__(self, agent: Any) -> None:
        self.agent = agent
        self.depends_on_state_only = bool(getattr(agent, "depends_on_state_only", False))
        self.discount: float = getattr(agent, "discount", 1.0)
        self._learn = getattr(agent, "learn", None)

    @property
    def policy_version(self) -> int | None:
        """A number that changes whenever the policy does, or None if the agent doesn't say."""
        return getattr(self.agent, "policy_version", None)

    @property
    def takes_steps(self) -> bool:
        """Whether it is a `StepLearner`."""
        return self._learn is not None and has_parameter(self._learn, "steps")

    def learn(self, steps: int, progress: Callable[[int], None]) -> None:
        """Train the agent, if it is a `Learner` or a `StepLearner`."""
        if self._learn is not None:
            call_with(self._learn, {"steps": steps, "progress": progress})

    def start_episode(self) -> None:
        """Clear the agent's memory, if it is a `RecurrentAgent`."""
        # The name isn't `reset`, which in many agents clears the weights.
        if start := getattr(self.agent, "start_episode", None):
            start()

    def learn_missing(self, scenarios: Sequence[Scenario], *, jointly: bool) -> None:
        """Have a planner learn those of these tasks that it can't play yet."""

    def own_form(self, scenario: Scenario) -> Scenario | None:
        """The task as the agent's own env poses it, which may be under other rules."""
        return scenario

    def known_form(self, scenario: Scenario) -> Scenario | None:
        """The task that the agent plays for: this one, or one that `with_targets` made it from."""
        return scenario

    def knows(self, scenario: Scenario) -> bool:
        """Whether it can act on this very task."""
        return True

    def actions(
        self,
        observer: Observer,
        scenario: Scenario,
        stage: int,
        states: np.ndarray,
        chances: np.ndarray | None,
    ) -> np.ndarray:
        """The action in each of these imagined states. `chances` draw their random targets."""
        draws = np.zeros(len(states)) if chances is None else chances
        actions = []
        for state, draw in zip(states.tolist(), draws, strict=True):
            seen = observer.one(scenario, stage, state), scenario.describe(stage, state, draw)
            try:
                actions.append(scenario.model.check_action(self.agent.act(*seen)))
            except KeyError as error:
                raise InputError(
                    f"the agent looked for the key {error} in a simulated state, whose info lacks "
                    "what wrappers add. If it needs that, it can't be Rollout's base policy, "
                    "or declare depends_on_state_only."
                ) from error
        return np.array(actions)


class _PlannerAdapter(Adapter):
    """A planner needs no observation, and answers for many states at once."""

    agent: Planner
    reads_observations = False

    def learn_missing(self, scenarios: Sequence[Scenario], *, jointly: bool) -> None:
        forms = (self.known_form(scenario) or self.own_form(scenario) for scenario in scenarios)
        is_known = {form.index: self.knows(form) for form in forms if form is not None}
        if missing := [index for index, known in is_known.items() if not known]:
            if jointly:
                self.agent._learn_without_forgetting(missing, [*is_known])
            else:
                self.agent.learn(missing)

    def own_form(self, scenario: Scenario) -> Scenario | None:
        return self.agent.own_form(scenario)

    def known_form(self, scenario: Scenario) -> Scenario | None:
        found = (self.agent.own_form(scenario, key) for key in (scenario.key, *scenario.ancestors))
        return next((own for own in found if own is not None and self.knows(own)), None)

    def knows(self, scenario: Scenario) -> bool:
        return self.agent.knows(scenario)

    def actions(
        self,
        observer: Observer,
        scenario: Scenario,
        stage: int,
        states: np.ndarray,
        chances: np.ndarray | None,
    ) -> np.ndarray:
        return self.agent.actions(scenario, stage, states)


def adapt(agent: Any, role: str = "agent") -> Adapter:
    """The adapter that suits `agent`. `role` names it in an error."""
    while isinstance(agent, Spectator):
        agent = agent.agent
    if isinstance(agent, type) or not callable(getattr(agent, "act", None)):
        raise InputError(f"{role} must be an object with act(observation, info), not {agent!r}")
    return _PlannerAdapter(agent) if isinstance(agent, Planner) else Adapter(agent)


def declared_by(name: str, make: Any) -> dict[str, Any]:
    """What an agent's class, or a function that makes the agent, declares by its attributes."""
    is_class = isinstance(make, type)
    if not callable(make) or (is_class and not hasattr(make, "act")):
        raise InputError(
            f"{name} must be a class with a method act(observation, info), or a function that "
            "makes such an agent from an env"
        )
    learns = bool(getattr(make, "learns", not (is_class and issubclass(make, Planner))))
    return {
        "given": str(getattr(make, "given", "not stated" if learns else "the model, {flight}")),
        "representations": ("state",) if getattr(make, "reads_features", True) else (),
        "learns": learns,
        "append": getattr(make, "append", None),
    }


def call_with(
    function: Callable[..., Any], offered: Mapping[str, Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Call `function`, adding those of the `offered` keywords that it has parameters for."""
    taken = {name: value for name, value in offered.items() if has_parameter(function, name)}
    return function(*args, **{**taken, **kwargs})


def has_parameter(function: Callable[..., Any], name: str) -> bool:
    """Whether `function` names this parameter."""
    return name in inspect.signature(function).parameters

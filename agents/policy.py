"""One interface to every kind of agent. No other module probes an agent for what it can do."""

import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from agents.foreign import Predictor, evaluation_mode, how_to_wrap
from agents.planner import Planner
from dragonfly_env import InputError
from dragonfly_env.features import Observer
from dragonfly_env.scenario import Scenario


class Adapter:
    """Any agent that acts on observations, with a default for each optional member.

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
        self._predictor = None
        if callable(getattr(agent, "act", None)):
            self._act = agent.act
        elif inspect.isroutine(agent):
            self._act = lambda observation: agent(observation)
        else:
            self._act = self._predictor = Predictor(agent)
        self._takes_info = _takes_info(self._act)

    def act(self, observation: Any, info: Mapping[str, Any]) -> Any:
        """The agent's action. An array or a tensor that holds one action gives that number."""
        action = self._act(observation, info) if self._takes_info else self._act(observation)
        return action.item() if tuple(getattr(action, "shape", [0])) in ((), (1,)) else action

    @contextmanager
    def episode(self) -> Iterator[None]:
        """Clear the agent's memory, and keep its networks in evaluation mode during the block."""
        if self._predictor:
            self._predictor.start_episode()
        if start := getattr(self.agent, "start_episode", None):
            start()
        elif callable(getattr(self.agent, "reset", None)):
            warnings.warn(
                f"{type(self.agent).__name__}.reset() isn't called between episodes, since in many "
                "agents it clears the weights. Define start_episode() to clear the agent's memory, "
                "or to do nothing if it has none.",
                stacklevel=2,
            )
        with evaluation_mode(self.agent):
            yield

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
                actions.append(scenario.model.check_action(self.act(*seen)))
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
    if isinstance(agent, Adapter):
        return agent
    methods = (getattr(agent, name, None) for name in ("act", "predict", "__call__"))
    if isinstance(agent, type) or not any(map(callable, methods)):
        raise InputError(
            f"{role} must be a function from an observation to an action, or an object with "
            f"act(observation, info) or predict, not {agent!r}. {how_to_wrap(agent)}"
        )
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
    own = getattr(make, "representations", ())
    own = (own,) if isinstance(own, str) else tuple(own)
    return {
        "given": str(getattr(make, "given", "not stated" if learns else "the model, {flight}")),
        "representations": (own or ("state",)) if getattr(make, "reads_features", True) else (),
        "suite_representations": own,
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


def _takes_info(act: Callable[..., Any]) -> bool:
    """Whether `act` has a second parameter, other than an option such as `explore=False`."""
    parameters = list(inspect.signature(act).parameters.values())
    return any(each.kind is each.VAR_POSITIONAL for each in parameters[:2]) or any(
        each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        and (each.default is each.empty or "info" in each.name)
        for each in parameters[1:2]
    )

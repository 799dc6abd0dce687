"""One door for every kind of agent. No other module inspects an agent, or checks its answers."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from agents.networks import TrainedModel, evaluation_mode
from agents.planner import Planner
from dragonfly_env import InputError, Scenario
from dragonfly_env.envs.base import Stack, names_of

_BATCH_SIZE = 256
_BLIND_KEYS = ("stage", "action_mask")
_HOW_TO_WRAP = (
    "Wrap a model that takes batches, as in `lambda observation: model.predict(observation[None])"
    "[0]` or `lambda observation: network(torch.as_tensor(observation)[None].float()).argmax()`."
)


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


class Answers(NamedTuple):
    """What an agent said about some states, with a row for each.

    Its `estimates` are each action's Q-value, a critic's one value, or for a policy no columns.
    """

    probabilities: np.ndarray
    estimates: np.ndarray


def as_policy(agent: Any, env: gym.Env, *, blind: bool = False, role: str = "agent") -> "Policy":
    """Return `agent` as a `Policy` on `env`, or refuse it. docs/agents.md has the contract.

    Args:
        blind: unless the agent is a planner, its `info` holds only the stage and the action mask.
        role: names the argument in an error.
    """
    agent = agent.agent if isinstance(agent, Policy) else agent
    methods = (getattr(agent, name, None) for name in ("act", "predict", "__call__"))
    if isinstance(agent, type) or not any(map(callable, methods)):
        raise InputError(
            f"{role} must be a function from an observation to an action, or an object with "
            f"act(observation, info) or predict, not {agent!r}. {_HOW_TO_WRAP}"
        )
    return Policy(agent, env, blind)


class Policy:
    """Any agent, which can act in an episode or answer for states that it isn't in.

    Attributes:
        depends_on_state_only: see `MarkovAgent`.
        is_planner: whether it is a `Planner`, which reads the state and no observation.
        is_told_state: whether it is given an `info` that tells the state.
        model: the Stable-Baselines3 or SBX model that it is or, as `SB3Agent` does, holds, if any.
    """

    def __init__(self, agent: Any, env: gym.Env, blind: bool) -> None:
        self.agent, self.env, self.stack = agent, env, Stack(env)
        self.depends_on_state_only = bool(getattr(agent, "depends_on_state_only", False))
        self.is_planner = isinstance(agent, Planner)
        held = getattr(agent, "model", None) if hasattr(agent, "prepare") else agent
        is_trained_model = hasattr(held, "get_vec_normalize_env")
        self.model = TrainedModel(agent, held, env) if is_trained_model else None
        self._has_act = callable(getattr(agent, "act", None))
        self._takes_info = self._has_act and _takes_info(agent.act)
        self._is_blind = blind and not self.is_planner
        self.is_told_state = self._takes_info and not self._is_blind and not self.model
        self._keywords = _keywords_of(getattr(agent, "predict", None))
        self._memory: Any = None
        self._is_first, self._has_worked = True, False
        if self.stack.mixes_channels and not self.is_planner:
            raise InputError(
                "ResizeObservation takes the last axis for the channels, and the scene has them "
                "first, so it scrambles the picture. Give the env size= or channels_last=True."
            )

    @property
    def takes_steps(self) -> bool:
        """Whether it is a `StepLearner`."""
        return hasattr(self.agent, "learn") and has_parameter(self.agent.learn, "steps")

    def learn(self, steps: int, progress: Callable[[int], None]) -> None:
        """Train the agent, if it is a `Learner` or a `StepLearner`."""
        if hasattr(self.agent, "learn"):
            call_with(self.agent.learn, {"steps": steps, "progress": progress})

    @contextmanager
    def episode(self) -> Iterator[None]:
        """Clear the agent's memory, and keep its networks in evaluation mode during the block."""
        agent, self._memory, self._is_first = self.agent, None, True
        if start := getattr(agent, "start_episode", None):
            start()
        elif callable(getattr(agent, "reset", None)) and not self.depends_on_state_only:
            raise InputError(
                f"{type(agent).__name__} has reset(), which may clear its memory or its weights, "
                "so it isn't called between episodes. Define start_episode() to clear the memory, "
                "or to do nothing if there is none."
            )
        with evaluation_mode(agent):
            yield

    def act(self, observation: Any, info: Mapping[str, Any]) -> Any:
        """The agent's next action. An array or a tensor that holds one action gives that number."""
        if self._is_blind:
            info = _BlindInfo({key: info[key] for key in _BLIND_KEYS})
        if self._has_act:
            action = self.agent.act(*(observation, info)[: 1 + self._takes_info])
        elif inspect.isroutine(self.agent):
            action = self.agent(observation)
        else:
            action = self._predict_next(observation, info.get("action_mask"))
        return action.item() if tuple(getattr(action, "shape", [0])) in ((), (1,)) else action

    def actions(
        self, scenario: Scenario, stage: int, states: np.ndarray, draws: np.ndarray | None = None
    ) -> np.ndarray:
        """The action in each of these imagined states. `draws` pick their random targets."""
        if self.is_planner:
            return self.agent.actions(scenario, stage, states)
        self._check_observable()
        actions, draws = [], np.zeros(len(states)) if draws is None else draws
        for state, draw in zip(states.tolist(), draws, strict=True):
            observation = self.stack.observer.one(scenario, stage, state)
            try:
                action = self.act(observation, scenario.describe(stage, state, draw))
            except KeyError as error:
                raise InputError(
                    f"the agent looked for the key {error} in a simulated state, whose info lacks "
                    "what wrappers add. If it needs that, it can't be Rollout's base policy, "
                    "or declare depends_on_state_only."
                ) from error
            actions.append(scenario.model.check_action(action))
        return np.array(actions)

    def ask(
        self, scenario: Scenario, stages: np.ndarray, states: np.ndarray, about: str = "actions"
    ) -> Answers:
        """The answers in many states, each at its own stage. A function gets them in batches.

        Args:
            about: `"actions"` is what the agent does when it is scored, and `"training"` what a
                model does while it learns. With `"values"`, a function gives Q-values.
        """
        self._check_observable()
        agent = self.agent
        has_batches = not self.is_planner and (hasattr(agent, "predict") or not self._has_act)
        if not self.depends_on_state_only and (hasattr(agent, "start_episode") or not has_batches):
            raise memory_error("this agent doesn't declare depends_on_state_only = True")
        if self.model and self.model.has_memory:
            raise memory_error("this model is recurrent, or stacks frames")
        if has_batches or about == "values":
            answer, cuts = self._ask_batch, np.arange(_BATCH_SIZE, len(states), _BATCH_SIZE)
        else:
            answer, cuts = self._ask_stage, np.flatnonzero(np.diff(stages)) + 1
        batches = zip(np.split(stages, cuts), np.split(states, cuts), strict=True)
        with evaluation_mode(agent):
            parts = [answer(scenario, *batch, about) for batch in batches]
        return Answers(*map(np.concatenate, zip(*parts, strict=True)))

    def _ask_stage(self, scenario: Scenario, stages: Any, states: Any, about: str) -> Any:
        if self.is_planner:
            scenario = self.agent.check_known(self.agent.counterpart(scenario))
        actions = self.actions(scenario, int(stages[0]), states)
        return np.eye(scenario.model.n_actions)[actions], np.empty((len(states), 0))

    def _ask_batch(self, scenario: Scenario, stages: Any, states: Any, about: str) -> Any:
        observations = self.stack.observer.gather_columns([scenario] * len(states), stages, states)
        masks = scenario.model.action_masks[states].astype(bool)
        if self.model and about != "actions":
            return self.model.estimate(observations, masks, explores=about == "training")
        if about == "values":
            q_values = _as_array(self.agent(observations), "Q-values", masks.shape)
            return np.eye(masks.shape[1])[q_values.argmax(axis=1)], q_values
        given, memory = self._predict(observations, action_masks=masks)
        if memory is not None:
            raise memory_error("it returns a recurrent state beside its actions")
        return _as_probabilities(given, *masks.shape), np.empty((len(states), 0))

    def _predict(self, observations: Any, **offered: Any) -> tuple[Any, Any]:
        """Call Stable-Baselines3's `predict`, or else the agent itself. It may return a memory."""
        if self.model and not self._has_act:
            observations = self.model.prepare(observations, is_first=self._is_first)
        offered["deterministic"] = True
        keywords = {name: value for name, value in offered.items() if name in self._keywords}
        answer = getattr(self.agent, "predict", self.agent)(observations, **keywords)
        return answer if isinstance(answer, tuple) else (answer, None)

    def _predict_next(self, observation: Any, mask: Any) -> Any:
        memory = {"state": self._memory, "episode_start": np.array([self._is_first])}
        try:
            action, self._memory = self._predict(observation, action_masks=mask, **memory)
            if np.prod(getattr(action, "shape", ())) != 1:
                raise ValueError(f"it gave an array of shape {tuple(action.shape)}, not an action")
        except Exception as error:
            if self._has_worked:
                raise
            raise InputError(
                f"{type(self.agent).__name__} can't be played on one observation of this env "
                f"({type(error).__name__}: {error}). {_HOW_TO_WRAP}"
            ) from error
        self._is_first, self._has_worked = False, True
        return action

    def _check_observable(self) -> None:
        """Refuse an agent that would see other observations in a simulation than in the env."""
        if self.stack.observation_changers and not self.is_planner:
            raise InputError(
                f"the agent can't be simulated: {names_of(self.stack.observation_changers)} "
                "changes the observation after Dragonfly's own wrapper. Give the env without it, "
                "and apply it inside the agent. For earlier frames, the scene has the option past=."
            )


class _BlindInfo(dict[str, Any]):
    def __missing__(self, key: str) -> None:
        raise InputError(
            f"the agent read info[{key!r}], but it is scored on what it sees: its info holds only "
            f"{' and '.join(_BLIND_KEYS)}. An agent that is told the state must be a Planner."
        )


def call_with(
    function: Callable[..., Any], offered: Mapping[str, Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Call `function`, adding those of the `offered` keywords that it has parameters for."""
    taken = {name: value for name, value in offered.items() if has_parameter(function, name)}
    return function(*args, **{**taken, **kwargs})


def has_parameter(function: Callable[..., Any], name: str) -> bool:
    """Whether `function` names this parameter."""
    return name in inspect.signature(function).parameters


def memory_error(sign: str) -> InputError:
    """The refusal of a policy that has no exact values. `sign` says how that showed."""
    return InputError(
        f"exact values need a policy with no memory, and {sign}. A policy that acts at random must "
        "return its probabilities, and not a sample. Score one with a memory by evaluate()."
    )


def rounding_of(array: np.ndarray) -> float:
    """The relative error to allow in a network's outputs: more, if all fit in half precision."""
    return 1e-4 if (array.astype(np.float32).view(np.uint32) & 0x1FFF).any() else 1e-2


def _as_array(given: Any, meaning: str, *shapes: tuple[int, ...]) -> np.ndarray:
    # NumPy can't take a tensor that has a gradient or is on a GPU, nor compute in bfloat16.
    is_foreign = hasattr(given, "dtype") and getattr(given.dtype, "kind", "V") == "V"
    array = np.array(given.tolist() if is_foreign else given)
    if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
        raise InputError(f"the answers for a batch must be finite numbers, not {given!r}")
    if array.shape not in shapes:
        raise InputError(
            f"the function must map a batch of {shapes[0][0]} observations to {meaning} of shape "
            f"{' or '.join(map(str, shapes))}, not to shape {array.shape}"
        )
    return array.astype(float)


def _as_probabilities(given: Any, rows: int, count: int) -> np.ndarray:
    array = _as_array(given, "actions or probabilities", (rows,), (rows, count))
    if array.ndim == 1:
        if len(wrong := array[~np.isin(array, range(count))]):
            raise InputError(f"actions are whole numbers from 0 to {count - 1}, not {wrong[0]:g}")
        return np.eye(count)[array.astype(np.int64)]
    sums = array.sum(axis=1, keepdims=True)
    if len(wrong := array[(abs(sums[:, 0] - 1) > rounding_of(array)) | (array < 0).any(axis=1)]):
        raise InputError(
            f"a policy's probabilities must be at least 0 and sum to 1, and it gave {wrong[0]}. "
            "Take the argmax of Q-values, or the softmax of logits."
        )
    return array / sums


def _takes_info(act: Callable[..., Any]) -> bool:
    """Whether `act` has a second parameter, other than an option such as `explore=False`."""
    parameters = list(inspect.signature(act).parameters.values())
    return any(each.kind is each.VAR_POSITIONAL for each in parameters[:2]) or any(
        each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        and (each.default is each.empty or "info" in each.name)
        for each in parameters[1:2]
    )


def _keywords_of(predict: Any) -> set[str]:
    """What `predict` takes. `**kwargs` may lead to any model, and only MaskablePPO takes masks."""
    parameters = list(inspect.signature(predict).parameters.values()) if callable(predict) else []
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    usual = {"state", "episode_start", "deterministic"} if takes_any else set()
    return usual | {each.name for each in parameters[1:]}

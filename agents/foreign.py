"""Playing the models of other libraries as they are meant to be played."""

import functools
import inspect
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import gymnasium as gym
import numpy as np

from dragonfly_env import InputError

# A function may hold an agent that holds a list of networks. A longer list is a table or a buffer.
_DEPTH, _MOST_ITEMS = 3, 64


class Predictor:
    """Calls a model that has Stable-Baselines3's `predict`, or else the object itself."""

    def __init__(self, model: Any) -> None:
        self._model, self._normalizer = model, _normalizer_of(model)
        self._predict = getattr(model, "predict", model)
        parameters = [*inspect.signature(self._predict).parameters.values()]
        named = [each.name for each in parameters[1:]]
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        offered = ("state", "episode_start", "deterministic") if hasattr(model, "predict") else ()
        self._keywords = {name for name in offered if takes_any or name in named}
        # Only MaskablePPO takes these, and `**kwargs` may lead to any other model.
        self._keywords |= {"action_masks"}.intersection(named)
        self._has_worked = False
        self.start_episode()

    def start_episode(self) -> None:
        """Forget the state that a recurrent model returned."""
        self._memory, self._is_first = None, True

    def prepare(self, observations: Any) -> Any:
        """The observations as the `VecNormalize` that the model was trained under gives them."""
        return self._normalizer.normalize_obs(observations) if self._normalizer else observations

    def answer(self, observations: Any, masks: Any, **memory: Any) -> Any:
        """What the model returns for one observation or for a batch, with their action masks."""
        offered = {"deterministic": True, "action_masks": masks, **memory}
        keywords = {name: value for name, value in offered.items() if name in self._keywords}
        return self._predict(self.prepare(observations), **keywords)

    def __call__(self, observation: Any, info: Mapping[str, Any]) -> Any:
        start, self._is_first = np.array([self._is_first]), False
        mask = info.get("action_mask")
        try:
            answer = self.answer(observation, mask, state=self._memory, episode_start=start)
            action, self._memory = answer if isinstance(answer, tuple) else (answer, None)
            if np.prod(getattr(action, "shape", ())) != 1:
                raise ValueError(f"it gave an array of shape {tuple(action.shape)}, not an action")
        except Exception as error:
            if self._has_worked:
                raise
            raise InputError(
                f"{type(self._model).__name__} can't be played on one observation of this env "
                f"({type(error).__name__}: {error}). {how_to_wrap(self._model)}"
            ) from error
        self._has_worked = True
        return action


def how_to_wrap(model: Any) -> str:
    """The function that a user would write to play this model."""
    if hasattr(model, "predict"):
        call = "model.predict(observation[None])[0]"
    elif hasattr(model, "forward"):
        call = "model(torch.as_tensor(observation)[None].float()).argmax()"
    else:
        call = "..."
    return f"Give a function that returns one action, such as `lambda observation: {call}`."


@contextmanager
def evaluation_mode(agent: Any) -> Iterator[None]:
    """Turn off dropout and batch statistics in the agent's torch modules, and restore each one."""
    torch = sys.modules.get("torch")
    networks = _held(agent, torch.nn.Module, _DEPTH) if torch else ()
    # Not by eval(), which an exported module refuses. A frozen one has no mode at all.
    training = [p for network in networks for p in network.modules() if getattr(p, "training", 0)]
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True


def _held(holder: Any, kind: type, depth: int) -> Iterator[Any]:
    """The instances of `kind` among an object's attributes, or the variables of a function."""
    if isinstance(holder, kind):
        yield holder
        return
    if not depth or isinstance(holder, type | gym.Env) or inspect.ismodule(holder):
        return
    parts: Any
    if inspect.ismethod(holder):
        parts = [holder.__self__]
    elif inspect.isfunction(holder):
        parts = [
            *map(holder.__globals__.get, holder.__code__.co_names),
            *(holder.__defaults__ or ()),
        ]
        for cell in holder.__closure__ or ():
            with suppress(ValueError):  # The variable has no value yet.
                parts.append(cell.cell_contents)
    elif isinstance(holder, functools.partial):
        parts = [holder.func, *holder.args, *holder.keywords.values()]
    elif isinstance(holder, list | tuple | dict):
        parts = holder.values() if isinstance(holder, dict) else holder
        parts = parts if len(parts) <= _MOST_ITEMS else ()
    else:
        parts = getattr(holder, "__dict__", {}).values()
    for part in parts:
        yield from _held(part, kind, depth - 1)


def _normalizer_of(model: Any) -> Any:
    """The `VecNormalize` that a Stable-Baselines3 model was trained under, if it was."""
    if not hasattr(model, "get_vec_normalize_env"):
        return None
    normalizer = model.get_vec_normalize_env()
    # A saved model keeps this trace of its VecNormalize, but not the statistics. Pictures that
    # are still bytes were not normalized.
    had_one = model._last_original_obs is not None and model.observation_space.dtype != np.uint8
    if normalizer is None and had_one and hasattr(model, "rollout_buffer"):
        warnings.warn(
            "This model was trained under VecNormalize, and was loaded without its statistics. If "
            "they scaled its observations, load it with env=VecNormalize.load(path, venv).",
            stacklevel=2,
        )
    return normalizer

"""From settings in RL Zoo's form to the keywords of Stable-Baselines3."""

import ast
import copy
from collections.abc import Callable, Mapping
from typing import Any

from torch import nn

from agents.hyperparameters import Settings, _import_classes
from dragonfly_env import InputError

_SCHEDULED = ("learning_rate", "clip_range", "clip_range_vf")
_MAY_BE_TEXT = ("normalize", "policy_kwargs", "replay_buffer_kwargs", "rollout_buffer_kwargs")
_WRAPPING = ("env_wrapper", "vec_env_wrapper", "frame_stack", "env_kwargs", "callback")


def resolve(tuned: Settings, overrides: Mapping[str, Any]) -> Settings:
    """The `tuned` settings with `overrides` in their place, and with all text made objects."""
    if unsupported := [name for name in _WRAPPING if name in overrides]:
        raise InputError(
            f"SB3Agent doesn't take {unsupported[0]}: make and wrap the env before you give it"
        )
    given = copy.deepcopy(dict(overrides))
    for name in _MAY_BE_TEXT:
        if isinstance(given.get(name), str):
            given[name] = _parse(name, given[name])
    settings = {**tuned, **given}
    if isinstance(normalize := settings["normalize"], bool):
        settings["normalize"] = {"norm_obs": normalize, "norm_reward": normalize}
    settings["policy_kwargs"] = _policy_kwargs(tuned, given, settings["normalize"])
    for name in _SCHEDULED:
        if isinstance(settings.get(name), str):
            settings[name] = _schedule(name, settings[name])
    for name in ("n_timesteps", "buffer_size"):
        if isinstance(settings.get(name), float):  # RL Zoo's files write 1e5.
            settings[name] = int(settings[name])
    if isinstance(settings.get("train_freq"), list):
        settings["train_freq"] = tuple(settings["train_freq"])
    return settings


def _policy_kwargs(tuned: Settings, given: Settings, normalize: Settings) -> Settings:
    """The user's replace the tuned ones, except those that say how a picture is read."""
    own = dict(tuned.get("policy_kwargs", {}))
    if not normalize.get("norm_obs", True):
        own.pop("normalize_images", None)
    if "policy_kwargs" in given:
        kept = ("normalize_images", "features_extractor_class")
        own = {name: own[name] for name in kept if name in own} | (given["policy_kwargs"] or {})
    _import_classes(own)
    return own


def _schedule(name: str, text: str) -> float | Callable[[float], float]:
    try:
        first = float(text.removeprefix("lin_"))
    except ValueError:
        raise InputError(f"{name} must be a number, or lin_ and a number, not {text!r}") from None
    return (lambda remaining: first * max(remaining, 0)) if text.startswith("lin_") else first


def _parse(name: str, text: str) -> Any:
    """Read text such as `dict(net_arch=[64], activation_fn=nn.ReLU)`, without running it."""

    def value(node: Any) -> Any:
        match node:
            case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
                return {keyword.arg: value(keyword.value) for keyword in keywords}
            case ast.Dict(keys=keys, values=values):
                return dict(zip(map(value, keys), map(value, values), strict=True))
            case ast.Attribute(value=ast.Name(id="nn"), attr=layer):
                return getattr(nn, layer)
        return ast.literal_eval(node)

    try:
        return value(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, AttributeError) as error:
        raise InputError(
            f"{name}, as text, may hold only dict(...), plain values and layers such as nn.ReLU, "
            f"not {text!r}. Give it as a Python object."
        ) from error

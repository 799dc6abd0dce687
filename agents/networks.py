"""Other libraries' networks, played and read as they were trained. None is imported unless used."""

import copy
import gc
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from dragonfly_env import InputError
from dragonfly_env.envs import ModelEnv
from dragonfly_env.envs.base import Stack, names_of

# A function may hold an agent that holds a list of networks. A longer list is a table or a buffer.
_DEPTH, _MOST_ITEMS = 3, 64
_HOW_TO_LOAD = (
    "Load it with env=VecNormalize.load(path, venv) or, if it had none, with the env that it was "
    "trained on."
)


class TrainedModel:
    """A model in the `VecEnv` wrappers that it trained in. One that doesn't suit `env` is refused.

    Attributes:
        discount: that of the values that it learns.
        has_memory: whether it is recurrent, or its wrappers stack frames.
    """

    def __init__(self, agent: Any, model: Any, env: gym.Env) -> None:
        self._agent, self._model, self._env = agent, model, model.get_env()
        self._normalizer = model.get_vec_normalize_env()
        self._wrappers: list[Any] = []  # From the innermost out.
        self._stacks: dict[Any, Any] = {}
        envs = self._env
        while hasattr(envs, "venv"):
            self._wrappers.insert(0, envs)
            envs = envs.venv
        if not self._normalizer and env.observation_space == model.observation_space:
            # The env's own wrappers have stacked or transposed the frames, if that was needed.
            self._wrappers = [wrapper for wrapper in self._wrappers if not _is_known(wrapper)]
        self.discount: float = model.gamma
        stacks_frames = any("stacked_obs" in vars(wrapper) for wrapper in self._wrappers)
        self.has_memory = stacks_frames or hasattr(model.policy, "lstm_actor")
        self._check_suits(env)

    def prepare(self, observations: Any, *, is_first: bool = True) -> Any:
        """The env's observations as the model's wrappers would pass them on."""
        if self._agent is not self._model:
            return self._agent.prepare(observations)
        for wrapper in self._wrappers:
            if wrapper is self._normalizer:
                observations = wrapper.normalize_obs(observations)
            elif hasattr(type(wrapper), "transpose_observations"):
                observations = wrapper.transpose_observations(observations)
            elif "stacked_obs" in vars(wrapper):
                observations = self._stack_frames(wrapper, observations, is_first)
        return observations

    def estimate(self, observations: Any, masks: np.ndarray, *, explores: bool) -> tuple[Any, ...]:
        """Its action probabilities, and its Q-values or its critic's column of values.

        The probabilities are those of the policy whose values it learns: greedy for a Q-learner,
        and what an actor-critic samples from. One that `explores` gives those of its training, and
        then its values aren't scaled back.
        """
        read = _read_jax if hasattr(self._model.policy, "prepare_obs") else _read_torch
        scores, values = read(self._model.policy, self.prepare(observations), masks)
        if not np.isfinite(scores).all():
            raise InputError("the model's outputs aren't finite numbers: its training diverged")
        count, scale = masks.shape[1], 1.0 if explores else self._reward_scale()
        if values is not None:
            weights = np.exp(scores - scores.max(axis=1, keepdims=True))
            return weights / weights.sum(axis=1, keepdims=True), scale * values
        epsilon = self._model.exploration_rate if explores else 0.0
        probabilities = (1 - epsilon) * np.eye(count)[scores.argmax(axis=1)] + epsilon / count
        return probabilities, scale * scores

    def _stack_frames(self, wrapper: Any, observation: Any, is_first: bool) -> Any:
        """A copy of `VecFrameStack`'s own stack does it. Each of its rows gets this observation."""
        batch = _map(lambda part: part[np.newaxis], observation)
        if is_first:
            self._stacks[wrapper] = copy.deepcopy(wrapper.stacked_obs)
            stacked = self._stacks[wrapper].reset(batch)
        else:
            stacked, _ = self._stacks[wrapper].update(batch, np.zeros(1, bool), [{}])
        return _map(lambda part: part[0], stacked)

    def _check_suits(self, env: gym.Env) -> None:
        model, name = self._model, type(self._model).__name__
        if model.action_space != env.action_space:
            raise InputError(
                f"this {name} has the actions {model.action_space}, and the env has "
                f"{env.action_space}. Give an env with the controls that it was trained with."
            )
        if unknown := [wrapper for wrapper in self._wrappers if not _is_known(wrapper)]:
            raise InputError(
                f"this {name} was trained under {names_of(unknown)}, which may change what it sees "
                "or earns. Give a function that does the same and calls the model."
            )
        if not all(_weights_are_finite(model.policy)):
            raise InputError(f"this {name} has weights that aren't finite: its training diverged")
        is_fresh = self._normalizer and model.num_timesteps and self._normalizer.ret_rms.count < 1
        if is_fresh or (not self._normalizer and _trace_of_normalizer(model)[1]):
            raise InputError(
                f"this {name} seems to have been trained under VecNormalize, and lacks its "
                f"statistics. {_HOW_TO_LOAD}"
            )
        envs = getattr(self._env, "unwrapped", None)
        if envs and not getattr(envs, "closed", False) and envs.has_attr("fingerprint"):
            made_for, shown = envs.get_attr("fingerprint", 0)[0], Stack(env).observer.source
            if made_for != shown.fingerprint:
                raise InputError(
                    f"this {name} was made for the observation '{made_for}', and the env shows "
                    f"'{shown.fingerprint}'. Give the env the options that the model's has."
                )

    def _reward_scale(self) -> float:
        """What its rewards were divided by. A model that learned other rewards is refused."""
        normalizer, envs = self._normalizer, getattr(self._env, "unwrapped", None)
        if changers := _reward_changers(envs):
            raise InputError(
                f"this model was trained under {changers}, which may change rewards, so its values "
                "aren't estimates of this env's. Use policy_values, or train it without that."
            )
        if not normalizer and _trace_of_normalizer(self._model)[0]:
            raise InputError(
                "this model seems to have been trained under VecNormalize, whose scale of rewards "
                f"its values need. {_HOW_TO_LOAD}"
            )
        if normalizer and not normalizer.norm_reward and not normalizer.training:
            raise InputError(
                "this model's VecNormalize is set for testing, so it doesn't tell whether rewards "
                "were scaled. Set its training and norm_reward as they were in training."
            )
        is_scaled = normalizer and normalizer.norm_reward
        return float(np.sqrt(normalizer.ret_rms.var + normalizer.epsilon)) if is_scaled else 1.0


def _is_known(wrapper: Any) -> bool:
    return wrapper.step_wait.__module__.startswith("stable_baselines3.")


def _read_torch(policy: Any, observations: Any, masks: np.ndarray) -> tuple[np.ndarray, Any]:
    """An actor-critic's logits and values, or a Q-learner's Q-values and None."""
    import torch

    inputs, _ = policy.obs_to_tensor(observations)
    with torch.no_grad():
        if hasattr(policy, "quantile_net"):
            return policy.quantile_net(inputs).mean(dim=1).cpu().double().numpy(), None
        if hasattr(policy, "q_net"):
            return policy.q_net(inputs).cpu().double().numpy(), None
        takes_masks = "action_masks" in inspect.signature(policy.evaluate_actions).parameters
        actions = torch.arange(masks.shape[1], device=policy.device)[:, None]
        values, logs, _ = policy.evaluate_actions(inputs, actions, *[masks] * takes_masks)
    return logs.cpu().double().T.numpy(), values.cpu().double().numpy()


def _read_jax(policy: Any, observations: Any, masks: np.ndarray) -> tuple[np.ndarray, Any]:
    """The same, of an SBX policy."""
    inputs, _ = policy.prepare_obs(observations)
    if hasattr(policy, "qf_state"):
        return np.array(policy.qf.apply(policy.qf_state.params, inputs), float), None
    logits = policy.actor.apply(policy.actor_state.params, inputs).logits_parameter()
    values = policy.vf.apply(policy.vf_state.params, inputs)
    return np.array(logits, float), np.array(values, float)


def _weights_are_finite(policy: Any) -> Iterator[bool]:
    yield from (bool(weights.sum().isfinite()) for weights in policy.parameters())
    for state in (getattr(policy, name, None) for name in ("qf_state", "actor_state")):
        if state:
            yield from (np.isfinite(w).all() for w in sys.modules["jax"].tree.leaves(state.params))


def _reward_changers(envs: Any) -> str:
    """The wrappers in a `VecEnv`'s envs that may change rewards. Other processes tell less."""
    if not hasattr(envs, "remotes"):
        own = [env for env in getattr(envs, "envs", [])[:1] if isinstance(env.unwrapped, ModelEnv)]
        return names_of([wrapper for env in own for wrapper in Stack(env).value_changers])
    kinds = () if envs.closed else (gym.RewardWrapper, gym.wrappers.NormalizeReward)
    return " and ".join(kind.__name__ for kind in kinds if envs.env_is_wrapped(kind, 0)[0])


def _trace_of_normalizer(model: Any) -> tuple[bool, bool]:
    """Whether a saved model may have had a `VecNormalize`, and one that scaled its observations.

    An on-policy model keeps a raw observation only under one. An off-policy model always does:
    under one it is its last observation, and otherwise the one before.
    """
    raw, last = model._last_original_obs, model._last_obs
    space = model.observation_space
    is_bytes = all(part.dtype == np.uint8 for part in getattr(space, "spaces", {0: space}).values())
    if raw is None or hasattr(model, "rollout_buffer"):
        return raw is not None, raw is not None and not is_bytes
    if _flat(raw).dtype == np.uint8 and not is_bytes:
        return True, True
    if last is None or model.get_env() is not None:  # Giving it an env has erased any trace.
        return False, False
    if np.array_equal(raw := _flat(raw), last := _flat(last)):
        return True, False
    # A step leaves some number as it was, or sets it to 0. Standardizing does neither.
    is_step = is_bytes or (raw.shape == last.shape and ((last == raw) ^ (last == 0)).any())
    return not is_step, not is_step


def _flat(batch: Any) -> np.ndarray:
    parts = [batch[key] for key in sorted(batch)] if isinstance(batch, dict) else [batch]
    return np.concatenate([part.ravel() for part in parts])


def _map(change: Any, observation: Any) -> Any:
    if isinstance(observation, dict):
        return {key: change(part) for key, part in observation.items()}
    return change(observation)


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
    parts: Any = getattr(holder, "__dict__", {}).values()
    if inspect.ismethod(holder):
        parts = [holder.__self__]
    elif inspect.isfunction(holder):
        parts = [*map(holder.__globals__.get, holder.__code__.co_names)]
        parts += [*(holder.__defaults__ or ()), *gc.get_referents(*holder.__closure__ or ())]
    elif isinstance(holder, partial):
        parts = [holder.func, *holder.args, *holder.keywords.values()]
    elif isinstance(holder, list | tuple | dict) and len(holder) <= _MOST_ITEMS:
        parts = gc.get_referents(holder)
    for part in parts:
        yield from _held(part, kind, depth - 1)

"""Reading the values and the action probabilities of Stable-Baselines3's models."""

import warnings
from typing import Any

import numpy as np

from agents.foreign import Predictor
from agents.policy import call_with
from dragonfly_env import InputError
from dragonfly_env.envs.stack import Stack, names_of, value_changers_of


def model_of(agent: Any) -> Any:
    """The Stable-Baselines3 model that `agent` is or, as `SB3Agent` does, holds. Else None."""
    model = agent.model if hasattr(agent, "prepare") else agent
    return model if hasattr(getattr(model, "policy", None), "obs_to_tensor") else None


class Estimator:
    """Gives a model's action probabilities, its values and, if it has them, its Q-values.

    The probabilities are those of the policy whose values the model learns: greedy for a Q-learner,
    unless it `explores`, and the distribution that it samples from for an actor-critic.
    """

    def __init__(self, agent: Any, *, explores: bool) -> None:
        self._model = model_of(agent)
        self._prepare = (Predictor(agent) if agent is self._model else agent).prepare
        self._epsilon = getattr(self._model, "exploration_rate", 0.0) if explores else 0.0
        if hasattr(self._model.policy, "lstm_actor"):
            raise InputError(
                "exact values need a policy with no memory, and this one is recurrent. Score it "
                "by evaluate()."
            )
        normalizer, self._scale = self._model.get_vec_normalize_env(), 1.0
        if normalizer and normalizer.norm_reward:
            self._scale = float(np.sqrt(normalizer.ret_rms.var + normalizer.epsilon))

    def __call__(self, observations: Any, masks: np.ndarray) -> tuple[Any, Any, Any]:
        import torch

        policy, count = self._model.policy, masks.shape[1]
        inputs, _ = policy.obs_to_tensor(self._prepare(observations))
        with torch.no_grad():
            if hasattr(policy, "evaluate_actions"):
                actions = torch.arange(count, device=policy.device)[:, None]
                offered = {"action_masks": masks}
                values, logs, _ = call_with(policy.evaluate_actions, offered, inputs, actions)
                probabilities = logs.cpu().double().T.softmax(dim=1).numpy()
                return probabilities, self._scale * values[:, 0].cpu().double().numpy(), None
            if hasattr(policy, "quantile_net"):
                outputs = policy.quantile_net(inputs).mean(dim=1)
            else:
                outputs = policy.q_net(inputs)
        q_values = self._scale * outputs.cpu().double().numpy()
        greedy = np.eye(count)[q_values.argmax(axis=1)]
        return (1 - self._epsilon) * greedy + self._epsilon / count, q_values.max(axis=1), q_values

    def warn_of_other_rewards(self, stack: Stack) -> None:
        """Warn if the model's training envs gave it other rewards than those of the answer key."""
        envs = getattr(self._model.get_env(), "unwrapped", None)
        changers = [w for env in getattr(envs, "envs", [])[:1] for w in value_changers_of(env)]
        least = getattr(envs, "_min_reward", None)
        is_clipped = least is not None and stack.core.model.cost_limit is None
        if changers or is_clipped:
            warnings.warn(
                f"This model was trained under {names_of(changers) or f'min_reward={least}'}, "
                "which may change rewards. Its values then aren't estimates of this env's, and "
                "their errors include that difference.",
                stacklevel=4,
            )

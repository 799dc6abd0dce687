"""Off-policy evaluation with a known answer.

It trains six policies on one offline data set, estimates their values from another, and scores each
estimator against the exact values. Needs PyTorch and the `offline` extra. Run it with
`python examples/offline.py`. The two data sets are kept in Minari's folder.
"""

import copy
from collections.abc import Callable
from typing import Any

import minari
import numpy as np
import torch
import typer
from scipy.stats import spearmanr
from torch import Tensor, nn

from agents import policy_values, record_dataset

DISCOUNT = 0.9
BATCH_SIZE = 128
# Each method's weights on the temporal-difference error, and on imitating the data's actions.
METHODS = {"cloning": (0.0, 1.0), "Q-learning": (1.0, 0.0), "CQL": (1.0, 0.1)}

Policy = Callable[[Tensor], Tensor]


def features(scenes: np.ndarray) -> Tensor:
    """Each frame at a quarter of its size, which is enough on a black background."""
    return nn.functional.avg_pool2d(torch.as_tensor(scenes).float(), 4).flatten(1) / 32


def load(split: str, steps: int) -> tuple[dict[str, Tensor], Any]:
    """A data set's transitions, with a row for each step of its whole episodes, and its env."""
    name = f"dragonfly/{split}-mixed-{steps}-v0"
    if name not in minari.list_local_datasets():
        record_dataset(name, split=split, quality="mixed", steps=steps)
    dataset, episodes = minari.load_dataset(name), []
    for episode in (each for each in dataset if each.terminations[-1]):
        seen, stages = features(episode.observations), np.arange(len(episode))
        columns = {"seen": seen[:-1], "next": seen[1:], "stage": stages, "action": episode.actions}
        columns["reward"] = episode.rewards.astype(np.float32)
        columns["goes_on"] = ~episode.terminations
        columns["chance"] = episode.infos["action_probabilities"][stages, episode.actions]
        episodes.append(columns)
    data = {key: torch.cat([torch.as_tensor(e[key]) for e in episodes]) for key in episodes[0]}
    return data, dataset.recover_environment()


def fit(data: dict[str, Tensor], outputs: int, updates: int, loss: Callable[..., Tensor]) -> Any:
    """Train a network on `loss(outputs, the target network's next outputs, batch)`."""
    width = data["seen"].shape[1]
    network = nn.Sequential(nn.Linear(width, 128), nn.ReLU(), nn.Linear(128, outputs))
    target, optimizer = copy.deepcopy(network), torch.optim.Adam(network.parameters(), fused=True)
    for update in range(updates):
        rows = torch.randint(len(data["seen"]), (BATCH_SIZE,))
        batch = {key: column[rows] for key, column in data.items()}
        optimizer.param_groups[0]["lr"] = 2e-3 * (1 - update / updates)
        optimizer.zero_grad()
        loss(network(batch["seen"]), target(batch["next"]).detach(), batch).backward()
        optimizer.step()
        if update % 25 == 0:
            target.load_state_dict(network.state_dict())
    return network.requires_grad_(False)


def train_policy(data: dict[str, Tensor], method: str, updates: int) -> Policy:
    """Cloning samples from its softmax. The others are greedy, with 10% of random actions."""
    td_weight, imitation_weight = METHODS[method]

    def loss(q: Tensor, next_q: Tensor, batch: dict[str, Tensor]) -> Tensor:
        wanted = batch["reward"] + DISCOUNT * batch["goes_on"] * next_q.amax(dim=1)
        td = nn.functional.mse_loss(q[range(len(q)), batch["action"]], wanted)
        return td_weight * td + imitation_weight * nn.functional.cross_entropy(q, batch["action"])

    network = fit(data, 5, updates, loss)
    if not td_weight:
        return lambda seen: network(seen).softmax(dim=1)
    return lambda seen: 0.9 * torch.eye(5)[network(seen).argmax(dim=1)] + 0.1 / 5


def fitted_q_evaluation(data: dict[str, Tensor], policy: Policy, updates: int) -> Tensor:
    """The policy's Q-values in the data's states, as learned from its Bellman equation."""

    def loss(q: Tensor, next_q: Tensor, batch: dict[str, Tensor]) -> Tensor:
        later = batch["goes_on"] * (batch["next_policy"] * next_q).sum(dim=1)
        wanted = batch["reward"] + DISCOUNT * later
        return nn.functional.mse_loss(q[range(len(q)), batch["action"]], wanted)

    return fit({**data, "next_policy": policy(data["next"])}, 5, updates, loss)(data["seen"])


def estimates(data: dict[str, Tensor], probabilities: Tensor, q: Tensor) -> dict[str, float]:
    """Four estimates of a policy's value, from its probabilities and its estimated Q-values."""
    stages, taken = data["stage"], (range(len(q)), data["action"])
    episodes = (stages == 0).cumsum(0) - 1

    def by_episode(column: Tensor, after_the_end: float = 0.0) -> np.ndarray:
        table = np.full((episodes[-1] + 1, stages.max() + 1), after_the_end)
        table[episodes, stages] = column
        return table

    ratios = by_episode(probabilities[taken] / data["chance"], 1.0).cumprod(axis=1)
    weights = ratios / ratios.mean(axis=0)
    earlier_weights = np.c_[np.ones(len(weights)), weights[:, :-1]]
    rewards, values = by_episode(data["reward"]), by_episode((probabilities * q).sum(dim=1))
    terms = {
        "IS": ratios * rewards,  # Per-decision importance sampling.
        "weighted IS": weights * rewards,
        "FQE": values[:, :1],
        "weighted DR": weights * (rewards - by_episode(q[taken])) + earlier_weights * values,
    }
    return {
        name: float(term.mean(axis=0) @ DISCOUNT ** np.arange(term.shape[1]))
        for name, term in terms.items()
    }


def true_value(env: Any, policy: Policy) -> float:
    """The exact value from the start, as a mean over the env's tasks."""
    solutions = (
        policy_values(env, lambda x: policy(features(x)), discount=DISCOUNT, task_index=index)
        for index in range(len(env.unwrapped.scenarios))
    )
    return float(np.mean([solution.value for solution in solutions]))


def main(steps: int = 20_000, updates: int = 1000, seed: int = 0) -> None:
    """Print each policy's true and estimated values, and each estimator's error and rank order."""
    torch.manual_seed(seed)
    (training, _), (held_out, env) = load("blank-train", steps), load("blank-validation", steps)
    rows = {}
    for method in METHODS:
        for length in (updates // 20, updates):
            policy = train_policy(training, method, length)
            q = fitted_q_evaluation(held_out, policy, 2 * updates)
            found = estimates(held_out, policy(held_out["seen"]), q)
            rows[f"{method}, {length} updates"] = [true_value(env, policy), *found.values()]

    truth, *columns = table = np.array(list(rows.values())).T
    rows["RMS error"] = ((table - truth) ** 2).mean(axis=1) ** 0.5
    rows["rank correlation"] = [spearmanr(truth, each).statistic for each in (truth, *columns)]
    print(f"{'':26}" + "".join(f"{name:>13}" for name in ("true value", *found)))
    for name, row in rows.items():
        print(f"{name:26}" + "".join(f"{figure:13.3f}" for figure in row))


if __name__ == "__main__":
    typer.run(main)

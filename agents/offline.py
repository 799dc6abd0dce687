"""Offline data sets of the game, in Minari's format, with the true Q-values of every state."""

import io
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from agents.baselines import Lookahead
from agents.exact_dp import ExactDP
from agents.policy import Policy, as_policy
from agents.values import decisions_of, solve, survey
from dragonfly_env import InputError, load_suite, q_values
from dragonfly_env.envs import core_of
from dragonfly_env.utils.errors import one_of, whole_number
from dragonfly_env.utils.files import user_path, writing
from dragonfly_env.utils.progress import progress

FORMAT_VERSION = 1

NOISE = {"random": (1.0,), "medium": (0.15,), "expert": (0.02,), "mixed": (1.0, 0.15, 0.02)}
"""Each quality's chance of a random action. Where there are several, each episode draws one."""

_DRAFT_PREFIX, _ABANDONED_SECONDS = ".recording-", 600
_PLACE = ("task_index", "task_key", "stage", "state")
_OUTCOMES = ("actions", "rewards", "terminations", "truncations")


def record_dataset(
    dataset_id: str,
    *,
    split: str = "blank-train",
    suite: str = "visual-v2",
    quality: str | None = None,
    steps: int = 100_000,
    seed: int = 0,
    policy: Any = None,
    data: str | os.PathLike[str] | None = None,
) -> Any:
    """Play a game, store the episodes as a local Minari data set, and return it.

    The same arguments give the same data. The data set appears only once it is whole, and one that
    exists is never replaced. This needs the `offline` extra.

    An episode's `infos` have a row for each observation: the optimal policy's undiscounted
    `q_values`, the behavior's `action_probabilities` (uniform once the episode has terminated), and
    the `task_index`, `task_key`, `stage` and `state`. For Minari's `get_normalized_score`, 0 is the
    split's exact mean return under random play, and 1 is that of the optimum.

    Args:
        dataset_id: Minari's name for it, such as `"dragonfly/medium-v0"`.
        split: the suite's split to play.
        suite: `"visual-v2"` for the game, or `"live-v1"` for the live game.
        quality: the behavior is `Lookahead` on the frames that the scene shows, or in the live game
            the Bayes-optimal policy, with a chance of a random action: 1 for `"random"`, 0.15 for
            `"medium"` (the default) and 0.02 for `"expert"`. With `"mixed"`, each episode draws one
            of the three.
        steps: the number of steps. The last episode is truncated there.
        seed: draws the tasks and the actions.
        policy: a behavior in place of `quality`. It may be anything that `policy_values` takes.
        data: the folder of the real clips, for a split that needs them.
    """
    try:
        import h5py  # noqa: F401
        import minari
        from minari.dataset.minari_storage import MinariStorage
    except ModuleNotFoundError as error:
        raise ImportError(
            "record_dataset needs Minari: install dragonfly-env[offline], on Python 3.11 or later"
        ) from error

    steps, seed = whole_number("steps", steps, 1), whole_number("seed", seed)
    if policy is not None and quality is not None:
        raise InputError("give either quality= or policy=, not both")
    folder = _free_folder(dataset_id)
    options: Any = {} if data is None else {"data": str(user_path("data", data))}
    env = gym.make(load_suite(suite).env_id, split=split, **options)
    core = core_of(env)
    if policy is None:
        quality = one_of("quality", "medium" if quality is None else quality, NOISE)
        depth = core.scenario.preview
        policy = Lookahead(env, depth=depth) if depth else ExactDP(env)
    noises = NOISE[quality] if quality else (0.0,)
    behavior = as_policy(policy, env, role="policy")
    survey(behavior, core.scenario)

    name = f"{type(policy).__name__} with noise ({quality})" if quality else "a given policy"
    metadata: dict[str, Any] = {
        "dataset_id": dataset_id,
        "minari_version": minari.__version__,
        "dragonfly_version": FORMAT_VERSION,
        "algorithm_name": name,
        "description": f"{steps:,} steps of {name} on {split}, with seed {seed}.",
        "requirements": ["dragonfly-env"],
        **_reference_scores(core.scenarios),
    }
    root = minari.storage.get_dataset_path().absolute()
    # The episodes go to a file with no name, which can't outlast this process, however it ends.
    with writing(folder), tempfile.TemporaryFile(dir=root, buffering=0) as recording:
        _remove_abandoned(root)
        metadata |= _write(recording, _play(env, behavior, noises, steps, seed))
        # Minari doesn't list a hidden folder, so it sees the data set only once it is whole.
        with tempfile.TemporaryDirectory(prefix=_DRAFT_PREFIX, dir=root) as scratch:
            path = Path(scratch, "dataset", "data")
            path.parent.mkdir()
            spaces = env.observation_space, env.action_space
            store = MinariStorage.new(path, *spaces, env.spec, "hdf5", jpeg_encoding=False)
            recording.seek(0)
            with (path / "main_data.hdf5").open("wb") as file:
                shutil.copyfileobj(recording, file)
            store.update_metadata({**metadata, "dataset_size": store.get_size()})
            namespace = dataset_id.rpartition("/")[0]
            if namespace and namespace not in minari.namespace.list_local_namespaces():
                minari.namespace.create_namespace(namespace)
            path.parent.rename(_free_folder(dataset_id))
    return minari.load_dataset(dataset_id)


def _reference_scores(scenarios: Sequence[Any]) -> dict[str, float]:
    returns = []
    for scenario in progress(scenarios, "Solving tasks"):
        model = scenario.model
        at_random = solve(model, decisions_of(model), np.array(1 / model.n_actions), 1.0).value
        best = model.returns(0, model.start, model.optimal_action_costs(0, model.start)).max()
        returns.append((at_random, best))
    return dict(zip(("ref_min_score", "ref_max_score"), np.mean(returns, 0).tolist(), strict=True))


def _free_folder(dataset_id: str) -> Path:
    from minari.dataset.minari_dataset import parse_dataset_id
    from minari.storage import get_dataset_path

    try:
        parse_dataset_id(dataset_id)
    except (TypeError, ValueError):
        raise InputError(
            "dataset_id must be a name and a version, such as 'dragonfly/medium-v0', not "
            f"{dataset_id!r}"
        ) from None
    if (folder := get_dataset_path(dataset_id)).exists():
        raise InputError(
            f"the data set {dataset_id} exists, in {folder}. Open it with minari.load_dataset, "
            "give another id, or remove it with minari.delete_dataset."
        )
    return folder


def _play(env: gym.Env, policy: Policy, noises: Any, steps: int, seed: int) -> Iterator[Any]:
    """Yield each episode's columns, by their paths in Minari's HDF5 format."""
    core, rng = core_of(env), np.random.default_rng(seed)
    uniform = np.full(core.model.n_actions, 1 / core.model.n_actions)

    def behavior(noise: float) -> np.ndarray:
        said = policy.ask(core.scenario, np.array([core.stage]), np.array([core.state]))
        return (1 - noise) * said.probabilities[0] + noise * uniform

    rows: list[tuple[Any, ...]] = []
    for step in progress(range(steps), "Recording"):
        if not rows:
            noise = rng.choice(noises)
            start = env.reset(options={"task_index": rng.integers(len(core.scenarios))})
            rows, outcomes = [(*start, behavior(noise))], []
        action = rng.choice(len(uniform), p=rows[-1][2])
        observation, reward, terminated, _, info = env.step(action)
        truncated = step + 1 == steps and not terminated
        rows.append((observation, info, uniform if terminated else behavior(noise)))
        outcomes.append((action, reward, terminated, truncated))
        if terminated or truncated:
            observations, infos, probabilities = zip(*rows, strict=True)
            yield {
                "observations": np.array(observations),
                **dict(zip(_OUTCOMES, zip(*outcomes, strict=True), strict=True)),
                **{f"infos/{name}": [info[name] for info in infos] for name in _PLACE},
                "infos/q_values": q_values(env, infos),
                "infos/action_probabilities": probabilities,
            }
            rows = []


class _GuardedFile(io.FileIO):
    """A file that keeps a failure to write in `error`. HDF5 crashes if it is told of one."""

    error: OSError | None = None

    def write(self, data: Any) -> Any:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error

    def truncate(self, size: int | None = None) -> Any:
        try:
            super().truncate(size)
        except OSError as error:
            self.error = error


def _write(file: Any, episodes: Iterable[Any]) -> dict[str, int]:
    """Write the episodes, and count them. Minari's own writer compresses only with JPEG."""
    import h5py

    guarded = _GuardedFile(file.fileno(), "r+", closefd=False)
    lengths: list[int] = []

    def add(episode: dict[str, Any]) -> None:
        group, rewards = hdf5.create_group(f"episode_{len(lengths)}"), episode["rewards"]
        group.attrs.update(id=len(lengths), total_steps=len(rewards), rewards_sum=np.sum(rewards))
        scenes = episode.pop("observations")
        # In one chunk, gzip finds each frame again in the scenes that follow.
        group.create_dataset("observations", data=scenes, chunks=scenes.shape, compression=4)
        group.update(episode)
        lengths.append(len(rewards))

    # h5py loses a Ctrl-C that lands in its callbacks, and only the main thread ever gets one.
    with guarded, ThreadPoolExecutor(1) as thread:
        hdf5 = thread.submit(h5py.File, guarded, "w", track_order=True).result()
        try:
            for episode in episodes:
                thread.submit(add, episode).result()
                if guarded.error:
                    break
        finally:
            thread.submit(hdf5.close).result()
    if guarded.error:
        raise guarded.error
    return {"total_episodes": len(lengths), "total_steps": sum(lengths)}


def _remove_abandoned(root: Path) -> None:
    """Remove the drafts of processes that were killed, which nothing has written to for long."""
    for draft in root.glob(f"{_DRAFT_PREFIX}*"):
        with suppress(OSError):
            written = max(path.stat().st_mtime for path in (draft, *draft.rglob("*")))
            if time.time() - written > _ABANDONED_SECONDS:
                shutil.rmtree(draft)

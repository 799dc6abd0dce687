import pandas as pd
import pytest

from benchmarks import game_codes


def test_codes_are_compared_with_the_control_on_the_same_seeds_and_tasks():
    gains = {"scene-sparse": 0.1, "scene-centered": 0}
    table = pd.DataFrame(
        {"representation": code, "seed": seed, "task": task, "cpu_seconds": 10 + seed}
        | {"score": 0.4 + 0.1 * seed + 0.2 * task + gain}
        for code, gain in gains.items()
        for seed in range(3)
        for task in range(2)
    )
    # Only task 0 has a point before the last, where neither code has learned anything.
    curves = pd.concat([table[table["task"] == 0].assign(score=0.0), table])
    found = game_codes.compare(table, curves)
    assert list(found.index) == list(gains)
    last, last_gain, mean, mean_gain, seconds = found.loc["scene-sparse"]
    assert last.startswith("0.700 (")
    assert mean.startswith("0.300 (")
    assert (last_gain, mean_gain, seconds) == ("+0.100", "+0.050", "11")


@pytest.mark.slow
def test_the_best_rate_on_validation_tasks_is_trained_with_other_seeds(monkeypatch, tmp_path):
    small = {"CODES": ("scene-centered",), "SEEDS": {"ppo": 1}, "TRAINING_TASKS": 1, "STEPS": 512}
    for name, value in small.items():
        monkeypatch.setattr(game_codes, name, value)
    sweep = game_codes.suite_sweep
    monkeypatch.setattr(game_codes, "suite_sweep", lambda *a, **k: sweep(*a, **k, quick=True))
    finished, finish = [], game_codes.finish
    monkeypatch.setattr(
        game_codes, "finish", lambda *given: finished.append(finish(*given)) or finished[-1]
    )

    game_codes.main(tmp_path, agents="ppo")
    tuning, scored = (results.table for results in finished)
    assert {*tuning["split"], *tuning["seed"]} == {"plain-validation", 1}
    assert {*scored["split"], *scored["seed"]} == {"plain-test", 0}
    means = tuning.groupby("variant")["score"].mean()
    assert means[scored["variant"][0]] == means.max()
    assert finished[1].curves["steps"].nunique() == 20
    assert (tmp_path / "game-codes.png").stat().st_size

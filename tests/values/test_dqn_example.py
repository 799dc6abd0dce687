from examples import dqn


def test_the_dqn_learns_and_plots(tmp_path, capsys):
    dqn.main(steps=8000, train_tasks=6, test_tasks=3, plot=tmp_path / "dqn.png")
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("test")]
    regrets = [float(line.split("regret ")[1].split(",")[0]) for line in lines]
    assert regrets[-1] < min(1, regrets[0] / 2)
    assert (tmp_path / "dqn.png").read_bytes().startswith(b"\x89PNG")

"""For RL Zoo: `--algo dqn --conf-file agents.sb3.zoo.dqn`."""

from agents.hyperparameters import zoo_config

hyperparams = zoo_config("dqn")

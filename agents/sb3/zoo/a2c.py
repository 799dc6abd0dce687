"""For RL Zoo: `--algo a2c --conf-file agents.sb3.zoo.a2c`."""

from agents.hyperparameters import zoo_config

hyperparams = zoo_config("a2c")

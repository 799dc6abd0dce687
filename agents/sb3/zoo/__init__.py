"""`agents.hyperparameters` as RL Zoo reads settings: a module for each algorithm."""

"""From a command's options to a list of runs, each with the key of its result."""

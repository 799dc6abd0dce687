"""Every result of Loxley's paper, measured again: `python -m benchmarks.paper`."""

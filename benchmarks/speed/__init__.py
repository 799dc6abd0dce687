"""Each piece of work timed beside its peer: `python -m benchmarks.speed`."""

"""One module for each experiment, in the paper's order.

Each has `measure(study)`, which yields its numbers, and `draw(study, results)`, which gives its
figures by file name.
"""

from benchmarks.paper.experiments import (
    capacity,
    correlation,
    damage,
    entropy,
    forgetting,
    generalization,
    overcompleteness,
    partitions,
    speed,
    tracking,
)

EXPERIMENTS = {
    "tracking": tracking,
    "correlation": correlation,
    "capacity": capacity,
    "speed": speed,
    "overcompleteness": overcompleteness,
    "forgetting": forgetting,
    "partitions": partitions,
    "entropy": entropy,
    "damage": damage,
    "generalization": generalization,
}

"""Whatever happens to a track file, loading it gives a task or an `InputError`."""

import random

import numpy as np
import pytest

from dragonfly_env import InputError, load_task
from dragonfly_env.footage.tracks.formats import all_formats

TEXT_FORMATS = [format.names[0] for format in all_formats() if "matlab" not in format.names]
SPLINTERS = [
    *(bytes([byte]) for byte in b',;\t "\n\r\0#-.m<>/09\xff'),
    *(b"nan", b"inf", b"1e999", b"1e300", b"-1", b"9" * 30, b"x", b"\n\n,,\n", b"1,234"),
]


def damaged(content, rng):
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(content) + 1)
        before, after = content[:start], content[start:]
        splinter, length = rng.choice(SPLINTERS), rng.randint(1, 30)
        content = rng.choice(
            [
                before,
                after,
                before + after[length:],
                before + after[:length] + after,
                before + splinter + after,
                before + splinter + after[1:],
                before + splinter + after[len(splinter) :],
            ]
        )
    return content


@pytest.mark.filterwarnings("ignore::dragonfly_env.footage.GapWarning")
@pytest.mark.filterwarnings("ignore::dragonfly_env.footage.loading.FootageWarning")
@pytest.mark.parametrize("name", [*TEXT_FORMATS, "xlsx", "hdf5"])
def test_damage_raises_only_input_errors(name, samples, workbook, pandas_table, save, blank_video):
    if name == "xlsx":
        content, select = workbook([["x", "y"], [30, 40], [32, 44]]), None
    elif name == "hdf5":
        content = pandas_table([("net", "a", "x"), ("net", "a", "y")], [[30, 40], [32, 44]])
        select = None
    else:
        content, select = samples[name][0].encode(), samples[name][1]
    rng, video, refusals = random.Random(name), blank_video(2), 0
    for _ in range(150):
        format = rng.choice([None, None, rng.choice(all_formats()).names[0]])
        path = save(damaged(content, rng))
        try:
            task = load_task(video, path, select=select, format=format)
        except InputError:
            refusals += 1
        else:
            assert np.isfinite(task.targets).all()
    assert refusals

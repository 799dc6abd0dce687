"""Whatever happens to a track file, loading it gives a task or an `InputError`."""

import random
from contextlib import suppress

import numpy as np
import pytest

from dragonfly_env import InputError, load_task
from dragonfly_env.footage.tracks.reading import FORMATS as ALL

pytestmark = pytest.mark.slow

TEXT_FORMATS = [name for name in ALL if name != "matlab"]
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
        format = rng.choice([None, None, rng.choice(TEXT_FORMATS)])
        path = save(damaged(content, rng))
        try:
            task = load_task(video, path, select=select, format=format)
        except InputError:
            refusals += 1
        else:
            assert np.isfinite(task.targets).all()
    assert refusals


CROWD = "".join(
    f"{frame},-1,{animal},{30 + frame},{top},{60 + frame},{top + 10},1\n"
    for frame in range(5)
    for animal, top in (("a", 40), ("b", 70))
)


@pytest.mark.filterwarnings("ignore::dragonfly_env.footage.GapWarning")
@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("frame,id,Ind,x1,y1,x2,y2,visible\n" + CROWD, {"select": "a"}),
        (CROWD, {"columns": "frame=0,id=2,x=3,y=4", "select": "a", "missing": "x"}),
        ("".join(f"{i + 1},1,{30 + i},40,9,9,1,1,1\n" for i in range(5)), {"missing": 0}),
    ],
    ids=["found", "given", "guessed"],
)
def test_damage_to_a_longer_table_raises_only_input_errors(text, options, load):
    rng, tasks = random.Random(text), 0
    for _ in range(120):
        with suppress(InputError):
            assert np.isfinite(load(damaged(text.encode(), rng), 5, **options).targets).all()
            tasks += 1
    assert 0 < tasks < 120

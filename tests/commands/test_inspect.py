import re
from pathlib import Path

import cv2
import numpy as np


def close_ups_on_the_ball(path):
    """How many of the sheet's twelve tiles have a close-up that is red around its center."""
    tiles = [np.hsplit(row, 4) for row in np.vsplit(cv2.imread(path), 3)]
    patches = [(tile[-75, 50], tile[-75, -50]) for row in tiles for tile in row]
    return sum(any(red > 200 and blue < 50 for blue, _, red in pair) for pair in patches)


def test_it_reports_what_was_read(command, ball):
    lines = Path("ball.csv").read_text().splitlines()
    lines[3], lines[20] = "nan,nan", "20,100"
    Path("ball.csv").write_text("x,y,name\n" + "".join(f"{line},[b]\n" for line in lines))
    status, out, err = command("inspect", *ball)
    assert (status, err) == (0, "")
    for fact in (
        "24 frames of 161×121",
        "23 positions",
        "Gaps +interpolated in frames 3\n",
        "15 px, on a lattice of 10×7",
        "122 px into frame 20, 122 px into frame 21",
        r"planning saves \d+",
    ):
        assert re.search(fact, out), fact


def test_the_contact_sheet_shows_a_flipped_axis(command, ball):
    command("inspect", *ball)
    command("inspect", *ball, "--y-axis", "up", "--out", "sheets/flipped.png")
    assert close_ups_on_the_ball("ball-contact-sheet.jpg") == 12
    assert close_ups_on_the_ball("sheets/flipped.png") == 0


def test_it_finds_the_cut_in_a_real_clip(command, data):
    clip = data / "clips/bird_001"
    _, out, _ = command("inspect", "--video", f"{clip}.mp4", "--track", f"{clip}.txt")
    assert re.search(r"Jumps +191 px into frame 54\.", out)

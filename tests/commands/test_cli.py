import inspect

import pytest
import typer

from agents.cli import app
from agents.commands.options import OptionalVideo, TaskOptions, with_task_options
from dragonfly_env import load_task


@pytest.mark.parametrize("name", sorted(typer.main.get_command(app).commands))
def test_each_help_has_an_example(name, command):
    status, out, _ = command(name, "--help")
    assert status == 0
    assert f"dragonfly-track {name} --" in out


def test_bad_input_is_one_message_and_status_2(command, ball):
    status, out, err = command("inspect", *ball, "--select", "[red]\x1b[2J", "--track", "\x1b[2J")
    assert (status, out) == (2, "")
    assert err.startswith("Error: track ")
    assert err.endswith("\\x1b[2J doesn't exist. Check the path.\n")


def parse(*flags):
    parsed = {}

    @with_task_options
    def run(video: OptionalVideo = None, *, task_options: TaskOptions):
        parsed.update(task_options)

    one_command = typer.Typer()
    one_command.command()(run)
    one_command(list(flags), standalone_mode=False)
    return parsed


def test_every_option_of_load_task_is_a_flag_of_the_same_name():
    names = list(inspect.signature(load_task).parameters)[2:]
    parsed = parse(*(f"--{name.replace('_', '-')}=2" for name in names))
    assert {name: float(value) for name, value in parsed.items()} == dict.fromkeys(names, 2)
    assert parse() == {}


@pytest.mark.parametrize(
    ("text", "scale"),
    [("0.5", 0.5), ("640x480", (640, 480)), ("(640, 480)", (640, 480)), ("0.5,2", (0.5, 2))],
)
def test_scale_is_one_factor_or_two(text, scale):
    assert parse("--scale", text) == {"scale": scale}


@pytest.mark.parametrize("flag", ["--scale=0,5", "--scale=1x2x3", "--frame-stride=fast"])
def test_a_doubtful_flag_is_refused(flag):
    with pytest.raises(typer.BadParameter):
        parse(flag)

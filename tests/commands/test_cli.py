import inspect
import io

import pytest
import typer

from agents.cli import app, main
from agents.cli.options import OptionalVideo, TaskOptions, with_task_options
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
    assert "\\x1b[2J doesn't exist. Check the path." in err
    assert err.count("\n") == 1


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
    names.remove("allow_jumps")
    assert parse("--allow-jumps") == {"allow_jumps": True}
    texts = dict.fromkeys(names, "2") | {"origin": "2,2"}
    parsed = parse(*(f"--{name.replace('_', '-')}={text}" for name, text in texts.items()))
    assert parsed.pop("origin") == (2, 2)
    assert {name: float(value) for name, value in parsed.items()} == {
        name: 2 for name in names if name != "origin"
    }
    assert parse() == {}


@pytest.mark.parametrize(
    ("text", "scale"),
    [("0.5", 0.5), ("640x480", (640, 480)), ("(640, 480)", (640, 480)), ("0.5,2", (0.5, 2))],
)
def test_scale_is_one_factor_or_two(text, scale):
    assert parse("--scale", text) == {"scale": scale}


@pytest.mark.parametrize(
    "flag", ["--scale=0,5", "--scale=1x2x3", "--frame-stride=fast", "--origin=4", "--missing=1,2,3"]
)
def test_a_doubtful_flag_is_refused_by_name(flag, command, ball):
    status, _, err = command("inspect", *ball, flag)
    assert status == 2
    assert flag[2:].partition("=")[0] in err.replace("_", "-")


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
@pytest.mark.parametrize("name", sorted(typer.main.get_command(app).commands))
def test_help_prints_in_an_encoding_that_lacks_its_symbols(name, encoding, monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    monkeypatch.setattr("sys.stdout", stream)
    monkeypatch.setattr(app.registered_commands[0], "epilog", "→ px²")
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert b"--video" in stream.buffer.getvalue()

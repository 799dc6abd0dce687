"""The `dragonfly-track` command."""

import os
import sys
import warnings
from collections.abc import Sequence

import typer

from agents.cli import bench, footage, probe
from agents.outputs import escape_unencodable_output, printable
from dragonfly_env.footage import GapWarning
from dragonfly_env.utils.errors import InputError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(bench.bench)
app.command()(footage.inspect)
app.command()(footage.plan)
app.command()(probe.probe)


@app.callback()
def dragonfly_track() -> None:
    """Follow a target through video, and score each agent against the exact optimum."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command. Bad input exits with status 2, and a failed write with 1."""
    # OpenCV and FFmpeg would otherwise print their own account of a damaged file, above ours.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    escape_unencodable_output()
    try:
        with warnings.catch_warnings():
            # The commands print a task's notes, which name its gaps.
            warnings.simplefilter("ignore", GapWarning)
            app(args=arguments, prog_name="dragonfly-track")
    except (OSError, MemoryError) as error:
        typer.echo(f"Error: {printable(str(error)) or 'out of memory'}", err=True)
        sys.exit(1)
    except InputError as error:
        typer.echo(f"Error: {printable(str(error))}", err=True)
        sys.exit(2)

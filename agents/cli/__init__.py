"""The `dragonfly-track` command. Each subcommand imports what it needs when it runs, not before."""

from agents.cli.app import main

__all__ = ["main"]

"""The subcommands of `dragonfly-track`. Each imports what it needs when it runs, not before."""

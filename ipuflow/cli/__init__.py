"""The `ipuflow` command."""

from ipuflow.cli.app import main

__all__ = ["main"]

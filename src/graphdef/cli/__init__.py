"""The `graphdef` command: it parses flags, calls the library and prints."""

from graphdef.cli.app import main

__all__ = ["main"]

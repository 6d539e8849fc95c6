"""The `shaped` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from shaped import __version__


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status is 0 for a clean program, 1 if it has errors, and 2 if it could not be checked."""
    parser = argparse.ArgumentParser(
        prog="shaped", description="Check the shapes of a program before it runs."
    )
    parser.add_argument("--version", action="version", version=f"shaped {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser(
        "check",
        help="run mypy with the plugin",
        usage="shaped check [MYPY OPTIONS] FILES",
        description="Run mypy with the plugin. A mypy configuration is read if there is one.",
        allow_abbrev=False,
    )
    shapes = commands.add_parser("shapes", help="print a file with the shape beside each tensor assignment")
    shapes.add_argument("file", type=Path)
    given, for_mypy = parser.parse_known_args(arguments)

    from shaped.mypy import running

    if given.command == "check":
        return running.check(for_mypy)
    if not given.file.is_file():
        shapes.error(f"{given.file} is not a file")
    listing, status = running.list_shapes(given.file, for_mypy)
    sys.stdout.write(listing)
    return status

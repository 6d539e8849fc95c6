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
    check = commands.add_parser(
        "check",
        help="run mypy with the plugin",
        usage="shaped check [--coverage] [MYPY OPTIONS] FILES",
        description="Run mypy with the plugin. A mypy configuration is read if there is one.",
        allow_abbrev=False,
    )
    check.add_argument(
        "--coverage", action="store_true", help="give the share of tensor operations that were proved"
    )
    shapes = commands.add_parser("shapes", help="print a file with the shape beside each tensor assignment")
    shapes.add_argument("file", type=Path)
    given, for_mypy = parser.parse_known_args(arguments)

    from shaped.analysis import listing
    from shaped.mypy import running

    if given.command == "check":
        status, files, project = running.check(for_mypy, sys.stdout)
        if given.coverage and files:
            reports = [project.check(path, module) for module, path in files.items()]
            sys.stdout.write(listing.coverage(list(files.values()), reports))
        return status
    if not given.file.is_file():
        shapes.error(f"{given.file} is not a file")
    status, files, project = running.check([str(given.file), "--no-error-summary", *for_mypy], sys.stderr)
    for module, path in list(files.items())[:1]:
        if source := project.sources.at(module, path):
            sys.stdout.write(listing.annotate(source, project.check(path, module)))
    return status

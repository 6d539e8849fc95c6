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
        usage="shaped check [--coverage] [MYPY OPTIONS] [FILES]",
        description="Run mypy with the plugin, and check the shapes in notebooks. A mypy configuration is read "
        "if there is one. With no files, check those that it lists, or else this folder.",
        allow_abbrev=False,
    )
    check.add_argument(
        "--coverage", action="store_true", help="give the share of tensor operations that were proved"
    )
    shapes = commands.add_parser(
        "shapes", help="print a file or a notebook with the shape beside each tensor assignment"
    )
    shapes.add_argument("file", type=Path)
    lsp = commands.add_parser("lsp", help="start the language server, on standard input and output")
    lsp.add_argument("--stdio", action="store_true", help="the default, which some editors ask for")
    given, for_mypy = parser.parse_known_args(arguments)

    if given.command == "check":
        return _check(for_mypy, given.coverage)
    if given.command == "lsp":
        from shaped.editor.server import serve

        parser.parse_args(arguments)
        serve()
        return 0
    if not given.file.is_file():
        shapes.error(f"{given.file} is not a file")
    return _list_notebook(given.file) if given.file.suffix == ".ipynb" else _list(given.file, for_mypy)


def _check(arguments: Sequence[str], coverage: bool) -> int:
    from shaped.analysis import listing
    from shaped.editor.notebooks import Notebook
    from shaped.mypy import running, targets

    plan, statuses = targets.plan(arguments), [0]
    for run in plan.runs:
        status, files, project = running.check(run, sys.stdout)
        statuses.append(status)
        if coverage and files:
            reports = [project.check(path, module) for module, path in files.items()]
            sys.stdout.write(listing.coverage(list(files.values()), reports))
    errors = 0
    for path in plan.notebooks:
        status, found = Notebook(path).check(sys.stdout)
        statuses.append(status)
        errors += found
    if plan.notebooks and plan.has_summary:
        checked = _counted(len(plan.notebooks), "notebook")
        print(
            f"Found {_counted(errors, 'error')} in {checked}" if errors else f"No shape errors in {checked}"
        )
    return max(statuses)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _list(file: Path, options: Sequence[str]) -> int:
    from shaped.analysis import listing
    from shaped.mypy import running

    status, files, project = running.check([str(file), "--no-error-summary", *options], sys.stderr)
    for module, path in list(files.items())[:1]:
        if source := project.sources.at(module, path):
            sys.stdout.write(listing.annotate(source, project.check(path, module)))
    return status


def _list_notebook(file: Path) -> int:
    from shaped.editor.notebooks import Notebook

    notebook = Notebook(file)
    status, _ = notebook.check(sys.stderr)
    sys.stdout.write(notebook.listing())
    return status

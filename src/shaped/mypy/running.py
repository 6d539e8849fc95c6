"""Runs mypy with the plugin, whether or not a configuration names it."""

import sys
from collections.abc import Sequence
from typing import NamedTuple, TextIO

from mypy import build, util
from mypy.errors import CompileError
from mypy.main import process_options

from shaped.analysis import Project

_PLUGIN = "shaped.mypy"


class Outcome(NamedTuple):
    """mypy's exit status, the path of each module that it was given, and the program as it found it."""

    status: int
    files: dict[str, str]
    project: Project


def check(arguments: Sequence[str], out: TextIO) -> Outcome:
    """Print mypy's report on the files and options in `arguments`."""
    # As in `sizes = list(sizes)`, a name often takes a value of another type.
    sources, options = process_options(["--allow-redefinition", *arguments], program="shaped check")
    if _PLUGIN not in options.plugins:
        options.plugins.append(_PLUGIN)
    # mypy loads plugins only if it has a configuration file, which it reads just to cite a faulty line.
    options.config_file = options.config_file or __file__
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 2**14))
    try:
        result = build.build(sources, options)
        messages = result.errors
    except CompileError as error:
        result, messages = None, error.messages
    formatter = util.FancyFormatter(out, sys.stderr, options.hide_error_codes)
    for message in messages:
        print(formatter.colorize(message) if options.color_output else message, file=out)
    errors, _, files = util.count_stats(messages)
    if options.error_summary and errors:
        blocked = result is None
        summary = formatter.format_error(
            errors, files, len(sources), blockers=blocked, use_color=options.color_output
        )
        print(summary, file=out)
    elif options.error_summary:
        print(formatter.format_success(len(sources), options.color_output), file=out)
    paths = {name: state.path for name, state in result.graph.items() if state.path} if result else {}
    given = {each.module: paths[each.module] for each in sources if each.module in paths}
    return Outcome(2 if result is None else int(errors > 0), given, Project(find=paths.get, record=True))

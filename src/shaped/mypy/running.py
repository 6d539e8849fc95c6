"""Runs mypy with the plugin, whether or not a configuration names it."""

import sys
import tokenize
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from mypy import build, util
from mypy.errors import CompileError
from mypy.main import process_options
from mypy.modulefinder import BuildSource
from mypy.options import Options

from shaped.mypy.listing import annotate

_PLUGIN = "shaped.mypy"
# `x = layer(x)` changes the type of x, and scripts are often not annotated.
_FLAGS = ("--allow-redefinition", "--check-untyped-defs")


def check(arguments: Sequence[str]) -> int:
    """Print mypy's report on the files and options in `arguments`, and return its exit status."""
    sources, options = _configure(arguments)
    return _build(sources, options, sys.stdout)[1]


def list_shapes(file: Path, arguments: Sequence[str]) -> tuple[str, int]:
    """The source of `file` with its shapes, and mypy's exit status. Errors go to stderr."""
    [source, *_], options = _configure([str(file), "--no-error-summary", *arguments])
    options.export_types = True
    options.preserve_asts = True
    try:
        with tokenize.open(file) as stream:
            # mypy never answers from its cache for a source that comes with its text.
            source.text = stream.read()
    except (SyntaxError, UnicodeDecodeError) as error:
        print(f"{file}: error: cannot read it as Python source: {error}", file=sys.stderr)
        return "", 2
    result, status = _build([source], options, sys.stderr)
    if result is None:
        return "", status
    return annotate(source.text, result.files[source.module], result.types, result.files), status


def _configure(arguments: Sequence[str]) -> tuple[list[BuildSource], Options]:
    sources, options = process_options([*_FLAGS, *arguments], program="shaped check")
    if _PLUGIN not in options.plugins:
        options.plugins.append(_PLUGIN)
    # mypy loads plugins only if it has a configuration file, which it reads just to cite a faulty line.
    options.config_file = options.config_file or __file__
    return sources, options


def _build(sources: list[BuildSource], options: Options, out: TextIO) -> tuple[build.BuildResult | None, int]:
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
    return result, 2 if result is None else int(errors > 0)

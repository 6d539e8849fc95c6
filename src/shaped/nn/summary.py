"""A module as text: its tree of layers, and its table of parameters."""

import copy
import html
import reprlib
import sys
from collections.abc import Container
from inspect import isroutine, signature
from itertools import groupby
from types import FrameType
from typing import Any

from shaped.core.modes import no_grad
from shaped.core.value import Value
from shaped.errors import TraceError
from shaped.nn.cells import Assignable
from shaped.nn.members import Route, walk
from shaped.nn.module import Module


def tree(model: Module) -> str:
    """Each layer with its sizes. Neighbours in a list that are alike are shown once.

    >>> from shaped import nn
    >>> nn.Sequential(nn.Linear(64, 32, bias=False), *[nn.Residual(nn.Linear(32, 32)) for _ in range(3)])
    Sequential(
      0: Linear(in_features=64, out_features=32, bias=False)
      1-3: 3 x Residual(
        0: Linear(in_features=32, out_features=32)
      )
    )
    """
    found = dict(walk(model, Route.DIRECT))
    held: dict[str, list[str]] = {name: [] for name, each in found.items() if isinstance(each, Module)}
    for name in filter(None, found):
        held[_owner(name.rpartition(".")[0], held)].append(name)

    def shown(name: str) -> str:
        part: Any = found[name]
        if not isinstance(part, Module):
            kind = type(part).__name__
            return f"{kind}({part.dtype} {part.shape})" if isinstance(part, Assignable) else ""
        if name and type(part).__repr__ is not Module.__repr__:
            return repr(part)
        # The sizes of the library's layers say what their parameters are.
        is_library = type(part).__module__.startswith("shaped.")
        inner = [each for each in held[name] if each in held or not is_library]
        parts = [(each.removeprefix(name).lstrip("."), shown(each)) for each in inner]
        members = {str(key): each for key, each in part._members()}
        parts += [(key, each.__name__) for key, each in members.items() if isroutine(each)]
        order = {key: position for position, key in enumerate(members)}
        rows = _folded(sorted(parts, key=lambda row: order.get(row[0].partition(".")[0], len(order))))
        if not rows:
            return f"{type(part).__name__}({_settings(part)})"
        body = "\n".join(filter(None, [_settings(part), *rows])).replace("\n", "\n  ")
        return f"{type(part).__name__}(\n  {body}\n)"

    return shown("")


def _owner(name: str, modules: Container[str]) -> str:
    while name not in modules:
        name = name.rpartition(".")[0]
    return name


def _folded(rows: list[tuple[str, str]]) -> list[str]:
    def likeness(row: tuple[str, str]) -> tuple[str, str]:
        holder, _, key = row[0].rpartition(".")
        return f"{holder}." if key.isdigit() else row[0], row[1]

    lines = []
    for (_, text), group in groupby((row for row in rows if row[1]), likeness):
        first, *rest = (name for name, _ in group)
        more = f"-{rest[-1].rpartition('.')[2]}: {len(rest) + 1} x" if rest else ":"
        lines.append(f"{first}{more} {text}")
    return lines


def _settings(module: Module) -> str:
    """The constructor's plain arguments that the module keeps under their own names, but for defaults."""
    parameters = dict(list(signature(type(module).__init__).parameters.items())[1:])
    settings, kept = [], vars(module)
    if type(module).__module__.startswith("shaped."):  # The pools keep theirs in one tuple.
        kept = dict(zip(parameters, kept.get("_settings", ()), strict=False)) | kept
    for name, parameter in parameters.items():
        value = False if parameter.default is True and kept.get(name, True) is None else kept.get(name)
        items = value if isinstance(value, tuple) else (value,)
        is_plain = items and all(type(each) in (bool, int, float, str) for each in items)
        # A layer may keep `stride=1` as (1, 1).
        spellings = {repr(value), *(map(repr, items) if is_plain and len(set(items)) == 1 else ())}
        if is_plain and repr(parameter.default) not in spellings:
            settings.append(f"{name}={reprlib.repr(value)}")
    return ", ".join(settings)


def html_table(model: Module) -> str:
    """What Jupyter shows."""
    (heading, *rows), total = _table(model, ())
    for row, (_, module) in zip(rows, model.named_modules(), strict=True):
        row[1] += f"({settings})" if (settings := _settings(module)) else ""

    def line(tag: str, row: list[str]) -> str:
        sides = ["left"] * (len(row) - 1) + ["right"]
        cells = zip(sides, map(html.escape, row), strict=True)
        return "".join(["<tr>", *(f'<{tag} style="text-align: {s}">{t}</{tag}>' for s, t in cells), "</tr>"])

    body = "".join(line("td", row) for row in rows)
    footer = f'<tfoot><tr><td colspan="{len(heading)}">{total}</td></tr></tfoot>'
    return f"<table><thead>{line('th', heading)}</thead><tbody>{body}</tbody>{footer}</table>"


def summarize(model: Module, inputs: tuple[object, ...]) -> str:
    rows, total = _table(model, inputs)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([*map(str.ljust, row[:-1], widths), row[-1].rjust(widths[-1])]) for row in rows]
    return "\n".join([*map(str.rstrip, lines), total])


def _table(model: Module, inputs: tuple[object, ...]) -> tuple[list[list[str]], str]:
    """A heading and one row for each module, and the total. A tied parameter is counted under its first name."""
    outputs = _output_shapes(model, inputs) if inputs else {}
    shapes: dict[str, list[str]] = {name: [] for name, _ in model.named_modules()}
    counts = dict.fromkeys(shapes, 0)
    for name, parameter in model.named_parameters():
        owner = _owner(name, shapes)
        frozen = "" if parameter.requires_grad else " frozen"
        shapes[owner].append(f"{name.removeprefix(owner).lstrip('.')} {parameter.shape}{frozen}")
        counts[owner] += parameter.size
    rows = [["Name", "Module", "Output", "Shapes", "Parameters"]]
    for name, module in model.named_modules():
        count = f"{counts[name]:,}" if shapes[name] else ""
        rows.append([name, type(module).__name__, outputs.get(name, ""), ", ".join(shapes[name]), count])
    if not inputs:
        rows = [row[:2] + row[3:] for row in rows]
    trainable = sum(parameter.size for parameter in model.parameters() if parameter.requires_grad)
    return rows, f"{sum(counts.values()):,} parameters, {trainable:,} trainable"


def _output_shapes(model: Module, inputs: tuple[object, ...]) -> dict[str, str]:
    # It imports most of `jit`, which a program that only builds layers does not need.
    from shaped.jitted.abstract import eval_shape

    # A copy shares the elements, and takes whatever the call does to buffers.
    trial: Any = copy.deepcopy(model).eval()
    names = {id(module): name for name, module in trial.named_modules()}
    outputs: dict[str, str] = {}

    # Modules have no call hooks, which would slow every call; the interpreter's own hook costs nothing unset.
    def watch(frame: FrameType, event: str, result: object) -> None:
        code = frame.f_code
        if event == "return" and code.co_name == "__call__" and code.co_argcount:
            name = names.get(id(frame.f_locals.get(code.co_varnames[0])))
            if name is not None:
                outputs.setdefault(name, _shapes_of(result))

    earlier = sys.getprofile()
    sys.setprofile(watch)
    try:
        with no_grad():
            try:
                eval_shape(trial, *inputs)
            except TraceError:  # It looks at elements, which only real tensors have.
                if not any(isinstance(each, Value) for each in inputs):
                    raise
                trial(*inputs)
    finally:
        sys.setprofile(earlier)
    return outputs


def _shapes_of(result: object) -> str:
    if isinstance(result, list | tuple):
        return ", ".join(filter(None, map(_shapes_of, result)))
    return str(result._signature.shape) if isinstance(result, Value) else ""

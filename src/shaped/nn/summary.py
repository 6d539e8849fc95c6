"""The table that `Module.summary` returns."""

import copy
import sys
from types import FrameType
from typing import Any

from shaped.core.modes import no_grad
from shaped.core.value import Value
from shaped.nn.module import Module


def summarize(model: Module, inputs: tuple[object, ...]) -> str:
    """One row for each module. A tied parameter is counted under its first name."""
    outputs = _output_shapes(model, inputs) if inputs else {}
    shapes: dict[str, list[str]] = {name: [] for name, _ in model.named_modules()}
    counts = dict.fromkeys(shapes, 0)
    for name, parameter in model.named_parameters():
        owner = name
        while owner not in shapes:
            owner = owner.rpartition(".")[0]
        frozen = "" if parameter.requires_grad else " frozen"
        shapes[owner].append(f"{name.removeprefix(owner).lstrip('.')} {parameter.shape}{frozen}")
        counts[owner] += parameter.size
    rows = [["Name", "Module", "Output", "Shapes", "Parameters"]]
    for name, module in model.named_modules():
        count = f"{counts[name]:,}" if shapes[name] else ""
        rows.append([name, type(module).__name__, outputs.get(name, ""), ", ".join(shapes[name]), count])
    if not inputs:
        rows = [row[:2] + row[3:] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([*map(str.ljust, row[:-1], widths), row[-1].rjust(widths[-1])]) for row in rows]
    trainable = sum(parameter.size for parameter in model.parameters() if parameter.requires_grad)
    return "\n".join(
        [*map(str.rstrip, lines), f"{sum(counts.values()):,} parameters, {trainable:,} trainable"]
    )


def _output_shapes(model: Module, inputs: tuple[object, ...]) -> dict[str, str]:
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
                outputs[name] = _shapes_of(result)

    earlier = sys.getprofile()
    sys.setprofile(watch)
    try:
        with no_grad():
            trial(*inputs)
    finally:
        sys.setprofile(earlier)
    return outputs


def _shapes_of(result: object) -> str:
    if isinstance(result, list | tuple):
        return ", ".join(filter(None, map(_shapes_of, result)))
    return str(result._signature.shape) if isinstance(result, Value) else ""

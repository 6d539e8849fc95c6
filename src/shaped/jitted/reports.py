"""The text of `explain()` and `profile()`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from shaped.compiler.ir.instructions import Apply, Reduce
from shaped.compiler.ir.kernels import Action, HostCall
from shaped.compiler.ir.nests import Step
from shaped.core.sizes import present
from shaped.core.value import Value
from shaped.jitted.compiled import Compiled
from shaped.runtime.interface import Timing

_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}


def describe_call(args: Sequence[object], kwargs: Mapping[str, object], recording: bool) -> str:
    described = [*map(_argument, args), *[f"{name}={_argument(value)}" for name, value in kwargs.items()]]
    return f"new arguments ({', '.join(described)}){'' if recording else ' under no_grad'}"


def _argument(value: object) -> str:
    if isinstance(value, Value):
        return f"{value._signature.dtype}{list(value._signature.shape)}"
    return repr(value) if isinstance(value, int | str | None) else type(value).__name__


def explanation(compiled: Compiled, causes: Iterable[str]) -> str:
    program = compiled.program
    shared = _size(program.layout(compiled.sizing).scratch_bytes)
    rows = [
        (
            str(number),
            *_description(action),
            _size(sum(present(buffer.bytes) for buffer in action.writes)),
            _lines([action]),
        )
        for number, action in enumerate(program.executable.actions)
    ]
    return "\n".join(
        [
            f"{compiled.name}: {len(rows)} kernels, {shared} of shared temporaries",
            *_table([("", "Loops", "Fuses", "Writes", "Source"), *rows]),
            "Compiled for:",
            *[f"  {cause}" for cause in causes],
        ]
    )


def timings(parts: Sequence[Timing]) -> str:
    total = sum(part.seconds for part in parts)
    rows = []
    for actions, seconds in parts:
        if not actions:
            continue
        # Kernels that run interleaved, block by block, share one time.
        times = [(f"{seconds * 1e6:.1f}", f"{seconds / total:.0%}"), *[("", "")] * (len(actions) - 1)]
        rows += [
            (*time, *_description(action), _lines([action]))
            for time, action in zip(times, actions, strict=True)
        ]
    return "\n".join(
        [*_table([("µs", "Share", "Loops", "Fuses", "Source"), *rows]), f"{total * 1e6:.1f} µs in all"]
    )


def _description(action: Action) -> tuple[str, str]:
    if isinstance(action, HostCall):
        return str(list(action.outputs[0].shape)), f"{action.node.op} (not compiled)"
    kept, reduced = action.nest.extents[: action.kept], action.nest.extents[action.kept :]
    names = Counter(filter(None, map(_name, action.nest.steps)))
    fused = " ".join(name if count == 1 else f"{name}*{count}" for name, count in names.items())
    return str(list(kept)) + (f" over {list(reduced)}" if reduced else ""), fused or "copy"


def _name(step: Step) -> str | None:
    if step.is_indirect:
        return "gather" if step.kind == "load" else "scatter"
    if isinstance(step.instruction, Reduce):
        return _REDUCTIONS[step.instruction.combiner]
    if isinstance(step.instruction, Apply):
        return step.instruction.op.name
    return "matmul" if step.kind == "product" else None


def _lines(actions: Sequence[Action]) -> str:
    lines = [line for x in actions for line in ((x.node.line,) if isinstance(x, HostCall) else x.lines)]
    return " ".join(dict.fromkeys(lines))


def _size(count: int) -> str:
    return (
        f"{count} B"
        if count < 1 << 10
        else f"{count / 2**10:.1f} KiB"
        if count < 1 << 20
        else f"{count / 2**20:.1f} MiB"
    )


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]

"""The recorded graph as text."""

from collections.abc import Iterator

from shaped.autograd.graph import ancestry
from shaped.core.value import AnyTensor, Placeholder


def explain(tensor: AnyTensor) -> None:
    """Print the recorded expression behind a tensor, one op a line, with dtypes and shapes.

    >>> import shaped as sh
    >>> x = sh.ones((2, 3), requires_grad=True)
    >>> sh.explain((x * 2).sum())
    t0: f32 (2, 3) = leaf
    t1: f32 (2, 3) = mul(t0, 2.0)
    t2: f32 () = sum(t1)
    """
    for name, made, operation, operands in _steps(tensor):
        print(f"{name}: {_typed(made)} = {operation}" + (f"({', '.join(operands)})" if operands else ""))


def to_graphviz(tensor: AnyTensor) -> str:
    """The recorded graph behind a tensor, in Graphviz's DOT language.

    >>> import shaped as sh
    >>> "t0 -> t1" in sh.to_graphviz(sh.ones((2,), requires_grad=True).exp())
    True
    """
    lines = []
    names = set()
    for name, made, operation, operands in _steps(tensor):
        names.add(name)
        label = operation.replace("\\", "\\\\").replace('"', '\\"')
        lines.append(f'{name} [label="{label}\\n{_typed(made)}"]')
        for position, operand in enumerate(operands):
            if operand not in names:
                lines.append(f'{name}_{position} [label="{operand}", shape=plaintext]')
                operand = f"{name}_{position}"
            lines.append(f"{operand} -> {name}")
    return "digraph {\n  node [shape=box];\n" + "".join(f"  {line};\n" for line in lines) + "}\n"


def _steps(tensor: AnyTensor) -> Iterator[tuple[str, AnyTensor, str, list[str]]]:
    order = ancestry([tensor]) or [tensor]
    names = {made._record: f"t{number}" for number, made in enumerate(order)}
    for made in order:
        record = made._record
        if record is None or record.op is None:
            yield names[record], made, "leaf" if record else "constant", []
        else:
            yield (
                names[record],
                made,
                record.op.name,
                [names.get(x._record) or _constant(x) for x in record.inputs],
            )


def _typed(tensor: AnyTensor) -> str:
    return f"{tensor.dtype} {tensor.shape}"


def _constant(tensor: AnyTensor) -> str:
    return _typed(tensor) if tensor.shape or isinstance(tensor._data, Placeholder) else str(tensor.item())

"""The C header, whose signature shows the shapes."""

import re

from shaped.core.sizes import polynomial_of
from shaped.dtypes import DType
from shaped.export.formulas import spelled
from shaped.export.to_native.entries import Status
from shaped.export.to_native.plan import Plan
from shaped.export.tracing import Exported, Names
from shaped.shapes.polynomials import of_atom

RESERVED = """alignas alignof and asm auto bool break case catch char class const constexpr continue default delete do
double else enum explicit export extern false float for friend goto if inline int int64_t linux long mutable namespace
new not nullptr operator or private protected public register restrict return self short signed sizeof static struct
switch template this throw true try typedef typename typeof union unix unsigned using virtual void volatile while xor"""

_MEANINGS = {
    Status.OK: "",
    Status.BAD_SIZE: "a dim is below 1, too large, or not one that the model takes",
    Status.CHECK_FAILED: "an index is out of range, or an integer is divided by zero",
    Status.OUT_OF_MEMORY: "",
    Status.CANNOT_READ: "the weights cannot be opened: see errno",
    Status.WRONG_WEIGHTS: "the file is cut short, or was exported with other code",
}


def header(function: Exported, plan: Plan, name: str, cpu: str) -> str:
    graph, prefix, names = function.graph, name.upper(), Names(RESERVED.split())
    dims = [f"int64_t {function.dims[each][0]}" for each in function.free_dims()]
    titles = [*[function.names[node] for node in graph.inputs], *function.outputs]
    shaped, flat, notes = [], [], []
    for at, (title, node) in enumerate(zip(titles, (*graph.inputs, *graph.outputs), strict=True)):
        title, dtype = names.exactly(title), node.signature.dtype
        sizes = [function.spelled(polynomial_of(each)) for each in node.signature.shape]
        element = "const " * (at < len(graph.inputs)) + _element(dtype)
        shaped.append(f"{element} {title}" + ("".join(f"[{_in_c(each)}]" for each in sizes) or "[1]"))
        flat.append(f"{element} *{title}")
        notes.append(f"{title}: {dtype} ({', '.join(sizes)})")
    notes += [f"requires {words}" for _, words in function.guards()]
    scope, own = plan.renaming.scope, [function.spelled(of_atom(each)) for each in plan.renaming.variables]
    notes += [
        f"requires {spelled(polynomial, scope, dict(zip(scope.inputs, own, strict=True)))} {relation} 0"
        for polynomial, relation in scope.guards
    ]
    statuses = [
        f"{prefix}_{each.name} = {each.value}," + (f" /* {meaning} */" if meaning else "")
        for each, meaning in _MEANINGS.items()
    ]

    def run(parameters: list[str]) -> str:
        return f"int {name}_run(\n    " + ",\n    ".join([f"{name}_t *self", *dims, *parameters]) + ");"

    lines = [
        f"/* Made by shaped, for the cpu {cpu!r}. Link {name}.o and the math library. */",
        f"#ifndef {prefix}_H\n#define {prefix}_H\n\n#include <stdbool.h>\n#include <stdint.h>\n",
        '#ifdef __cplusplus\nextern "C" {\n#endif\n',
        "enum {\n    " + "\n    ".join(statuses) + "\n};\n",
        "/* Weights, state and a workspace. One thread may use it at a time. */",
        f"typedef struct {name}_t {name}_t;\n",
        f"/* Reads {name}.weights from `path`. On failure, *self is NULL. */",
        f"int {name}_open(const char *path, {name}_t **self);",
        f"void {name}_close({name}_t *self);\n",
        "/* Arrays are row-major, and no output may overlap another array. A failure leaves the state unchanged.",
        *[f" *   {ascii(note)[1:-1]}" for note in notes],
        " */\n#if defined(__cplusplus) || defined(__STDC_NO_VLA__)",
        run(flat),
        "#else",
        run(shaped),
        "#endif\n\n#ifdef __cplusplus\n}\n#endif\n#endif\n",
    ]
    return "\n".join(lines)


def _element(dtype: type[DType]) -> str:
    """Half precision is passed as its bits."""
    if dtype.kind == "float":
        return {16: "uint16_t", 32: "float", 64: "double"}[dtype.bits]
    return "bool" if dtype.kind == "boolean" else f"{dtype.numpy_name}_t"


def _in_c(size: str) -> str:
    """C has no power, least or greatest, and no empty array, but it lets a prototype leave a size open."""
    return "*" if size == "0" or re.search(r"\*\*|\^|,", size) else size.replace("//", "/")

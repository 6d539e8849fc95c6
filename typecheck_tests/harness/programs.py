"""Reads the programs in `cases/`, and runs them one statement at a time.

A program is a function whose name starts with `case_`. Its arguments are made from their annotations, with
the sizes in `BINDINGS`. Each of these statements is one case:

    assert_type(x, T)                      mypy infers T, and the value that a run gives has that type
    ...  # error: [code] words             mypy reports this, and running the statement raises
    ...  # static error: [code] words      mypy reports this, though the statement runs
    ...  # raises                          mypy cannot decide, and the run raises

Any other statement must be accepted, and must run.
"""

import ast
import importlib
import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, get_args, get_origin, get_type_hints

import shaped as sh
from typecheck_tests.harness.conformance import conform, size_of, variadic_name

FOLDER = Path(__file__).parents[1] / "cases"
BINDINGS = {
    "B": 2,
    "T": 5,
    "D": 12,
    "H": 3,
    "K": 4,
    "N": 7,
    "M": 16,
    "Batch": (3, 2),
    "DT": sh.f64,
    "IT": sh.i16,
}
DYNAMIC_SIZE = 6

_MARK = re.compile(r"# (?:(?P<kind>(?:static )?error): \[(?P<code>[\w-]+)\] ?(?P<words>.*)|raises$)")


class Case(NamedTuple):
    file: str
    program: str
    first_line: int
    last_line: int
    kind: str
    code: str | None
    words: str | None

    def covers(self, message):
        return message.file == self.file and self.first_line <= message.line <= self.last_line


def files():
    return sorted(FOLDER.glob("[a-z]*.py"))


@cache
def _programs(file):
    tree = ast.parse((FOLDER / file).read_text())
    return {each.name: each for each in tree.body if getattr(each, "name", "").startswith("case_")}


def cases():
    for path in files():
        lines = path.read_text().splitlines()
        for name, program in _programs(path.name).items():
            for statement in program.body:
                span = (path.name, name, statement.lineno, statement.end_lineno)
                text = "\n".join(lines[statement.lineno - 1 : statement.end_lineno])
                if mark := _MARK.search(text):
                    yield Case(*span, mark["kind"] or "raises", mark["code"], mark["words"])
                elif "assert_type(" in text or isinstance(statement, ast.Return):
                    yield Case(*span, "accepted", None, None)


@cache
def run(file, name):
    """The exception, or None, that each statement of a program gave, by its first line."""
    module = importlib.import_module(f"typecheck_tests.cases.{file.removesuffix('.py')}")
    hints = get_type_hints(getattr(module, name))
    result = hints.pop("return")
    scope = {
        **vars(module),
        "assert_type": lambda value, annotation: conform(value, annotation, dict(BINDINGS)),
    }
    scope |= {parameter: _example(annotation) for parameter, annotation in hints.items()}
    outcomes = {}
    for statement in _programs(file)[name].body:
        try:
            if isinstance(statement, ast.Return):
                value = eval(compile(ast.Expression(statement.value), file, "eval"), scope)
                conform(value, result, dict(BINDINGS))
            else:
                exec(compile(ast.Module([statement], []), file, "exec"), scope)
            outcomes[statement.lineno] = None
        except Exception as error:
            outcomes[statement.lineno] = error
    return outcomes


def _example(annotation):
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is sh.Tensor:
        dtype, *dims = arguments
        dtype = BINDINGS[dtype.__name__] if isinstance(dtype, TypeVar) else sh.f32 if dtype is Any else dtype
        return sh.zeros(tuple(size for dim in dims for size in _sizes(dim)), dtype=dtype)
    if origin is list:
        return [_example(arguments[0])] * 3
    if origin is not None and type(None) in arguments:
        return _example(arguments[0])
    if origin is type:
        return BINDINGS[arguments[0].__name__]
    return {bool: True, float: 0.5}.get(annotation) or _sizes(annotation)[0]


def _sizes(dim):
    if (name := variadic_name(dim)) is not None:
        return BINDINGS[name] if name else (DYNAMIC_SIZE,) * 2
    size = size_of(dim, BINDINGS)
    return (DYNAMIC_SIZE if size is None else size,)

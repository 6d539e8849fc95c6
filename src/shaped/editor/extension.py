"""`%load_ext shaped`: checks each cell before it runs.

Earlier cells are not evaluated again. Their imports, functions, classes and type aliases are read from their
text, for as long as the names hold what those statements gave them, and every other variable from the kernel.
"""

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

from shaped.analysis.generic_syntax import parse
from shaped.analysis.steering import Steering
from shaped.analysis.values import Native
from shaped.editor.cells import Cell, Program, as_python
from shaped.editor.live import Reflector

_LIVE = "__live__"
_WORD = re.compile(r"[^\W\d]\w*")
_KNOWN_BY_NAME = sys.stdlib_module_names | {"shaped", "tqdm", "typing_extensions"}
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class _Definition(NamedTuple):
    cell: Cell
    value: object


class Extension:
    """`shell` is IPython's `InteractiveShell`, which this package does not import."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._definitions: dict[str, _Definition] = {}
        self._before: dict[str, int] = {}
        *earlier, loading = enumerate(shell.history_manager.input_hist_raw)
        for number, text in earlier:
            self._remember(_cell(number, text))
        # The cell that is running, and IPython's record of it, which is not known for the one that loads this.
        self._running: tuple[Cell, object] | None = _cell(*loading), None

    def before_cell(self, info: Any) -> None:
        # A magic such as %%capture runs its body as a cell within the cell.
        if self._running and self._running[1] is not None:
            return
        self.after_cell(None)
        self._before = {name: id(value) for name, value in self._shell.user_ns.items()}
        cell = _cell(len(self._shell.history_manager.input_hist_raw), info.raw_cell)
        self._running = cell, info
        if cell.code.strip():
            sys.stderr.writelines(f"{message}\n" for _, message in self._check(cell).messages(-1))
            sys.stderr.flush()

    def after_cell(self, result: Any) -> None:
        # IPython gives no result for a cell that was cancelled.
        if self._running and (result is None or self._running[1] in (None, result.info)):
            (cell, _), self._running = self._running, None
            self._remember(cell)

    def shapes(self, line: str, text: str) -> object:
        """Print a cell with the shape beside each tensor assignment, and run it."""
        shell = self._shell
        python = shell.transform_cell(text)
        name = shell.compile.cache(python, shell.execution_count, raw_code=text)
        statements = ast.parse(python, name).body
        print(self._check(Cell("%%shapes", as_python(text))).annotated(-1, text), flush=True)
        last = statements.pop() if statements and isinstance(statements[-1], ast.Expr) else None
        exec(shell.compile(ast.Module(statements, []), name, "exec"), shell.user_ns)
        if isinstance(last, ast.Expr):
            return eval(shell.compile(ast.Expression(last.value), name, "eval"), shell.user_ns)
        return None

    def _remember(self, cell: Cell) -> None:
        namespace, lines = self._shell.user_ns, cell.code.split("\n")
        for statement in parse(cell.code).body:
            first = min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))
            if not isinstance(statement, _DEFINITIONS):
                found = dict(_aliases(statement, namespace))
            # A definition makes a new object, so the old one shows that the cell raised before it.
            elif self._before.get(statement.name) != id(namespace.get(statement.name)):
                found = {statement.name: "\n".join(lines[first - 1 : statement.end_lineno])}
            else:
                continue
            for name, code in found.items():
                if name in namespace:
                    # One that is made again goes last, as it may use newer names. An import keeps its place.
                    if isinstance(statement, _DEFINITIONS):
                        self._definitions.pop(name, None)
                    self._definitions[name] = _Definition(Cell(cell.label, code, first), namespace[name])

    def _check(self, cell: Cell) -> Program:
        namespace = self._shell.user_ns
        self._definitions = {
            name: each for name, each in self._definitions.items() if namespace.get(name) is each.value
        }
        earlier = [each.cell for each in self._definitions.values()]
        words = {word for each in (*earlier, cell) for word in _WORD.findall(each.code)}
        live = sorted((words & namespace.keys()) - self._definitions.keys())
        # Definitions may use sizes, and objects need their classes.
        sizes = [name for name in live if type(namespace[name]) in (bool, int, float, str, tuple)]
        cells = [_reading(sizes), *earlier, _reading([name for name in live if name not in sizes])]
        start = sum(each.code.count("\n") + 1 for each in cells)
        steering = Steering(
            lambda function: function.node.lineno > start, {_LIVE: Native(Reflector(namespace))}
        )
        folders = [each for each in sys.path if each and not each.startswith((sys.prefix, sys.base_prefix))]
        return Program(Path("<notebook>"), [*cells, cell], folders, steering)


def _cell(number: int, text: str) -> Cell:
    """Empty for a syntax error, which IPython reports."""
    try:
        return Cell(f"In [{number}]", as_python(text))
    except SyntaxError:
        return Cell(f"In [{number}]", "")


def _reading(names: list[str]) -> Cell:
    """The import has the analysis look at a cell that names nothing of the library."""
    return Cell("kernel", "\n".join(["import shaped as _shaped", *(f"{n} = {_LIVE}({n!r})" for n in names)]))


def _aliases(statement: ast.stmt, namespace: dict[str, object]) -> Iterator[tuple[str, str]]:
    """Each name of which the statement tells more than the object does, and a statement that binds it alone."""
    match statement:
        case ast.ImportFrom(module=str(module)) if module.partition(".")[0] in _KNOWN_BY_NAME:
            members = getattr(sys.modules.get(module), "__dict__", {})
            pairs = [(each.name, each.asname or each.name) for each in statement.names]
            if pairs == [("*", "*")]:
                pairs = [(name, name) for name in members if not name.startswith("_")]
            for name, alias in pairs:
                if module != "__future__" and name in members and namespace.get(alias) is members[name]:
                    yield alias, f"from {module} import {name} as {alias}"
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            kind = type(namespace.get(name))
            is_lambda = kind is FunctionType and isinstance(statement.value, ast.Lambda)
            if is_lambda or kind.__module__ in ("typing", "typing_extensions"):
                yield name, ast.unparse(statement)


def load(shell: Any) -> None:
    extension = shell.meta["shaped"] = Extension(shell)
    shell.events.register("pre_run_cell", extension.before_cell)
    shell.events.register("post_run_cell", extension.after_cell)
    shell.register_magic_function(extension.shapes, "cell")


def unload(shell: Any) -> None:
    extension = shell.meta.pop("shaped")
    shell.events.unregister("pre_run_cell", extension.before_cell)
    shell.events.unregister("post_run_cell", extension.after_cell)
    del shell.magics_manager.magics["cell"]["shapes"]

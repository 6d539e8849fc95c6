"""Copies of the example models with one edit each, and what happens when they run."""

import ast
import contextlib
import hashlib
import io
import random
import re
import signal
import sys
import tempfile
import types
from collections.abc import Iterator
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import NamedTuple

import shaped as sh

EXAMPLES = Path(__file__).parents[1] / "examples"
OUTCOMES = Path.home() / ".cache" / "shaped-mutation"
CPU_SECONDS = 5

# Methods whose call is easily left out.
FORGETTABLE = {"flatten", "permute", "squeeze", "to_dtype", "transpose", "unsqueeze"}


class Model(NamedTuple):
    """An `annotated` model has shapes in its signatures. The others have none, and a config in its own file."""

    name: str
    annotated: bool
    source: str
    configs: dict[str, str]


class Mutant(NamedTuple):
    model: Model
    line: int
    change: str
    source: str

    def __str__(self) -> str:
        return f"{self.model.name}.py:{self.line}: {self.change}"


def models() -> dict[str, Model]:
    found = {}
    for path in sorted((EXAMPLES / "models").glob("*.py")):
        found[path.stem] = Model(path.stem, True, path.read_text(encoding="utf-8"), {})
    for config in sorted((EXAMPLES / "architectures").glob("*_config.py")):
        name = config.stem.removesuffix("_config")
        source = config.with_stem(name).read_text(encoding="utf-8")
        found[name] = Model(name, False, source, {config.stem: config.read_text(encoding="utf-8")})
    return found


def expressions(node: ast.AST) -> Iterator[ast.expr]:
    """Every expression that runs: annotations and the subscripts of base classes do not."""
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and field not in ("annotation", "returns", "bases"):
                if isinstance(child, ast.expr):
                    yield child
                yield from expressions(child)


def replacements(node: ast.expr) -> Iterator[list[tuple[ast.expr, str]]]:
    """The ways to change one expression, each as new text for some of its parts."""
    operands: list[ast.expr] = []
    sizes: list[ast.expr] = []
    match node:
        case ast.Constant(value=int() as number) if not isinstance(number, bool):
            yield from ([(node, str(other))] for other in (number + 1, number - 1) if other >= 0)
        case ast.Constant(value=str() as pattern) if "->" in pattern:
            for pair in re.finditer(
                r"(?=(\w+)( )(\w+))(?<!\w)" if " " in pattern else r"(?=(\w)()(\w))", pattern
            ):
                swapped = pattern[: pair.start(1)] + pair[3] + pair[2] + pair[1] + pattern[pair.end(3) :]
                yield [(node, repr(swapped))]
        case ast.BinOp(op=ast.MatMult() | ast.Sub() | ast.FloorDiv() | ast.Div()):
            operands = [node.left, node.right]
        case ast.Tuple() | ast.List():
            operands = node.elts
        case ast.Call(func=ast.Name(id="TypeVar" | "print")):
            pass
        case ast.Call(func=called):
            if (
                isinstance(called, ast.Attribute)
                and called.attr in FORGETTABLE
                and ast.unparse(called.value) != "sh"
            ):
                yield [(node, f"({ast.unparse(called.value)})")]
            yield from (
                [(each.value, "False")] for each in node.keywords if ast.unparse(each) == "keepdims=True"
            )
            operands = node.args
            if re.fullmatch(r"nn\.(?!Sequential|Residual|Parameter|Dropout)\w+", ast.unparse(node.func)):
                sizes = node.args
            sizes = [
                *sizes,
                *(item for each in node.args if isinstance(each, ast.Tuple) for item in each.elts),
            ]
    for size in sizes:
        if not isinstance(size, ast.Constant):
            yield [(size, f"{ast.unparse(size)} + 1")]
    for left, right in pairwise(operands):
        if ast.unparse(left) != ast.unparse(right):
            enclosed = "({})" if isinstance(node, ast.BinOp) else "{}"
            yield [(right, enclosed.format(ast.unparse(left))), (left, enclosed.format(ast.unparse(right)))]


def mutants(model: Model) -> Iterator[Mutant]:
    """Every line keeps its number, so that errors can be compared with those of the original."""
    source = model.source.encode()
    starts = list(accumulate(map(len, source.splitlines(keepends=True)), initial=0))
    for node in expressions(ast.parse(source)):
        for edits in replacements(node):
            mutated = source
            for part, text in edits:  # The later part comes first, so that offsets stay true.
                start, stop = (
                    starts[part.lineno - 1] + part.col_offset,
                    starts[part.end_lineno - 1] + part.end_col_offset,
                )
                padded = (
                    text + " \\\n" * (part.end_lineno - part.lineno) + " " * (part.end_lineno > part.lineno)
                )
                mutated = mutated[:start] + padded.encode() + mutated[stop:]
            change = ", ".join(f"{ast.unparse(part)} -> {text}" for part, text in reversed(edits))
            yield Mutant(model, node.lineno, change, mutated.decode())


def restore_module(name: str, module: types.ModuleType | None) -> None:
    del sys.modules[name]
    if module is not None:
        sys.modules[name] = module


def failure(source: str, configs: dict[str, str]) -> str:
    """The error that a program raises, as `Class: message`, or an empty string."""

    def give_up(*_: object) -> None:
        raise TimeoutError(f"still running after {CPU_SECONDS} s")

    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
    sh.seed(0)
    try:
        with contextlib.ExitStack() as stack:
            stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
            stack.enter_context(sh.no_compile())
            for name, text in {**configs, "__main__": source}.items():
                module = types.ModuleType(name)
                stack.callback(restore_module, name, sys.modules.get(name))
                sys.modules[name] = module
                exec(compile(text, name, "exec"), vars(module))
    except Exception as error:
        kind = sh.ShapeError if isinstance(error, sh.ShapeError) else type(error)
        return f"{kind.__name__}: {error}".splitlines()[0]
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return ""


def outcome(mutant: Mutant, fresh: bool = False) -> str:
    """The mutant's `failure`, which is kept on disk under a hash of its text."""
    configs = mutant.model.configs
    path = OUTCOMES / hashlib.sha256(repr((mutant.source, configs)).encode()).hexdigest()
    if fresh or not path.exists():
        OUTCOMES.mkdir(parents=True, exist_ok=True)
        error = failure(mutant.source, configs)
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=OUTCOMES, delete=False) as draft:
            draft.write(error)
        Path(draft.name).replace(path)
    return path.read_text(encoding="utf-8")


def sample(model: Model, count: int, seed: int, *, faulty: bool = True, fresh: bool = False) -> list[Mutant]:
    """`count` of the faulty mutants, or of those that run to their end.

    A port's mutant is faulty if it raises a shape or dtype error. An annotated model's is if it raises anything.
    """

    def wanted(mutant: Mutant) -> bool:
        error = outcome(mutant, fresh)
        if not faulty:
            return not error
        return bool(error) if model.annotated else error.startswith(("ShapeError:", "DTypeError:"))

    shuffled = list(mutants(model))
    random.Random(f"{seed} {model.name}").shuffle(shuffled)
    return sorted(islice(filter(wanted, shuffled), count), key=lambda mutant: mutant.line)

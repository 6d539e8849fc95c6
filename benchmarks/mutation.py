"""Changes one size, axis or operand order in each of `examples/models`, and counts what the checker catches.

    python benchmarks/mutation.py [MODEL ...]

Of the mutants that fail when they run, mypy must reject at least 95%. Each miss is listed with its cause.
"""

import ast
import contextlib
import io
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import shaped as sh

MODELS = Path(__file__).parents[1] / "examples" / "models"
TARGET = 0.95

# What each miss comes down to, found by reading it. A pattern matches the model's name and the run's error.
CAUSES = {
    r"(embedding|cross_entropy): index": "an index or label is out of range, and values are not in types",
    r"^vit .*values to unpack": "unbind cuts a symbolic axis, so the number of results is not known",
    r"^gpt2 cannot add": "the size is declared as plain int",
    r"^llama .*(\(3, 6, 7, 8\)|\(10, 6)": "an axis inside *Batch is cut or joined, which leaves its size unknown",
    r"^(gpt2 cannot reshape|llama cannot multiply|resnet cannot add)": "a symbolic division has a remainder",
    "": "not known: read it, and add it to CAUSES",
}


class Mutant(NamedTuple):
    model: str
    line: int
    change: str
    source: str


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
        case ast.Call():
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


def mutants(path: Path) -> Iterator[Mutant]:
    source = path.read_bytes()
    starts = list(accumulate(map(len, source.splitlines(keepends=True)), initial=0))
    for node in expressions(ast.parse(source)):
        for edits in replacements(node):
            mutated = source
            for part, text in edits:  # The later part comes first, so that offsets stay true.
                start, stop = (
                    starts[part.lineno - 1] + part.col_offset,
                    starts[part.end_lineno - 1] + part.end_col_offset,
                )
                mutated = mutated[:start] + text.encode() + mutated[stop:]
            change = ", ".join(f"{ast.unparse(part)} -> {text}" for part, text in reversed(edits))
            yield Mutant(path.stem, node.lineno, change, mutated.decode())


def failure(source: str) -> Exception | None:
    sh.seed(0)
    try:
        with contextlib.redirect_stdout(io.StringIO()), sh.no_compile():
            exec(compile(source, "mutant", "exec"), {"__name__": "__main__"})
    except Exception as error:
        return error
    return None


def rejected(sources: list[str]) -> set[int]:
    """The positions of the programs in which mypy finds an error."""
    with tempfile.TemporaryDirectory() as folder:
        for position, source in enumerate(sources):
            Path(folder, f"program_{position}.py").write_text(source, encoding="utf-8")
        command = [sys.executable, "-m", "shaped", "check", "--strict", "--soft-error-limit=-1", "."]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode > 1 or done.stderr:
        raise RuntimeError(f"mypy failed:\n{done.stdout[-2000:]}{done.stderr}")
    return {
        int(position) for position in re.findall(r"^program_(\d+)\.py:\d+: error", done.stdout, re.MULTILINE)
    }


def main() -> int:
    paths = [MODELS / f"{name}.py" for name in sys.argv[1:]] or sorted(MODELS.glob("*.py"))
    originals = [path.read_text(encoding="utf-8") for path in paths]
    made = [mutant for path in paths for mutant in mutants(path)]
    failing = [(mutant, error) for mutant in made if (error := failure(mutant.source))]
    caught = rejected([*(mutant.source for mutant, _ in failing), *originals])
    if any(map(failure, originals)) or max(caught, default=0) >= len(failing):
        raise RuntimeError("a model fails or is rejected as it stands")
    misses = [each for position, each in enumerate(failing) if position not in caught]
    causes: Counter[str] = Counter()
    for mutant, error in misses:
        cause = next(
            cause for pattern, cause in CAUSES.items() if re.search(pattern, f"{mutant.model} {error}")
        )
        causes[cause] += 1
        print(f"{mutant.model}.py:{mutant.line}: {mutant.change}\n    run:   {error}\n    cause: {cause}")
    print(f"\n{'model':10}{'mutants':>9}{'fail':>7}{'rejected':>10}")
    for path in paths:
        fails = sum(mutant.model == path.stem for mutant, _ in failing)
        missed = sum(mutant.model == path.stem for mutant, _ in misses)
        print(
            f"{path.stem:10}{sum(mutant.model == path.stem for mutant in made):9}{fails:7}{fails - missed:10}"
        )
    for cause, count in causes.most_common():
        print(f"{count:4} missed: {cause}")
    share = len(caught) / len(failing)
    print(f"rejected {len(caught)} of {len(failing)}: {share:.1%}; the target is {TARGET:.0%}")
    return int(share < TARGET)


if __name__ == "__main__":
    sys.exit(main())

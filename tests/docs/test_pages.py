"""Every Python block of the README and the manual runs and passes mypy. A page is one program.

A comment at the end of a line says that the line is wrong:

    # error: words      mypy rejects it, and its message has these words
    # raises Name       mypy accepts it, and running it raises that exception
"""

import ast
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from typecheck_tests.harness.checkers import Mypy

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^(?P<indent> *)```python\b.*\n(?P<code>(?:.*\n)*?)(?P=indent)```$", re.MULTILINE)
MARK = re.compile(r"\S.*  # (?:error: (?P<words>.*)|raises (?P<exception>\w+).*)$")

# A page that hangs ends with a traceback of each thread.
WATCHDOG = "import faulthandler; faulthandler.dump_traceback_later(120, exit=True)\n"

# Stands around a wrong statement. mypy alone catches some mistakes, so only a named exception must be raised.
GUARD = """
try:
    pass
except Exception as error:
    if not {expected!r} & {{kind.__name__ for kind in type(error).__mro__}}:
        raise
else:
    assert not {must_raise}, "line {line} raised nothing"
"""


def program(markdown):
    """The Python blocks of a page, with each line at the number that it has there."""
    lines = [""] * (markdown.count("\n") + 1)
    for block in BLOCK.finditer(markdown):
        first = markdown.count("\n", 0, block.start("code"))
        code = textwrap.dedent(block["code"]).splitlines()
        lines[first : first + len(code)] = code
    return "\n".join(lines)


def marks(source):
    return {number: mark for number, line in enumerate(source.splitlines(), 1) if (mark := MARK.search(line))}


def guarded(source):
    """`source`, made to go on after each statement that is marked as wrong."""
    marked = marks(source)

    class Guard(ast.NodeTransformer):
        def visit(self, node):
            if not isinstance(node, ast.Expr | ast.Assign | ast.AnnAssign | ast.AugAssign):
                return self.generic_visit(node)
            for line in marked.keys() & range(node.lineno, node.end_lineno + 1):
                name = marked[line]["exception"]
                expected = {name} if name else {"ValueError", "TypeError", "IndexError"}
                (guard,) = ast.parse(GUARD.format(expected=expected, must_raise=bool(name), line=line)).body
                guard.body = [node]
                return guard
            return node

    return ast.unparse(Guard().visit(ast.parse(source)))


def run(source, folder):
    (folder / "page.py").write_text(WATCHDOG + guarded(source), encoding="utf-8")
    return subprocess.run([sys.executable, "page.py"], cwd=folder, capture_output=True, text=True)


PAGES = {
    re.sub(r"\W", "_", str(path.relative_to(ROOT))): source
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    if (source := program(path.read_text(encoding="utf-8"))).strip()
}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    for name, source in PAGES.items():
        (folder / f"{name}.py").write_text(source, encoding="utf-8")
    return Mypy(folder).check("--disable-error-code=import-untyped", *folder.glob("*.py"))


@pytest.mark.parametrize("page", PAGES)
def test_a_page_runs(page, tmp_path):
    done = run(PAGES[page], tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES)
def test_mypy_rejects_just_the_marked_lines(page, report):
    messages = [message for message in report if message.file == f"{page}.py"]
    wrong = {line: mark["words"] for line, mark in marks(PAGES[page]).items() if mark["words"]}
    assert [message for message in messages if message.line not in wrong] == []
    for line, words in wrong.items():
        said = [f"{message.text}  [{message.code}]" for message in messages if message.line == line]
        assert any(words in each for each in said), f"line {line}: expected {words!r}, and mypy said {said}"


@pytest.mark.parametrize(
    ("code", "passes"),
    [
        ("int('x')  # raises ValueError", True),
        ("int('x')  # error: words", True),
        ("int('x')", False),
        ("int('1')  # raises ValueError", False),
        ("int('x')  # raises KeyError", False),
        ("undefined  # error: words", False),
    ],
)
def test_the_runner_notices_a_wrong_page(code, passes, tmp_path):
    page = f"Text\n\n```python\npass\n```\n\n- A list\n\n  ```python\n  {code}\n  ```\n"
    assert (run(program(page), tmp_path).returncode == 0) == passes

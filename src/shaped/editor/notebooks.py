"""`shaped check` and `shaped shapes` for `.ipynb` files."""

import json
from pathlib import Path
from typing import TextIO

from shaped.editor.cells import Cell, Program, as_python


class Notebook:
    """The code cells, taken to run from top to bottom. Cells count from 1, and text cells count too."""

    def __init__(self, path: Path) -> None:
        self._texts: dict[int, str] = {}
        self._unreadable: list[str] = []
        cells = []
        try:
            self._texts = _code_cells(json.loads(path.read_bytes()))
        except OSError as error:
            self._unreadable.append(f"{path}: error: cannot read it: {error.strerror}")
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            self._unreadable.append(f"{path}: error: cannot read it: it is not a notebook of format 4")
        for number, text in list(self._texts.items()):
            label = f"{path}:cell {number}"
            try:
                cells.append(Cell(label, as_python(text)))
            except SyntaxError as error:
                self._unreadable.append(f"{label}:{error.lineno or 1}: error: {error.msg}  [syntax]")
                del self._texts[number]
        self.program = Program(path, cells, [".", "src"])

    def check(self, out: TextIO) -> tuple[int, int]:
        """Print the errors. Returns the exit status, and their number."""
        messages = [(True, each) for each in self._unreadable]
        messages += (each for index in range(len(self._texts)) for each in self.program.messages(index))
        out.writelines(f"{text}\n" for _, text in messages)
        errors = sum(is_error for is_error, _ in messages)
        return 2 if self._unreadable else int(errors > 0), errors

    def listing(self) -> str:
        return "\n".join(
            f"# cell {number}\n{self.program.annotated(index, text)}\n"
            for index, (number, text) in enumerate(self._texts.items())
        )


def _code_cells(notebook: dict[str, object]) -> dict[int, str]:
    match notebook:
        case {"metadata": {"kernelspec": {"language": str(language)}}} if language.lower() != "python":
            return {}
        case {"cells": list(cells)}:
            numbered = enumerate(cells, start=1)
            return {
                number: "".join(cell["source"]) for number, cell in numbered if cell["cell_type"] == "code"
            }
    raise ValueError

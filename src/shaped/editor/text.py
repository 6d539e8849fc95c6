"""Lines of source, and where they go in an edit. As in a `Site`, lines count from 1 and columns are UTF-8."""

import re
from difflib import SequenceMatcher

from shaped.analysis import Site

_BREAK = re.compile(r"\r\n|\r|\n")


def lines_of(text: str) -> list[str]:
    """Lines as Python and editors count them. `str.splitlines` also breaks at form feeds and the like."""
    return _BREAK.split(text)


def encoded(line: str) -> bytes:
    return line.encode(errors="surrogatepass")


def before(line: str, column: int) -> str:
    return encoded(line)[:column].decode(errors="replace")


def contains(site: Site, line: int, column: int) -> bool:
    return (site.line, site.column) <= (line, column) < (site.end_line, site.end_column)


class Difference:
    """`kept` maps each line that an edit left alone to its new number, and `rewritten` each that it changed.

    `touched` holds the new lines that differ, and those beside a deletion.

    >>> edit = Difference("a\\nb\\nc", "new\\na\\nb +\\nc")
    >>> edit.kept, edit.rewritten, sorted(edit.touched)
    ({3: 4, 1: 2}, {2: 3}, [1, 3])
    """

    def __init__(self, old_text: str, new_text: str) -> None:
        old, new = lines_of(old_text), lines_of(new_text)
        self.lines = new
        # The matcher is quadratic, so it gets only what lies between the common start and the common end.
        start = _common(old, new)
        end = _common(old[start:][::-1], new[start:][::-1])
        self.kept = {line: line for line in range(1, start + 1)}
        self.kept.update({len(old) - back: len(new) - back for back in range(end)})
        self.rewritten: dict[int, int] = {}
        self.touched: set[int] = set()
        matcher = SequenceMatcher(None, old[start : len(old) - end], new[start : len(new) - end])
        for kind, *bounds in matcher.get_opcodes():
            first, last, new_first, new_last = (start + 1 + each for each in bounds)
            pairs = zip(range(first, last), range(new_first, new_last), strict=False)
            if kind == "equal":
                self.kept.update(pairs)
                continue
            if last - first == new_last - new_first:
                self.rewritten.update(pairs)
            self.touched.update(range(new_first, new_last) or (new_first - 1, new_first))

    def moved(self, site: Site) -> Site | None:
        if site.line not in self.kept or site.end_line not in self.kept:
            return None
        return site._replace(line=self.kept[site.line], end_line=self.kept[site.end_line])


def _common(old: list[str], new: list[str]) -> int:
    differing = (at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))

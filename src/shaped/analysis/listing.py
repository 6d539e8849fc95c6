"""Writes the inferred shapes beside a file's statements, and counts the operations that were proved."""

import ast
from collections.abc import Iterator, Sequence

from shaped.analysis import display
from shaped.analysis.reports import Report, Site
from shaped.analysis.sources import Source, statements_in

LOST = "<- shape lost"


def annotate(source: Source, report: Report) -> str:
    lines = source.text.removesuffix("\n").split("\n")
    for statement in statements_in(source.tree):
        sites = [Site.of(source.path, each) for each in values_of(statement)]
        if found := [display.summarise(report.shapes[each]) for each in sites if each in report.shapes]:
            mark = f"  {LOST}" if any(lost for _, lost in found) else ""
            lines[sites[-1].end_line - 1] += f"  # {', '.join(shown for shown, _ in found)}{mark}"
    return "".join(f"{line}\n" for line in lines)


def values_of(statement: ast.AST) -> Iterator[ast.expr | ast.stmt]:
    """What a statement assigns or returns."""
    if isinstance(statement, ast.Assign | ast.AnnAssign | ast.Return) and statement.value:
        yield statement.value
    elif isinstance(statement, ast.AugAssign):
        yield statement


def coverage(paths: Sequence[str], reports: Sequence[Report]) -> str:
    """An operation is proved if one check of it, for any caller, knew every size and assumed nothing.

    An annotation that a lost shape takes counts as one that is not.
    """
    proved: dict[Site, bool] = {}
    for report in reports:
        for site, holds in report.proved.items():
            if site.path in paths:
                proved[site] = holds or proved.get(site, False)
    proved |= {site: False for report in reports for site in report.unproved}
    rest = sorted({site[:2] for site, holds in proved.items() if not holds})
    count, total = sum(proved.values()), len(proved)
    lines = [f"{path}:{line}: note: left to be checked at run time" for path, line in rest]
    share = f" ({100 * count // total}%)" if total else ""
    return "".join(f"{line}\n" for line in [*lines, f"Proved {count} of {total} tensor operations{share}"])

"""What the analysis of a file gives."""

import ast
from dataclasses import dataclass, field
from typing import NamedTuple

from shaped.analysis.values import Value


class Site(NamedTuple):
    """A range of source. As in `ast`, lines count from 1 and columns are offsets in UTF-8."""

    path: str
    line: int
    column: int
    end_line: int
    end_column: int

    @classmethod
    def of(cls, path: str, node: ast.expr | ast.stmt) -> "Site":
        end = node.end_lineno or node.lineno, node.end_col_offset or 0
        return cls(path, node.lineno, node.col_offset, *end)


@dataclass(frozen=True)
class Finding:
    """An error, or with no `code` a note. `chain` leads from the checked code through calls to the fault,
    and `functions` holds the definition that each of its sites is in.
    """

    chain: tuple[Site, ...]
    message: str
    code: str | None
    functions: tuple[ast.AST | None, ...] = field(default=(), compare=False, repr=False)

    @property
    def site(self) -> Site:
        return self.chain[0]

    @property
    def related(self) -> Site | None:
        """Where the fault arises, if that is inside a function which `site` calls."""
        origin = self.chain[-1]
        return None if origin[:2] == self.site[:2] else origin


@dataclass
class Report:
    """`shapes` and `proved` also cover the other files that this one calls into.

    `shapes` holds the tensors that each expression gave, each with whether that was when its own function
    was checked and not for a caller, and `proved` whether each tensor operation was
    checked in full on some path. `overruled` holds the lines and mypy's error codes on which the analysis
    knows better. `unproved` has an error, which is off by default, wherever a lost shape takes an
    annotation. `faults` are the analysis's own failures, after which it left a statement unchecked.
    """

    findings: list[Finding] = field(default_factory=list)
    shapes: dict[Site, list[tuple[bool, Value]]] = field(default_factory=dict)
    proved: dict[Site, bool] = field(default_factory=dict)
    unproved: dict[Site, Finding] = field(default_factory=dict)
    overruled: set[tuple[int, str]] = field(default_factory=set)
    modules: set[str] = field(default_factory=set)
    faults: list[str] = field(default_factory=list)

    @property
    def messages(self) -> list[Finding]:
        """All that may be shown, for a front that knows which codes are on."""
        return sorted([*self.findings, *self.unproved.values()], key=lambda each: each.site)

"""How an editor or a notebook takes part in a check."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from shaped.analysis.values import Function, Value

if TYPE_CHECKING:
    from shaped.analysis.machine import Machine


@dataclass(frozen=True)
class Steering:
    """`wanted` picks the functions to check for the most general arguments. The rest still run when called.

    `names` are bound before the checked file's first statement. If shapes are recorded, `observe` sees the
    value of each expression, and may end the check by raising a `BaseException` that is no `Exception`.
    """

    wanted: Callable[[Function], bool] = lambda function: True
    names: Mapping[str, Value] = field(default_factory=dict)
    observe: Callable[[Machine, ast.expr | ast.stmt, Value], None] | None = None

"""Solves the dtype variables of a signature against the dtypes of one call."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Final, NamedTuple, TypeAlias

from shaped import dtypes
from shaped.dtypes import DType
from shaped.errors import DTypeError


@dataclass(frozen=True)
class DTypeVariable:
    """One of several dtypes. With no name it is gradual, and agrees with every other."""

    name: str
    scope: str
    choices: tuple[type[DType], ...]

    def __repr__(self) -> str:
        return self.name or "?"


ANY_DTYPE: Final = DTypeVariable("", "", dtypes.ALL)

StaticDType: TypeAlias = type[DType] | DTypeVariable


class DTypeExpectation(NamedTuple):
    """The dtype that an annotation asks of one value, which `subject` names in errors."""

    subject: str
    expected: StaticDType
    actual: StaticDType


def solve_dtypes(
    expectations: Iterable[DTypeExpectation], is_unknown: Callable[[DTypeVariable], bool] = lambda _: True
) -> dict[DTypeVariable, StaticDType]:
    """The value of each unknown. Raises `DTypeError` at the first expectation that cannot hold."""
    solved: dict[DTypeVariable, StaticDType] = {}
    for subject, wanted, given in expectations:
        if isinstance(given, DTypeVariable) and not given.name:
            continue
        if (
            isinstance(wanted, DTypeVariable)
            and wanted not in solved
            and (not wanted.name or is_unknown(wanted))
        ):
            if not set(given.choices if isinstance(given, DTypeVariable) else [given]) <= set(wanted.choices):
                raise DTypeError(
                    f"{subject} must be one of {', '.join(map(repr, wanted.choices))}, not {given!r}"
                )
            if wanted.name:
                solved[wanted] = given
            continue
        required = solved.get(wanted, wanted) if isinstance(wanted, DTypeVariable) else wanted
        if required != given:
            raise DTypeError(f"{subject} must be {required!r}, not {given!r}")
    return solved

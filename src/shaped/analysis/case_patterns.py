"""The patterns of a `match` statement."""

import ast
from functools import reduce

from shaped.analysis import assignment, conditions, expressions, kinds
from shaped.analysis.machine import Machine
from shaped.analysis.values import (
    UNKNOWN,
    Value,
    is_several,
    undecided,
)


def fits(m: Machine, pattern: ast.pattern, subject: Value) -> Value:
    """Whether a `case` matches. Its names are bound either way."""
    match pattern:
        case ast.MatchValue():
            return conditions.equal(m, subject, expressions.evaluate(m, pattern.value))
        case ast.MatchSingleton():
            return conditions.compare(m, ast.Is(), subject, pattern.value)
        case ast.MatchOr():
            return conditions.negate(
                reduce(
                    conditions.both, (conditions.negate(fits(m, each, subject)) for each in pattern.patterns)
                )
            )
        case ast.MatchAs():
            if pattern.name:
                assignment.assign(m, ast.Name(pattern.name), subject)
            return fits(m, pattern.pattern, subject) if pattern.pattern else True
        case ast.MatchClass(patterns=[], kwd_patterns=[]):
            return kinds.is_instance(m, subject, expressions.evaluate(m, pattern.cls))
        case ast.MatchSequence() if not any(isinstance(each, ast.MatchStar) for each in pattern.patterns):
            items = m.resolve(subject)
            if isinstance(items, tuple) and not any(map(is_several, items)):
                pairs = zip(pattern.patterns, items, strict=False)
                return len(items) == len(pattern.patterns) and reduce(
                    conditions.both, (fits(m, *each) for each in pairs), True
                )
    for inner in ast.walk(pattern):
        if name := getattr(inner, "name", None) or getattr(inner, "rest", None):
            assignment.assign(m, ast.Name(name), UNKNOWN)
    return undecided()

"""Runs statements. Each gives a `Jump`, a `Returned`, or a choice among them."""

import ast
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from shaped.analysis import (
    assignment,
    calls,
    case_patterns,
    classes,
    conditions,
    expressions,
    loops,
    matching,
    modules,
    specs,
)
from shaped.analysis.machine import Dead, Machine
from shaped.analysis.paths import Jump, Returned, branch, fork, spelled_out
from shaped.analysis.values import (
    UNKNOWN,
    Choice,
    Condition,
    Doubt,
    Function,
    Instance,
    Real,
    Scope,
    Value,
    leaves,
    undecided,
)
from shaped.shapes.dims import Symbolic


def run(m: Machine, body: Sequence[ast.stmt], start: int = 0) -> Value:
    for position in range(start, len(body)):
        ended = _guarded(m, body[position]) if len(m.frames) == 1 else _step(m, body[position])
        if ended is not Jump.NEXT:
            return go_on(m, ended, partial(run, m, body, position + 1))
    return Jump.NEXT


def go_on(m: Machine, ended: Value, rest: Callable[[], Value]) -> Value:
    """Run `rest` on the paths that have not left. It runs once, however many they are."""
    if sum(each is Jump.NEXT for each in leaves(ended)) > 1:
        goes = conditions.select(ended, lambda each: each is Jump.NEXT)
        return conditions.decide(m, goes, rest, lambda: _without_next(ended))
    return branch(m, ended, lambda each: rest() if each is Jump.NEXT else each)


def _without_next(ended: Value) -> Value:
    if type(ended) is not Choice:
        return ended
    yes, no = _without_next(ended.yes), _without_next(ended.no)
    return no if yes is Jump.NEXT else yes if no is Jump.NEXT else Choice(ended.condition, yes, no)


def _step(m: Machine, node: ast.stmt) -> Value:
    m.frame.node = node
    handler = _HANDLERS.get(type(node).__name__)
    return (handler(m, node) if handler else None) or Jump.NEXT


def _guarded(m: Machine, node: ast.stmt) -> Value:
    """A statement of the checked code has a budget of its own, and a failure to analyse it ends there."""
    if not m.looping:
        m.steps = m.last_operation = 0
    try:
        return _step(m, node)
    except Dead:
        raise
    except Exception as error:
        if not isinstance(error, RecursionError | expressions.OverBudget):
            m.report.faults.append(f"{m.frame.scope.source.path}:{node.lineno}\n{traceback.format_exc(-4)}")
        assignment.forget_targets(m, node)
        return Jump.NEXT


def function_of(m: Machine, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> Function:
    arguments, scope = node.args, m.frame.scope
    positional = [*arguments.posonlyargs, *arguments.args]
    given = [
        *zip(positional[len(positional) - len(arguments.defaults) :], arguments.defaults, strict=True),
        *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
    ]
    defaults = {each.arg: expressions.evaluate(m, default) for each, default in given if default}
    outer = scope.parent if scope.is_class and scope.parent else scope
    return Function(node, specs.generic_scope(node, outer, m), defaults)


def _define(m: Machine, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> None:
    decorators = [expressions.evaluate(m, each) for each in node.decorator_list]
    made: Value = classes.define(m, node) if isinstance(node, ast.ClassDef) else function_of(m, node)
    if isinstance(made, Function):
        if m.frame.scope.is_class:
            m.remembered(("methods", m.frame.scope), list).append(made)
        if m.at_root:
            m.defined.append(made)
            if any(getattr(each, "path", "") == "typing.overload" for each in decorators):
                m.overrule(node, "overload-cannot-match", "overload-overlap")
    elif m.at_root and made.derives("Module") and isinstance(call := made.fields.get("__call__"), Function):
        # A layer's subclass is free to take other arguments.
        for part in call.node.args.args:
            m.overrule(part, "override")
        m.report.overruled.add((call.node.lineno, "override"))
    for decorator in decorators[::-1]:
        made = calls.call(m, decorator, [made])
    m.store(m.frame.scope, node.name, made)


def _return(m: Machine, node: ast.Return) -> Returned:
    value = expressions.evaluate(m, node.value) if node.value else None
    frame = m.frame
    if frame.function and not frame.yielded and (spec := calls.result_spec(m, frame.function)).kind != "any":
        frame.node, bindings = node.value or node, dict(frame.bindings)
        fits = matching.conform(m, [matching.Claim("the result", spec, value)], bindings)
        value = matching.refine(m, value, spec, bindings, "result") if fits else UNKNOWN
        numeric = all(isinstance(each, int | float | Symbolic | Real) for each in leaves(value))
        if m.at_root and (spec.mentions_tensors or (numeric and spec.kind in ("size", "float", "bool"))):
            m.overrule(node, "no-any-return")
    return Returned(value)


def _if(m: Machine, node: ast.If) -> Value:
    m.compared = ()
    test = expressions.test(m, node.test)
    if test and type(test) in (bool, int) and isinstance(node.body[-1], ast.Raise) and len(m.frames) > 1:
        _report_failure(m, node, f"this raises, because {ast.unparse(node.test)}")
    yes, no = partial(run, m, node.body), partial(run, m, node.orelse)
    has_else = node.orelse and not isinstance(node.orelse[0], ast.If)
    return conditions.decide(m, test, spelled_out(m, yes), spelled_out(m, no) if has_else else no)


def _assert(m: Machine, node: ast.Assert) -> None:
    m.compared = ()
    test = expressions.test(m, node.test)
    if (
        test is False
        and _report_failure(m, node, f"the assertion {ast.unparse(node.test)} fails")
        and m.at_root
    ):
        return
    conditions.decide(m, test, lambda: None, lambda: _raise(m, node))


def _report_failure(m: Machine, node: ast.If | ast.Assert, message: str) -> bool:
    """A test of constant sizes that is sure to raise."""
    if not m.compared or m.forks or m.guarded or m.frame.scope.source.is_library:
        return False
    m.frame.node = node.test
    simple = [each for each in ast.walk(node.test) if isinstance(each, ast.Name | ast.Attribute)]
    sizes = {ast.unparse(each): expressions.peek(m, each) for each in simple}
    known = [f"{name} = {size}" for name, size in sizes.items() if conditions.is_sizes(size)]
    m.fail(message + (f" with {', '.join(known)}" if known else ""))
    return True


def _raise(m: Machine, node: ast.stmt) -> None:
    raise Dead


def _try(m: Machine, node: ast.Try) -> Value:
    def attempt() -> Value:
        m.guarded += 1
        try:
            ended = run(m, node.body)
        finally:
            m.guarded -= 1
        return go_on(m, ended, lambda: run(m, node.orelse))

    def recover(position: int) -> Value:
        handler = node.handlers[position]
        if handler.name:
            modules.assign(m, handler.name, UNKNOWN)
        if position == len(node.handlers) - 1:
            return run(m, handler.body)
        return conditions.decide(m, undecided(), lambda: run(m, handler.body), lambda: recover(position + 1))

    def fail() -> Value:
        with m.within(Doubt.GUESS):
            for statement in node.body:
                assignment.forget_targets(m, statement)
            return recover(0)

    imports = all(isinstance(each, ast.Import | ast.ImportFrom) for each in node.body)
    ended = fork(m, Condition(Doubt.DATA), attempt, fail) if node.handlers and not imports else attempt()
    return go_on(m, run(m, node.finalbody), lambda: ended)


def _with(m: Machine, node: ast.With) -> Value:
    catches = False
    for item in node.items:
        manager = expressions.evaluate(m, item.context_expr)
        catches |= any(word in ast.unparse(item.context_expr).lower() for word in ("raises", "suppress"))
        entered = UNKNOWN
        if isinstance(manager, Instance) and isinstance(enter := manager.cls.find("__enter__"), Function):
            entered = calls.call(m, enter, [manager])
        if item.optional_vars:
            assignment.assign(m, item.optional_vars, entered)
    if not catches:
        return run(m, node.body)
    m.guarded += 1
    try:
        with suppress(Dead):
            return run(m, node.body)
    finally:
        m.guarded -= 1
        for statement in node.body:
            assignment.forget_targets(m, statement)


def _match(m: Machine, node: ast.Match) -> Value:
    subject = expressions.evaluate(m, node.subject)

    def attempt(position: int) -> Value:
        if position == len(node.cases):
            return Jump.NEXT
        case = node.cases[position]
        fits = case_patterns.fits(m, case.pattern, subject)
        if guard := case.guard:
            fits = conditions.decide(m, fits, lambda: expressions.evaluate(m, guard), lambda: False)
        return conditions.decide(m, fits, lambda: run(m, case.body), lambda: attempt(position + 1))

    return attempt(0)


def _declare(m: Machine, node: ast.Global | ast.Nonlocal) -> None:
    scope = m.frame.scope
    for name in node.names:
        outer: Scope | None = scope.parent if isinstance(node, ast.Nonlocal) else None
        while outer and name not in outer.fields:
            outer = outer.parent
        scope.outer[name] = outer or scope.module


def _expression(m: Machine, node: ast.Expr) -> None:
    expressions.evaluate(m, node.value)


_HANDLERS: dict[str, Callable[[Machine, Any], Value]] = {
    "Assign": lambda m, node: assignment.run_plain(m, node),
    "AnnAssign": lambda m, node: assignment.run_annotated(m, node),
    "AugAssign": lambda m, node: assignment.run_augmented(m, node),
    "TypeAlias": lambda m, node: assignment.run_alias(m, node.name, node),
    "Delete": lambda m, node: assignment.run_delete(m, node),
    "For": lambda m, node: loops.run_for(m, node),
    "AsyncFor": lambda m, node: loops.run_for(m, node),
    "While": lambda m, node: loops.run_while(m, node),
    "Import": lambda m, node: modules.run_import(m, node),
    "ImportFrom": lambda m, node: modules.run_import_from(m, node),
    "Break": lambda m, node: Jump.BREAK,
    "Continue": lambda m, node: Jump.CONTINUE,
    "Expr": _expression,
    "FunctionDef": _define,
    "AsyncFunctionDef": _define,
    "ClassDef": _define,
    "Return": _return,
    "If": _if,
    "Assert": _assert,
    "Raise": _raise,
    "Try": _try,
    "TryStar": _try,
    "With": _with,
    "AsyncWith": _with,
    "Match": _match,
    "Global": _declare,
    "Nonlocal": _declare,
}

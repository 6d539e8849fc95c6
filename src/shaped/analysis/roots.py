"""Checks a module: its top level, and then each function for the most general arguments."""

import ast
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import groupby

from shaped.analysis import assuming, calls, expressions, modules, statements
from shaped.analysis.machine import Dead, Frame, Machine
from shaped.analysis.values import MISSING, Function, Instance, Scope, Value, serial


def check_module(m: Machine) -> None:
    scope = modules.new_scope(m, m.source, "__main__")
    scope.fields.update(m.steering.names)
    with m.entered(Frame(scope, m.source.tree)):
        # Whatever ends the top level early, the definitions after it are still checked.
        for statement in m.source.tree.body:
            with suppress(Dead):
                statements.run(m, [statement])
    _try_out(m, scope)
    _check_defined(m)


@contextmanager
def _apart(m: Machine) -> Iterator[None]:
    """What happens inside is undone, and nothing older is trusted to have kept its state."""
    mark, epoch = len(m.trail), m.epoch
    m.epoch, m.steps, m.last_operation = serial(), 0, 0
    for fact in [each for each in m.facts.fields if isinstance(each, tuple)]:
        m.store(m.facts, fact, MISSING)
    try:
        yield
    except (Dead, RecursionError, expressions.OverBudget):
        pass
    except Exception:
        m.report.faults.append(f"{m.source.path}\n{traceback.format_exc(-4)}")
    finally:
        m.undo(mark)
        m.epoch = epoch


def _check_defined(m: Machine) -> None:
    functions = list({each.node: each for each in m.defined if not calls.is_stub(each)}.values())
    functions, m.defined = list(filter(m.steering.wanted, functions)), []
    for owner, methods in groupby(functions, lambda each: each.owner):
        with _apart(m):
            receiver = assuming.Assumer(m, {}, rigid=True).instance(owner, (), "self") if owner else None
            for function in methods:
                with _apart(m):
                    _check_function(m, function, receiver)


def _check_function(m: Machine, function: Function, receiver: Value) -> None:
    name, owner = getattr(function.node, "name", ""), function.owner
    if owner and name == "__init__":
        receiver = Instance(owner)
    elif any(ast.unparse(each) == "classmethod" for each in getattr(function.node, "decorator_list", ())):
        receiver = owner
    bindings = calls.bindings_of(m, function, receiver)
    values = assuming.Assumer(m, bindings, rigid=True).arguments(function)
    if name != "__init__":
        m.epoch = serial()
    m.uncalled = {}
    calls.run_with(m, function, receiver, values, bindings)
    if name != "__init__":
        _try_out(m, function.scope)
    _check_defined(m)


def _try_out(m: Machine, scope: Scope) -> None:
    """Call each module that was built and never called, in case no argument at all would fit it."""
    built = {node: instance for instance, node in m.uncalled.items()}
    m.uncalled = {}
    for node, instance in built.items():
        function = instance.cls.find("__call__")
        if not isinstance(function, Function) or function.owner is None or calls.is_stub(function):
            continue
        # A `Sequential` that is filled from a list may be meant as no more than a list.
        listed = any(isinstance(each, ast.Starred) for each in getattr(node, "args", ()))
        if function.scope.source.is_library and (listed or not instance.cls.derives("Sequential")):
            continue
        with _apart(m), m.entered(Frame(scope, node)):
            bindings = calls.bindings_of(m, function, instance)
            values = assuming.Assumer(m, bindings).arguments(function)
            record, m.record, m.cautious = m.record, False, True
            try:
                calls.run_with(m, function, instance, values, bindings)
            finally:
                m.record, m.cautious = record, False

"""Evaluates argument expressions.

mypy types `h * k` as `int` and calls no hook for it, so sizes are computed here, where they are used,
following names and attributes that are assigned once.
"""

import operator
from collections.abc import Callable
from typing import Any

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.maptype import map_instance_to_supertype
from mypy.nodes import Expression, MemberExpr, RefExpr, Var
from mypy.types import CallableType, Instance, Type, TypeVarLikeType, TypeVarType, get_proper_type

from shaped.mypy.assignments import Source, assignments_in
from shaped.mypy.lengths import filled_from, sole_iterable
from shaped.mypy.queries import is_tensor
from shaped.mypy.translation import Translator, identity
from shaped.mypy.values import Either, Opaque, Repeated, StaticTensor, UnknownFloat, is_dim, parts
from shaped.shapes.dims import DYNAMIC, Dim, Undecided, product, substitute
from shaped.shapes.solving import UNKNOWN_RANK, Variadic

_OPERATORS: dict[str, Callable[[Any, Any], object]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
}
_DEEPEST = 100
_HIGHEST_POWER = 64
_LONGEST_REPETITION = 64


class Evaluator:
    def __init__(self, checker: TypeChecker, translator: Translator) -> None:
        self._checker = checker
        self._translator = translator
        self._followed: dict[Expression, object] = {}
        self._depth = 0
        # mypy caches an expression's type by its context. Once an argument has been inferred in this one,
        # which says nothing, a parameter of this type costs no second visit.
        self.context = translator.instance("builtins.object")

    def infer(self, expression: Expression) -> Type:
        """The type of an argument. Its errors are left for mypy's own visit, which knows the context."""
        # Asked for an `object`, mypy would widen `min(a, b)` to the bound of its type variable.
        callee = expression.callee if isinstance(expression, nodes.CallExpr) else None
        builtin = isinstance(callee, RefExpr) and callee.fullname.startswith("builtins.")
        with self._checker.msg.filter_errors(filter_deprecated=True, filter_revealed_type=True):
            return self._checker.expr_checker.accept(expression, None if builtin else self.context)

    def argument(self, expression: Expression) -> object:
        if not isinstance(expression, nodes.IntExpr | nodes.StrExpr | nodes.FloatExpr):
            self.infer(expression)
        return self.value(expression)

    def type_of(self, expression: Expression) -> Type:
        """The type of part of an argument that has been inferred."""
        return self._checker.lookup_type_or_none(expression) or self.infer(expression)

    def value(self, expression: Expression) -> object:
        match expression:
            case nodes.IntExpr() | nodes.FloatExpr() | nodes.StrExpr():
                return expression.value
            case nodes.EllipsisExpr():
                return Ellipsis
            case nodes.TupleExpr():
                return self._items(expression.items)
            case nodes.ListExpr():
                items = self._items(expression.items)
                return list(items) if isinstance(items, tuple) else items
            case nodes.ListComprehension(generator=generator) if iterable := sole_iterable(generator):
                item = self._translator.read(self.type_of(generator.left_expr))
                return self._one_for_each(item, iterable)
            case nodes.SliceExpr():
                bounds = (expression.begin_index, expression.end_index, expression.stride)
                return slice(*(bound and self.value(bound) for bound in bounds))
        declared = self._translator.read(self.type_of(expression))
        if isinstance(declared, Repeated) and isinstance(expression, nodes.NameExpr):
            function = self._checker.scope.current_function()
            if isinstance(function, nodes.FuncDef) and (filling := filled_from(expression, function)):
                return self._one_for_each(declared.item, *filling)
        if isinstance(declared, StaticTensor) or _is_exact(declared) or self._depth > _DEEPEST:
            return declared
        self._depth += 1
        try:
            computed = self._compute(expression)
        except (Undecided, ArithmeticError, LookupError):
            return declared
        finally:
            self._depth -= 1
        # A narrowed name, say an `int | None` that is an int here, knows more than its assignment.
        return declared if is_dim(declared) and not is_dim(computed) else computed

    def _one_for_each(self, item: object, iterable: Expression, more: int = 0) -> list[object] | Repeated:
        match iterable:
            case nodes.CallExpr(callee=RefExpr(fullname="builtins.range"), args=[stop]):
                count = self.value(stop)
            case nodes.CallExpr(callee=RefExpr(fullname="builtins.range"), args=[start, stop]):
                first, last = self.value(start), self.value(stop)
                count = last - first if is_dim(first) and is_dim(last) else None
            case nodes.CallExpr(
                callee=RefExpr(fullname="builtins.enumerate" | "builtins.reversed"), args=[inner]
            ):
                return self._one_for_each(item, inner, more)
            case _:
                try:
                    count = _length(self._translator.read(self.type_of(iterable)))
                except (Undecided, LookupError):
                    count = None
        if not is_dim(count) or (isinstance(count, int) and count <= 0):
            return Repeated(item)
        total = count + more
        return (
            [item] * total
            if isinstance(total, int) and total <= _LONGEST_REPETITION
            else Repeated(item, total)
        )

    def _items(self, expressions: list[Expression]) -> tuple[object, ...] | Opaque:
        items: list[object] = []
        for expression in expressions:
            if not isinstance(expression, nodes.StarExpr):
                value = self.value(expression)
                items.append(DYNAMIC if isinstance(value, Opaque) and self._translator.gradual else value)
            elif isinstance(spliced := self.value(expression.expr), tuple | list):
                items += spliced
            else:
                return Opaque()
        return tuple(items)

    def _compute(self, expression: Expression) -> object:
        match expression:
            case nodes.UnaryExpr(op="-" | "+"):
                return _apply(expression.op, 0, self.value(expression.expr))
            case nodes.OpExpr():
                return _apply(expression.op, self.value(expression.left), self.value(expression.right))
            case nodes.IndexExpr():
                return _select(self.value(expression.base), self.value(expression.index))
            case nodes.AssignmentExpr():
                return self.value(expression.value)
            case nodes.CallExpr(callee=RefExpr() as callee) if set(expression.arg_kinds) == {nodes.ARG_POS}:
                if callee.fullname in _FUNCTIONS:
                    return _FUNCTIONS[callee.fullname](*map(self.value, expression.args))
            case RefExpr(node=Var() as name):
                if name.final_value is not None:
                    return name.final_value
                if not isinstance(expression, MemberExpr):
                    self._translator.gradual |= _is_copied(self._checker)
                    return self._follow(assignments_in(self._checker.tree).of_name(name))
        if isinstance(expression, MemberExpr):
            return self._attribute(expression)
        raise Undecided

    def _follow(self, source: Source | None) -> object:
        if source is None:
            raise Undecided
        if source.expression not in self._followed:
            self._followed[source.expression] = Opaque()  # What a definition that refers to itself finds.
            self._followed[source.expression] = self.value(source.expression)
        value = self._followed[source.expression]
        if source.part is not None:
            value = _select(value, source.part)
        # A list may have changed since it was assigned.
        if any(isinstance(part, Opaque | list | Repeated) for part in parts(value)):
            raise Undecided
        return value

    def _attribute(self, expression: MemberExpr) -> object:
        owner = get_proper_type(self.type_of(expression.expr))
        if isinstance(owner, TypeVarType):
            owner = get_proper_type(owner.upper_bound)
        if not isinstance(owner, Instance):
            raise Undecided
        if is_tensor(owner):
            return self._measure(self._translator.read_tensor(owner), expression.name)
        symbol = owner.type.get(expression.name)
        member = symbol and symbol.node
        if isinstance(member, Var) and member.final_value is not None:
            return member.final_value
        # Another module's statements are not in mypy's cache, so a warm run could not follow them.
        if (
            not isinstance(member, Var | nodes.Decorator)
            or member.info.module_name != self._checker.tree.fullname
        ):
            raise Undecided
        if isinstance(member, Var):
            value = self._follow(assignments_in(self._checker.tree).of_attribute(member))
        else:
            value = self._follow(_property_value(member))
        arguments = map_instance_to_supertype(owner, member.info).args
        parameters = map(identity, member.info.defn.type_vars)
        if member.info.has_type_var_tuple_type:
            raise Undecided
        return self._specialize(value, dict(zip(parameters, arguments, strict=True)))

    def _specialize(self, value: object, arguments: dict[tuple[str, str], Type]) -> object:
        """A value written in a class's own variables, as seen on one of its instances."""
        if isinstance(value, tuple):
            return tuple(self._specialize(item, arguments) for item in value)
        if isinstance(value, Variadic | StaticTensor):
            raise Undecided
        if not is_dim(value):
            return value
        return substitute(
            value, lambda v: self._translator.read_dim(arguments[v]) if v in arguments else DYNAMIC
        )

    def _measure(self, tensor: StaticTensor, name: str) -> Dim:
        if name not in ("size", "ndim"):
            raise Undecided
        dims = [dim for dim in tensor.shape if not isinstance(dim, Variadic)]
        if len(dims) < len(tensor.shape):
            self._translator.gradual = True
            return DYNAMIC
        return product(dims) if name == "size" else len(dims)


def _is_copied(checker: TypeChecker) -> bool:
    """mypy checks code under a `TypeVar("T", f32, f64)` as copies, whose names cannot be followed."""
    variables: list[TypeVarLikeType] = []
    for scope in checker.scope.stack:
        if isinstance(scope, nodes.FuncDef) and isinstance(scope.type, CallableType):
            variables += [*scope.type.variables, *(scope.info.defn.type_vars if scope.info else ())]
    return any(isinstance(each, TypeVarType) and each.values for each in variables)


def _is_exact(value: object) -> bool:
    return not any(
        part is DYNAMIC or part is UNKNOWN_RANK or isinstance(part, Either | Opaque | Repeated | UnknownFloat)
        for part in parts(value)
    )


def _property_value(member: nodes.Decorator) -> Source | None:
    body = [each for each in member.func.body.body if not isinstance(each, nodes.ExpressionStmt)]
    if member.func.is_property and body and isinstance(body[0], nodes.ReturnStmt) and body[0].expr:
        return Source(body[0].expr)
    return None


def _apply(symbol: str, left: object, right: object) -> object:
    if symbol == "**" and is_dim(left) and type(right) is int and 0 <= right <= _HIGHEST_POWER:
        return product([left] * right)
    if isinstance(left, tuple):
        repeats = symbol == "*" and type(right) is int and len(left) * right <= _LONGEST_REPETITION
        computable = repeats or (symbol == "+" and isinstance(right, tuple))
    else:
        constants = type(left) in (int, float) and type(right) in (int, float)
        computable = constants or (is_dim(left) and is_dim(right) and symbol != "/")
    if not computable or symbol not in _OPERATORS:
        raise Undecided
    return _OPERATORS[symbol](left, right)


def _select(items: object, key: object) -> object:
    """`items[key]`, provided that no `Variadic` lies between the key and the end it counts from."""
    if not isinstance(items, tuple):
        raise Undecided
    if type(key) is int:
        passed = [items[: key + 1] if key >= 0 else items[key:]]
    elif (
        isinstance(key, slice) and key.step is None and {type(key.start), type(key.stop)} <= {int, type(None)}
    ):
        passed = [
            items[:end] if end >= 0 else items[end:] for end in (key.start, key.stop) if end is not None
        ]
    else:
        raise Undecided
    if any(isinstance(item, Variadic) for each in passed for item in each):
        raise Undecided
    return items[key]


def _length(*values: object) -> object:
    match values:
        case [StaticTensor(shape=shape)]:
            return _select(shape, 0)
        case [tuple() as items] if not any(isinstance(item, Variadic) for item in items):
            return len(items)
    raise Undecided


def _product(*values: object) -> object:
    match values:
        case [tuple() as items] if all(map(is_dim, items)):
            return product(items)
    raise Undecided


def _of_constants(function: Callable[..., object]) -> Callable[..., object]:
    def call(*values: object) -> object:
        if len(values) < 2 or not all(type(value) is int for value in values):
            raise Undecided
        return function(*values)

    return call


def _as_int(*values: object) -> object:
    match values:
        case [float() as constant] if constant == constant:
            return int(constant)
        case [size] if is_dim(size):
            return size
    raise Undecided


_FUNCTIONS: dict[str, Callable[..., object]] = {
    "builtins.int": _as_int,
    "builtins.len": _length,
    "builtins.max": _of_constants(max),
    "builtins.min": _of_constants(min),
    "math.prod": _product,
}

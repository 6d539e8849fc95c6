"""Checks a call against shape annotations, and solves their variables.

mypy's own solver would join `L[3]` and `L[4]` to `int`, cannot undo `Mul[L[2], D]`, and reads `32` as `int`.
"""

from mypy import nodes
from mypy.expandtype import expand_type
from mypy.maptype import map_instance_to_supertype
from mypy.nodes import Expression
from mypy.types import (
    AnyType,
    CallableType,
    Instance,
    LiteralType,
    NoneType,
    ProperType,
    TupleType,
    Type,
    TypeType,
    TypeVarId,
    TypeVarLikeType,
    TypeVarTupleType,
    UninhabitedType,
    UnionType,
    UnpackType,
    flatten_nested_unions,
    get_proper_type,
    get_proper_types,
)

from shaped.errors import DTypeError, ShapeError
from shaped.mypy import names
from shaped.mypy.calls import Call
from shaped.mypy.loosening import without_sizes
from shaped.mypy.queries import (
    is_int,
    is_size_variable,
    is_static_size,
    is_tensor,
    mentions_shapes,
    variables_in,
    walk,
)
from shaped.mypy.translation import ANY, identity
from shaped.mypy.values import StaticTensor, is_dim, is_pattern
from shaped.shapes.dims import DYNAMIC
from shaped.shapes.dtype_solving import DTypeExpectation, DTypeVariable, solve_dtypes
from shaped.shapes.polynomials import Variable
from shaped.shapes.solving import Expectation, Solution, Variadic

_OWN = "?"


def check_annotated(call: Call, *, admit_dynamic: bool) -> CallableType:
    return (
        specialize(call, admit_dynamic=admit_dynamic) if mentions_shapes(call.signature) else call.signature
    )


def specialize(call: Call, *, admit_dynamic: bool = False, silent: bool = False) -> CallableType:
    """The signature for this one call, with its sizes and dtypes filled in."""
    signature, unknowns = _with_own_unknowns(call.signature)
    matcher = _Matcher(call, unknowns)
    formals = [
        without_sizes(formal) if matcher.check_parameter(position, formal) else formal
        for position, formal in enumerate(signature.arg_types)
    ]
    solved: dict[TypeVarId, Type]
    try:
        solved = matcher.solve(admit_dynamic or call.translator.gradual)
    except (ShapeError, DTypeError) as error:
        if call.is_overload and not silent:
            return call.signature.copy_modified(arg_types=[UninhabitedType()] * len(formals))
        if not silent:
            call.report(error)
        solved = dict.fromkeys((unknown.id for unknown in unknowns), ANY)
    # What is unsolved stays mypy's to infer if it has something to go on, and is gradual otherwise.
    in_parameters = {each.id for formal in signature.arg_types for each in variables_in(formal)}
    given = (formal for formal, actuals in zip(formals, call.actuals, strict=True) if actuals)
    inferable = {each.id for formal in given for each in variables_in(formal)}
    for unknown in unknowns:
        if unknown.id in in_parameters and unknown.id not in inferable:
            omitted = unknown.has_default() and unknown.id not in matcher.mentioned
            solved.setdefault(unknown.id, expand_type(unknown.default, solved) if omitted else ANY)
    remaining = [each for each in signature.variables if each.id not in solved]
    expanded = expand_type(signature.copy_modified(arg_types=formals), solved)
    simplified = get_proper_type(call.translator.simplify(expanded.copy_modified(variables=remaining)))
    assert isinstance(simplified, CallableType)
    return call.finished(simplified, certain=not call.is_overload)


def _with_own_unknowns(signature: CallableType) -> tuple[CallableType, list[TypeVarLikeType]]:
    """Rename the variables of sizes and dtypes: a recursive call's arguments use the same ones."""
    in_tensors = {each.id for part in walk(signature) if is_tensor(part) for each in variables_in(part)}
    renamed = {
        each.id: each.copy_modified(id=TypeVarId(each.id.raw_id, namespace=_OWN + each.id.namespace))
        for each in signature.variables
        if each.id in in_tensors or is_size_variable(each)
    }
    variables = [renamed.get(each.id, each) for each in signature.variables]
    return expand_type(signature, renamed).copy_modified(variables=variables), list(renamed.values())


class _Matcher:
    """Walks each parameter's type beside its argument, and collects what must hold."""

    def __init__(self, call: Call, unknowns: list[TypeVarLikeType]) -> None:
        self.mentioned: set[TypeVarId] = set()
        self._call = call
        self._translator = call.translator
        self._unknowns = {identity(unknown): unknown for unknown in unknowns}
        self._shapes: list[Expectation] = []
        self._dtypes: list[DTypeExpectation] = []

    def check_parameter(self, position: int, formal: Type) -> bool:
        """Whether the plugin has taken over checking the parameter's shapes."""
        actuals = self._call.actuals[position]
        if not actuals or not self._is_relevant(formal):
            return False
        signature = self._call.signature
        name = signature.arg_names[position]
        subject = f'argument "{name}"' if name else f"argument {position + 1}"
        subject += _of_callee(self._call)
        checked = True
        for actual in actuals:
            if self._call.passing(actual)[0].is_star() or isinstance(actual, nodes.LambdaExpr):
                checked = False
            else:
                checked &= self._match(subject, formal, self._call.evaluator.infer(actual), actual)
        if checked:
            self.mentioned.update(each.id for each in variables_in(formal))
        return checked

    def _is_relevant(self, formal: Type) -> bool:
        return (
            mentions_shapes(formal)
            or is_static_size(get_proper_type(formal))
            or any(identity(each) in self._unknowns for each in variables_in(formal))
        )

    def _match(self, subject: str, formal: Type, actual: Type, expression: Expression | None) -> bool:
        wanted, given = get_proper_type(formal), get_proper_type(actual)
        if isinstance(given, AnyType):
            self._translator.gradual = True
            return True
        if isinstance(wanted, UnionType):
            members = get_proper_types(flatten_nested_unions(wanted.items))
            options = [each for each in members if not isinstance(each, NoneType | AnyType)]
            tensors = [each for each in options if is_tensor(each)]
            options = tensors if is_tensor(given) else options
            if isinstance(given, UnionType):
                present = [each for each in given.items if not isinstance(get_proper_type(each), NoneType)]
                given, expression = get_proper_type(UnionType.make_union(present)), None
            if isinstance(given, NoneType):
                return True
            return len(options) == 1 and self._match(subject, options[0], given, expression)
        if is_static_size(wanted):
            return self._match_size(subject, wanted, given, expression)
        if not self._is_relevant(wanted) and not isinstance(wanted, TupleType):
            return True
        if isinstance(given, UnionType):
            # Branches that differ in shape: which one arrives is for the run to tell.
            self._translator.gradual = True
            return True
        if isinstance(wanted, TypeType):
            dtype = self._translator.read(given)
            if isinstance(dtype, type | DTypeVariable):
                self._dtypes.append(
                    DTypeExpectation(subject, self._translator.read_dtype(wanted.item), dtype)
                )
            return True
        if isinstance(wanted, TupleType):
            return self._match_tuple(subject, wanted, given, expression)
        return isinstance(wanted, Instance) and self._match_instance(subject, wanted, given, expression)

    def _value(self, given: Type, expression: Expression | None) -> object:
        return self._translator.read(given) if expression is None else self._call.evaluator.value(expression)

    def _match_size(
        self, subject: str, wanted: ProperType, given: Type, expression: Expression | None
    ) -> bool:
        size = self._value(given, expression)
        if not is_dim(size) or (size is DYNAMIC and isinstance(wanted, LiteralType)):
            return False
        self._shapes.append(Expectation(subject, self._translator.read_dim(wanted), size))
        return True

    def _match_tuple(
        self, subject: str, wanted: TupleType, given: ProperType, expression: Expression | None
    ) -> bool:
        items = get_proper_types(wanted.items)
        if all(is_static_size(item) or is_int(item) or self._is_own_variadic(item) for item in items):
            sizes = self._value(given, expression)
            if is_pattern(sizes):
                self._shapes.append(Expectation(subject, self._translator.read_shape(items), sizes))
            return is_pattern(sizes)
        if not isinstance(given, TupleType) or len(given.items) != len(items):
            return False
        if any(isinstance(item, UnpackType) for item in (*items, *given.items)):
            return False
        pairs = enumerate(zip(items, given.items, strict=True))
        return all([self._match(f"item {n} of {subject}", a, b, None) for n, (a, b) in pairs])  # noqa: C419

    def _is_own_variadic(self, item: ProperType) -> bool:
        unpacked = get_proper_type(item.type) if isinstance(item, UnpackType) else None
        return isinstance(unpacked, TypeVarTupleType) and identity(unpacked) in self._unknowns

    def _match_instance(
        self, subject: str, wanted: Instance, given: ProperType, expression: Expression | None
    ) -> bool:
        items = self._items(given, expression) if len(wanted.args) == 1 and not is_tensor(wanted) else None
        if isinstance(given, TupleType):
            given = given.partial_fallback
        if not isinstance(given, Instance) or not given.type.has_base(wanted.type.fullname):
            return False
        if is_tensor(wanted):
            self._match_tensor(
                subject, self._translator.read_tensor(wanted), self._translator.read_tensor(given)
            )
            return True
        if items is not None:
            matches = [
                self._match(f"item {n} of {subject}", wanted.args[0], *item) for n, item in enumerate(items)
            ]
            return all(matches)
        args = map_instance_to_supertype(given, wanted.type).args
        if len(args) != len(wanted.args) or wanted.type.has_type_var_tuple_type:
            return False
        parameters = zip(wanted.type.defn.type_vars, wanted.args, args, strict=True)
        matches = [self._match(f"{each.name} of {subject}", a, b, None) for each, a, b in parameters]
        return all(matches)

    def _items(
        self, given: ProperType, expression: Expression | None
    ) -> list[tuple[Type, Expression | None]] | None:
        """The items of a list display or a tuple, before mypy joins their types."""
        if isinstance(expression, nodes.ListExpr) and not any(
            isinstance(e, nodes.StarExpr) for e in expression.items
        ):
            return [(self._call.evaluator.type_of(item), item) for item in expression.items]
        if isinstance(given, TupleType) and not any(isinstance(item, UnpackType) for item in given.items):
            return [(item, None) for item in given.items]
        return None

    def _match_tensor(self, subject: str, wanted: StaticTensor, given: StaticTensor) -> None:
        self._dtypes.append(DTypeExpectation(subject, wanted.dtype, given.dtype))
        self._shapes.append(Expectation(subject, wanted.shape, given.shape))

    def solve(self, admit_dynamic: bool) -> dict[TypeVarId, Type]:
        solution = Solution(self._is_unknown)
        solution.solve(self._shapes, admit_dynamic=admit_dynamic)
        values: dict[Variable | Variadic | DTypeVariable, object] = {}
        values.update(solution.sizes.items())
        values.update(solution.variadics.items())
        values.update(solve_dtypes(self._dtypes, self._is_unknown).items())
        return {
            self._unknowns[key.name, key.scope].id: self._translator.write(value)
            for key, value in values.items()
        }

    def _is_unknown(self, candidate: Variable | Variadic | DTypeVariable) -> bool:
        return (candidate.name, candidate.scope) in self._unknowns


def _of_callee(call: Call) -> str:
    """` of "Classifier"` or ` of "Model.encode"`, from mypy's `encode of Model`."""
    jitted = isinstance(call.receiver, Instance) and call.receiver.type.fullname == names.JITTED
    if (
        jitted
        and isinstance(call.node, nodes.CallExpr)
        and isinstance(call.node.callee, nodes.NameExpr | nodes.MemberExpr)
    ):
        return f' of "{call.node.callee.name}"'
    if not call.signature.name:
        return ""
    method, _, owner = call.signature.name.partition(" of ")
    name = method if not owner else owner if method == "__call__" else f"{owner}.{method}"
    return f' of "{name}"'

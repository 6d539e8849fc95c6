"""One call that mypy is about to check: its arguments, its errors and the signature it is checked against."""

from collections.abc import Iterator
from contextlib import contextmanager

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.nodes import ArgKind, Expression
from mypy.plugin import FunctionSigContext, MethodSigContext
from mypy.types import CallableType, ProperType, Type, get_proper_type

from shaped.errors import DTypeError, ShapeError
from shaped.mypy.assignments import assignments_in
from shaped.mypy.codes import code_of
from shaped.mypy.expressions import Evaluator
from shaped.mypy.loosening import without_variables
from shaped.mypy.queries import is_tensor
from shaped.mypy.results import conformed
from shaped.mypy.spelling import respell
from shaped.mypy.translation import Translator
from shaped.mypy.values import UNKNOWN_TENSOR, Opaque, StaticTensor
from shaped.shapes.dims import Undecided
from shaped.shapes.solving import Variadic


class Call:
    def __init__(self, context: FunctionSigContext | MethodSigContext) -> None:
        assert isinstance(context.api, TypeChecker)
        self.checker = context.api
        self.signature = context.default_signature
        self.node = context.context
        self.actuals = context.args
        self.receiver: ProperType | None = context.type if isinstance(context, MethodSigContext) else None
        self.translator = Translator(self.checker.modules)
        self.evaluator = Evaluator(self.checker, self.translator)
        self._spliced: set[Expression] = set()
        self._tensors: set[Expression] = set()

    @property
    def is_overload(self) -> bool:
        """Whether the signature is one of several, of which mypy has yet to choose."""
        definition = self.signature.definition
        function = definition.func if isinstance(definition, nodes.Decorator) else definition
        return isinstance(function, nodes.FuncDef) and function.is_overload

    def passing(self, actual: Expression) -> tuple[ArgKind, str | None]:
        """How an argument is passed, and its keyword."""
        if isinstance(self.node, nodes.CallExpr) and actual in self.node.args:
            position = self.node.args.index(actual)
            return self.node.arg_kinds[position], self.node.arg_names[position]
        return nodes.ARG_POS, None

    def arguments(self) -> tuple[list[object], dict[str, object]]:
        """The values of the positional and the keyword arguments. Raises `Undecided` for `**options`."""
        positional: list[object] = []
        named: dict[str, object] = {}
        formals = {
            actual: formal
            for actuals, formal in zip(self.actuals, self.signature.arg_types, strict=True)
            for actual in actuals
        }
        if isinstance(self.node, nodes.CallExpr) and 0 < len(formals) < len(self.node.args):
            raise Undecided  # mypy reports the argument that fits no parameter.
        for actual, formal in formals.items():
            value = self.evaluator.argument(actual)
            if isinstance(value, StaticTensor) and is_tensor(get_proper_type(formal)):
                self._tensors.add(actual)
            unknown = isinstance(value, Opaque) and self.translator.gradual
            if unknown and is_tensor(get_proper_type(formal)):
                value = UNKNOWN_TENSOR
            if isinstance(value, tuple) and any(isinstance(item, Variadic) for item in value):
                self._spliced.add(actual)
            kind, keyword = self.passing(actual)
            if keyword is not None:
                named[keyword] = value
            elif kind == nodes.ARG_POS:
                positional.append(value)
            elif kind == nodes.ARG_STAR and isinstance(value, tuple | list):
                positional += value
            else:
                raise Undecided
        return positional, named

    def returning(self, result: Type) -> CallableType:
        """A signature that gives `result`, and leaves mypy no shape or dtype to complain of."""
        formals = [
            # mypy cannot know that the items of `*Batch` are ints.
            self.evaluator.context
            if not actuals or self._spliced.intersection(actuals) or self._tensors.issuperset(actuals)
            else without_variables(formal)
            for actuals, formal in zip(self.actuals, self.signature.arg_types, strict=True)
        ]
        return self.finished(self.signature.copy_modified(arg_types=formals, ret_type=result, variables=[]))

    def spelled(self, result: Type, *, certain: bool = True) -> Type:
        """`result` as its surroundings spell it. If it is `certain`, another shape is an error."""
        expected = [self.checker.expr_checker.type_context[-1], *self.checker.return_types[-1:]]
        result = respell(result, expected, self.translator)
        annotation = assignments_in(self.checker.tree).annotation_over(self.node, expected[-1])
        if annotation is None or not certain:
            return result
        try:
            return conformed(result, annotation, self.translator)
        except (ShapeError, DTypeError) as error:
            self.report(error)
            return annotation

    def finished(self, signature: CallableType, *, certain: bool = True) -> CallableType:
        result = self.spelled(signature.ret_type, certain=certain)
        if signature.instance_type is None:
            return signature.copy_modified(ret_type=result)
        return signature.copy_modified(ret_type=result, instance_type=get_proper_type(result))

    def report(self, error: ShapeError | DTypeError) -> None:
        with self._past_operator_trials():
            self.checker.fail(str(error), self.node, code=code_of(error))

    @contextmanager
    def _past_operator_trials(self) -> Iterator[None]:
        """Hide an error from the two watchers under which mypy tries `a + b`.

        Seeing it, mypy would try `b.__radd__(a)` and then call the result `Any`, which is a second error
        wherever it is returned.
        """
        watchers = self.checker.msg.errors._watchers
        depth = (
            2
            if isinstance(self.node, nodes.OpExpr | nodes.ComparisonExpr | nodes.OperatorAssignmentStmt)
            else 0
        )
        trials = [watchers.pop() for _ in range(min(depth, len(watchers)))]
        try:
            yield
        finally:
            watchers += reversed(trials)

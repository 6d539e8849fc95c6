"""The state of one analysis: the heap's undo log, what the current path assumes, and the errors so far."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Final, NamedTuple, TypeAlias

from shaped.analysis.reports import Finding, Report, Site
from shaped.analysis.steering import Steering
from shaped.analysis.values import (
    MISSING,
    UNKNOWN,
    Choice,
    Condition,
    Doubt,
    Function,
    Instance,
    Items,
    Mutable,
    Scope,
    StaticTensor,
    Unknown,
    Value,
)
from shaped.errors import DTypeError, ShapeError
from shaped.shapes.dims import DYNAMIC, Symbolic, substitute, variable, variables
from shaped.shapes.dtype_solving import DTypeVariable
from shaped.shapes.exactness import PLAIN
from shaped.shapes.polynomials import Variable
from shaped.shapes.reshape_order import ReshapeOrderError

if TYPE_CHECKING:
    from shaped.analysis.sources import Source, Sources

MOST_STEPS: Final = 400_000
"""Expressions evaluated for one statement of a checked function. Past it, calls are no longer followed."""
MOST_IDLE_STEPS: Final = 10_000
"""The same, for steps with no tensor operation among them."""
DEEPEST_CALL: Final = 48
RUN_TIME: Final = PLAIN + "!"
"""Starts the scope of a size that depends on a tensor's elements, which no caller can vouch for."""

Changes: TypeAlias = dict[tuple[Mutable, Any], Value]


class Dead(Exception):
    """The current path raises."""


@dataclass(eq=False)
class Frame:
    """A module or a call. `node` is what is being evaluated in it."""

    scope: Scope
    node: Any
    function: Function | None = None
    receiver: Value = None
    bindings: dict[Any, Value] = field(default_factory=dict)
    yielded: Value = None
    # The decisions that lead into each branch which its code spells out, and which has been run.
    branches: list[set[object]] = field(default_factory=list)


class Fork(NamedTuple):
    """An undecided branch, within a call of this `depth`. `decision` tells it from any other."""

    doubt: Doubt
    depth: int
    decision: object


class Machine:
    """`evaluate` and `iterate` are the evaluator's, for the modules below it that must run code."""

    def __init__(
        self,
        sources: Sources,
        source: Source,
        record: bool,
        evaluate: Callable[[Machine, ast.expr], Value],
        iterate: Callable[[Machine, Instance], Items],
    ) -> None:
        self.evaluate, self.iterate = evaluate, iterate
        self.sources, self.source, self.record = sources, source, record
        self.report = Report()
        self.steering = Steering()
        self.findings: list[Finding] = []
        # Those that every run through some branch comes to, whatever the other alternatives do.
        self.certain: set[Finding] = set()
        self.frames: list[Frame] = []
        self.modules: dict[str, Value] = {}
        self.cache: dict[Any, Value] = {}
        self.trail: list[tuple[Mutable, Any, Value]] = []
        # The truth of conditions, the values of variables, and which inherited state has been written.
        self.facts = Mutable()
        # The undecided branches that the path is within.
        self.forks: list[Fork] = []
        # Symbols that belong to a finished turn of a loop, and so stand for no one size.
        self.retired: set[Variable] = set()
        self.symbols: list[Variable] = []
        # Each check numbers its symbols afresh, so that it asks of the rules what the last one did.
        self.numbered = itertools.count().__next__
        # Objects older than this were made before the checked function began, and may have changed since.
        self.epoch = 0
        self.steps = self.last_operation = 0
        # A `NewType` is one size throughout an object, though no class lists it as a parameter.
        self.new_types: set[str] = set()
        self.muted = 0
        # Whether the call is one that the analysis made up, and so may take no branch that is in doubt.
        self.cautious = False
        self.looping = 0
        # How many enclosing statements may catch an exception.
        self.guarded = 0
        # The constant sizes that were last compared.
        self.compared: tuple[Value, ...] = ()
        # What the checked code has defined, and the modules that it has built and not called.
        self.defined: list[Function] = []
        self.uncalled: dict[Instance, ast.expr] = {}

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def at_root(self) -> bool:
        """Whether the code that is running is the checked code itself, and not something that it calls."""
        return len(self.frames) == 1 and not self.muted

    @property
    def exhausted(self) -> bool:
        idle = self.steps - self.last_operation > MOST_IDLE_STEPS
        return idle or self.steps > MOST_STEPS or len(self.frames) > DEEPEST_CALL

    @contextmanager
    def entered(self, frame: Frame) -> Iterator[Frame]:
        self.frames.append(frame)
        try:
            yield frame
        finally:
            self.frames.pop()

    @contextmanager
    def quiet(self) -> Iterator[None]:
        self.muted += 1
        try:
            yield
        finally:
            self.muted -= 1

    @contextmanager
    def within(self, doubt: Doubt, decision: tuple[Condition, bool] | None = None) -> Iterator[None]:
        self.forks.append(Fork(doubt, len(self.frames), decision or object()))
        try:
            yield
        finally:
            self.forks.pop()

    def store(self, target: Mutable, key: Any, value: Value) -> None:
        self.trail.append((target, key, target.fields.get(key, MISSING)))
        _put(target, key, value)

    def changes(self, mark: int) -> Changes:
        """The present value of all that was stored since the trail had this length."""
        return {(target, key): target.fields.get(key, MISSING) for target, key, _ in self.trail[mark:]}

    def undo(self, mark: int) -> None:
        while len(self.trail) > mark:
            _put(*self.trail.pop())

    def symbol(self, name: str, kind: str = PLAIN) -> Symbolic:
        """A new size, of which nothing is known."""
        self.symbols.append(made := Variable(name, f"{kind}{self.numbered():012}"))
        return variable(*made)

    def named(self, value: Value, name: str) -> Value:
        """The value, with an identity if it had none."""
        if value is DYNAMIC:
            return self.symbol(name)
        return Unknown(self.symbol(name)) if value is UNKNOWN else value

    def condition(self, key: Any, doubt: Doubt, **meaning: Value) -> Choice:
        """The bool that a test gives, which is the same wherever the same test is made."""
        if ("condition", key) not in self.cache:
            self.cache["condition", key] = Choice(Condition(doubt, **meaning, is_named=True), True, False)
        made: Choice = self.cache["condition", key]
        return made

    def resolve(self, value: Value) -> Value:
        """The value without the outer choices that this path has made."""
        while type(value) is Choice and (truth := self.facts.fields.get(value.condition)) is not None:
            value = value.yes if truth else value.no
        return value

    def current(self, dim: Any) -> Any:
        """A dim in the light of what this path knows. Anything else is returned as it is."""
        if type(dim) is not Symbolic:
            return dim
        facts, mentioned = self.facts.fields, variables(dim)
        if not self.retired.isdisjoint(mentioned):
            return DYNAMIC
        if facts.keys().isdisjoint(mentioned):
            return dim
        try:
            return substitute(dim, lambda v: self.current(facts[v]) if v in facts else variable(*v))
        except ZeroDivisionError:
            return DYNAMIC

    def current_dtype(self, dtype: Any) -> Any:
        return self.facts.fields.get(dtype, dtype) if type(dtype) is DTypeVariable else dtype

    def current_tensor(self, tensor: StaticTensor) -> StaticTensor:
        dtype, shape = self.current_dtype(tensor.dtype), tensor.shape
        if Symbolic in map(type, shape):
            shape = tuple(map(self.current, shape))
        return StaticTensor(dtype, shape)

    def site(self) -> Site:
        """Where the innermost code that is not the library's stands."""
        frame = next((each for each in self.frames[::-1] if not each.scope.source.is_library), self.frame)
        return Site.of(frame.scope.source.path, frame.node)

    def fail(self, error: ShapeError | DTypeError | str, code: str | None = "shape") -> None:
        # A callee's branch on something that is not understood may be one that these arguments never take.
        if self.muted or any(
            self.cautious or (doubt is Doubt.GUESS and depth > 1) for doubt, depth, _ in self.forks
        ):
            return
        if not isinstance(error, str):
            code = "dtype" if isinstance(error, DTypeError) else "shape"
            code = "reshape-order" if isinstance(error, ReshapeOrderError) else code
        own = [each for each in self.frames if each is self.frames[0] or not each.scope.source.is_library]
        chain = tuple(Site.of(each.scope.source.path, each.node) for each in own)
        functions = tuple(each.function.node if each.function else None for each in own)
        self.findings.append(Finding(chain, f"{self._place()}{error}", code, functions))

    def _place(self) -> str:
        """Which layer of a container the fault is in."""
        for frame in self.frames[::-1]:
            layers = getattr(frame.receiver, "fields", {}).get("layers")
            if frame.scope.source.is_library and isinstance(layers, tuple) and "layer" in frame.scope.fields:
                for position, layer in enumerate(layers):
                    if layer is frame.scope.fields["layer"]:
                        return f"layer {position} of {frame.receiver.cls.name}: "
        return ""

    def overrule(self, node: ast.expr | ast.stmt | ast.arg, *codes: str) -> None:
        """Have mypy keep its own errors of these kinds to itself on the node's lines."""
        if self.frame.scope.source is self.source:
            lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
            self.report.overruled.update((line, code) for line in lines for code in codes)

    def remembered(self, key: Any, make: Callable[[], Value]) -> Value:
        if key not in self.cache:
            self.cache[key] = make()
        return self.cache[key]


def _put(target: Mutable, key: Any, value: Value) -> None:
    if value is MISSING:
        target.fields.pop(key, None)
    else:
        target.fields[key] = value

"""One call of a function with its arguments followed, and the linear maps that its derivative gives."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from shaped.autograd.backward import propagate
from shaped.autograd.gradients import Gradients, RecordedGradients
from shaped.autograd.graph import ancestry
from shaped.autograd.retention import FREED, note_walk
from shaped.core.cell import Cell
from shaped.core.escapes import Differentiation, differentiations
from shaped.core.modes import recording, setting
from shaped.core.op import Rule
from shaped.core.value import AnyTensor, Record, Value, wrap
from shaped.dtypes import gradient_dtype
from shaped.errors import DTypeError
from shaped.ops.elementwise import cast
from shaped.ops.views import filled
from shaped.transforms import trees
from shaped.transforms.structure import Tree, require_alike, tensors_of

_ARGUMENT = Rule("argument", derivative=lambda grad, out, x: grad, widens=False)


def pulled_back(
    outputs: Sequence[AnyTensor],
    cotangents: Sequence[AnyTensor | None],
    inputs: Sequence[AnyTensor],
    differentiable: bool = True,
) -> list[AnyTensor | None]:
    """The gradient of each input that the outputs with a cotangent depend on. Those of f16 are in f32."""
    seeds: dict[Record, AnyTensor] = {}
    with setting(recording, differentiable):
        for output, cotangent in zip(outputs, cotangents, strict=True):
            if cotangent is not None and (record := output._record) is not None:
                seed = cast(cotangent, gradient_dtype(output._signature.dtype))
                seeds[record] = seeds[record] + seed if record in seeds else seed
    marks = {each._record for each in inputs if each._record is not None}
    order = ancestry([each for each in outputs if each._record in seeds], lambda each: each._record in marks)
    found = propagate(order, seeds, marks, differentiable=differentiable)
    return [found.get(each._record) if each._record else None for each in inputs]


def zero_gradient(x: AnyTensor) -> AnyTensor:
    return cast(filled(x, 0, x._signature.shape), gradient_dtype(x._signature.dtype))


def detached(x: AnyTensor) -> AnyTensor:
    return wrap(x._data, x._signature)


class Linearisation:
    """`function(*primals)`, which may give `(result, aux)`. A module among the primals stands for its parameters.

    `sources` and `result.leaves` are what its maps run between.
    """

    def __init__(
        self, call: str, function: Callable[..., Any], primals: Mapping[str, object], has_aux: bool = False
    ) -> None:
        self._call, self._names = call, list(primals)
        self._leaves: list[Any] = []
        self._shapes = trees.flatten_each(primals.values(), self._leaves, trees.PRIMALS)
        paths = [
            x for name, shape in zip(primals, self._shapes, strict=True) for x in trees.paths(shape, name)
        ]
        for name, leaf in zip(paths, self._leaves, strict=True):
            _require_differentiable(call, name, leaf)
        if not self._leaves:
            given = " and ".join(type(each).__name__ for each in primals.values())
            raise DTypeError(
                f"cannot take {call} with respect to {given or 'nothing'}: it needs a float tensor"
            )
        self._parts = [_parts(leaf) for leaf in self._leaves]
        was_recorded = any(x._record is not None for own in self._parts for x in own)
        with ExitStack() as stack, setting(recording, True):
            given = [stack.enter_context(_followed(x)) if isinstance(x, Value) else x for x in self._leaves]
            followed = [
                [x] if isinstance(x, Value) else own for x, own in zip(given, self._parts, strict=True)
            ]
            self.sources = [x._snapshot() for own in followed for x in own]
            remaining = iter(given)
            with setting(differentiations, (*differentiations.get(), *map(Differentiation, self.sources))):
                returned = function(*[trees.unflatten(each, remaining) for each in self._shapes])
            if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
                raise TypeError(
                    f"cannot take {call} with has_aux: the function must return a pair, (result, aux), "
                    f"and gave {trees.described(tensors_of(returned, '').shape)}"
                )
            self.returned, aux = returned if has_aux else (returned, None)
            self.result, self._aux = tensors_of(self.returned, "the result"), tensors_of(aux, "aux")
        marks = {each._record for each in self.sources}
        order = ancestry([*self.result.leaves, *self._aux.leaves], lambda each: each._record in marks)
        others = [each._record for each in order if each._record and each._record not in marks]
        if any(isinstance(x, Cell) for own in self._parts for x in own) and any(
            x.op is FREED for x in others
        ):
            FREED.pull_back()  # A parameter may have had a part in what was freed.
        # Whether an enclosing derivative may want to go through this one.
        self._is_nested = was_recorded or any(not each.inputs for each in others)
        if self._is_nested and recording.get():
            # Any number of derivatives may go into one loss, so their graphs must not expire.
            note_walk(order, expires=False)

    def value(self) -> Any:
        return self._released(self.result)

    def aux(self) -> Any:
        return self._released(self._aux)

    def _released(self, tree: Tree) -> Any:
        return tree.rebuilt(
            tree.leaves if self._is_nested and recording.get() else map(detached, tree.leaves)
        )

    def _records(self, given: Sequence[AnyTensor | None]) -> bool:
        return recording.get() and (self._is_nested or any(x is not None and x._record for x in given))

    def pull(self, cotangents: Sequence[AnyTensor | None]) -> list[AnyTensor]:
        """From the result's leaves to `sources`."""
        found = pulled_back(self.result.leaves, cotangents, self.sources, self._records(cotangents))
        return [
            zero_gradient(x) if each is None else each for x, each in zip(self.sources, found, strict=True)
        ]

    def push(self, tangents: Sequence[AnyTensor | None]) -> list[AnyTensor]:
        """From `sources` to the result's leaves. `pull` is linear, so this is the gradient of that."""
        outputs = self.result.leaves
        dummies = [
            wrap((one := filled(x, 1, x.shape))._data, one._signature, x._record and Record())
            for x in outputs
        ]
        pairs = [
            (gradient, tangent)
            for gradient, tangent in zip(pulled_back(outputs, dummies, self.sources), tangents, strict=True)
            if gradient is not None
        ]
        found = pulled_back([x for x, _ in pairs], [x for _, x in pairs], dummies, self._records(tangents))
        return [
            filled(x, 0, x.shape) if each is None else cast(each, x.dtype)
            for x, each in zip(outputs, found, strict=True)
        ]

    def as_primals(self, values: Sequence[AnyTensor]) -> tuple[Any, ...]:
        """One tensor for each source, in the primals' structure, with `Gradients` for a module."""
        remaining = iter(zip(self.sources, values, strict=True))

        def taken(leaf: object, count: int) -> object:
            pairs = [next(remaining) for _ in range(count)]
            if isinstance(leaf, Value):
                return cast(pairs[0][1], pairs[0][0].dtype)
            return RecordedGradients({x._record: value for x, value in pairs if x._record})

        leaves = map(taken, self._leaves, map(len, self._parts))
        return tuple([trees.unflatten(each, leaves) for each in self._shapes])

    def from_primals(self, tangents: Sequence[object]) -> list[AnyTensor]:
        """The inverse of `as_primals`."""
        action, found = f"take {self._call}", []
        if len(tangents) != len(self._names):
            raise TypeError(
                f"cannot {action}: there are {len(self._names)} primals, and {len(tangents)} tangents"
            )
        for name, primal, tangent in zip(self._names, self.as_primals(self.sources), tangents, strict=True):
            if isinstance(primal, Gradients) and isinstance(tangent, Gradients):
                tangent = RecordedGradients(
                    {x: tangent._by_leaf.get(x, y * 0) for x, y in primal._by_leaf.items()}
                )
            given = tensors_of(tangent, name.replace("primals", "tangents"))
            found += require_alike(action, tensors_of(primal, name), given)
        return found


def _require_differentiable(call: str, name: str, leaf: Any) -> None:
    if isinstance(leaf, Value) and leaf._signature.dtype.kind == "float":
        return
    if isinstance(leaf, Value) or not trees.is_module(type(leaf)):
        given = leaf._signature.dtype if isinstance(leaf, Value) else leaf.__class__.__name__
        raise DTypeError(f"cannot take {call} with respect to {given}: {name} must be a float tensor")


def _parts(leaf: Any) -> list[AnyTensor]:
    return [x for x in leaf.parameters() if x._record is not None] if trees.is_module(type(leaf)) else [leaf]


@contextmanager
def _followed(x: Any) -> Iterator[Any]:
    """What to pass for `x`, whose record is the one to differentiate for."""
    if not isinstance(x, Cell):
        # A record of its own keeps this derivative apart from an enclosing one of the same tensor.
        mark = Record()
        if x._record is not None:
            mark.op, mark.inputs = _ARGUMENT, (x,)
        yield wrap(x._data, x._signature, mark)
    elif x._record is not None:
        # A parameter is itself wherever the function meets it: as the argument, or in its module.
        yield x
    else:
        x._track(Record())
        try:
            yield x
        finally:
            x._track(None)

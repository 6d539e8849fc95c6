"""Modules made of other layers. A layer is a module or any function of one argument."""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from operator import add
from typing import Any, Generic, Protocol, Unpack

from typing_extensions import TypeVarTuple

from shaped.core.value import AnyTensor
from shaped.nn.module import Module

Layers = TypeVarTuple("Layers", default=Unpack[tuple[Any, ...]])


class Layer(Protocol):
    """Any module or function that gives a tensor: the type of an attribute that may hold several kinds of layer."""

    def __call__(self, *args: Any, **kwargs: Any) -> AnyTensor: ...


class _Container(Module, Generic[*Layers]):
    # The layers' types are not inferred, or a list of containers would take only those of the first's layers.
    def __init__(self, *layers: Any) -> None:
        for layer in layers:
            if isinstance(layer, type) or not callable(layer):
                advice = "build it first" if isinstance(layer, type) else "pass each layer as an argument"
                given = f"the class {layer.__name__}" if isinstance(layer, type) else type(layer).__name__
                raise TypeError(f"cannot make a {type(self).__name__} of {given}: {advice}")
        self.layers: tuple[*Layers] = layers

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Callable[..., Any]]:
        layers: tuple[Any, ...] = self.layers
        return iter(layers)

    def __getitem__(self, position: int | slice) -> Any:
        """One layer, or a container of several."""
        layers: list[Any] = list(self)
        if not isinstance(position, slice):
            return layers[position]
        # A subclass with an initializer of its own does not take layers.
        kinds: tuple[Any, ...] = type(self).__mro__
        return next(kind for kind in kinds if kind.__init__ is _Container.__init__)(*layers[position])

    def _members(self) -> Iterable[tuple[object, object]]:
        yield from ((str(position), layer) for position, layer in enumerate(self))
        yield from ((name, member) for name, member in super()._members() if name != "layers")

    def _in_turn(self, x: AnyTensor) -> AnyTensor:
        for layer in self:
            x = layer(x)
        return x


class Sequential(_Container[*Layers]):
    """Each layer applied to the output of the one before. mypy follows the shape through all of them.

    >>> from shaped import nn
    >>> Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))(sh.ones((5, 4))).shape
    (5, 2)
    """

    def __call__(self, x: AnyTensor) -> AnyTensor:
        return self._in_turn(x)


class Residual(_Container[*Layers]):
    """`x + Sequential(*layers)(x)`.

    >>> Residual(sh.nn.ReLU())(sh.tensor([-1.0, 2.0])).tolist()
    [-1.0, 4.0]
    """

    def __call__(self, x: AnyTensor) -> AnyTensor:
        return x + self._in_turn(x)


class SplitInto(_Container[*Layers]):
    """One input given to every branch, and a tuple of their outputs.

    >>> heads = SplitInto(sh.nn.Linear(4, 1), sh.nn.Linear(4, 3))
    >>> [output.shape for output in heads(sh.ones((5, 4)))]
    [(5, 1), (5, 3)]
    """

    def __call__(self, x: AnyTensor) -> tuple[AnyTensor, ...]:
        return tuple([branch(x) for branch in self])


class AddInto(_Container[*Layers]):
    """The sum of the branches' outputs. Each branch takes its item of a tuple, or all take one tensor.

    >>> merge = AddInto(sh.nn.Linear(4, 2), sh.nn.Linear(3, 2))
    >>> merge((sh.ones((5, 4)), sh.ones((5, 3)))).shape
    (5, 2)
    """

    def __call__(self, x: AnyTensor | tuple[AnyTensor, ...]) -> AnyTensor:
        inputs = x if isinstance(x, tuple) else (x,) * len(self)
        if len(inputs) != len(self) or not inputs:
            raise TypeError(f"cannot apply AddInto to {len(inputs)} inputs: it has {len(self)} branches")
        total: AnyTensor = reduce(add, [branch(each) for branch, each in zip(self, inputs, strict=True)])
        return total

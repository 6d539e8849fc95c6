"""`Module`: a plain class whose attributes are searched for parameters."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar

from shaped.autograd.graph import ancestry
from shaped.core.device import Device, resolve
from shaped.core.mapped import evict
from shaped.core.modes import tracer
from shaped.core.value import AnyTensor, Record, Value
from shaped.dtypes import DType
from shaped.errors import DTypeError, StateError
from shaped.nn.cells import AnyBuffer, AnyCell, AnyParameter, Assignable, Buffer, Parameter, converted
from shaped.nn.copying import deep_copy
from shaped.nn.members import Composite, walk
from shaped.nn.state import overflow
from shaped.tensors import Tensor

T = TypeVar("T")

_MOST_STRAY_STEPS = 3


class Module(Composite):
    """The base of layers and models. Set attributes in `__init__` and define `__call__`.

    Parameters, buffers and modules are found in attributes, and within whatever those hold.
    To tie two weights, store the same `Parameter` twice.

    >>> from shaped import nn
    >>> class Tower(nn.Module):
    ...     def __init__(self) -> None:
    ...         self.floors = [nn.Linear(4, 4, bias=False) for _ in range(2)]
    >>> list(Tower().state_dict())
    ['floors.0.weight', 'floors.1.weight']
    """

    training: bool = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        advice = (
            "it has a forward method; name it __call__" if hasattr(self, "forward") else "define __call__"
        )
        raise TypeError(f"cannot call {type(self).__name__}: {advice}")

    if not TYPE_CHECKING:  # Checkers would accept any attribute.

        def __setattr__(self, name, value):
            if isinstance(value, Value) and not isinstance(value, Assignable):
                held = vars(self).get(name)
                if isinstance(held, Assignable):
                    return held._replace_with(value, f"{type(self).__name__}.{name}")
            super().__setattr__(name, value)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return deep_copy(self, memo)

    def named_modules(self) -> list[tuple[str, Module]]:
        """This module, named "", and each one within it, once."""
        return self._found(Module)

    def named_parameters(self) -> list[tuple[str, AnyParameter]]:
        """Each parameter, frozen or not, under the first of its names."""
        tensors: list[tuple[str, AnyTensor]] = self._found(Tensor)
        named = [(name, each) for name, each in tensors if isinstance(each, Parameter)]
        if tracer.get() is None:
            for name, each in tensors:
                if not isinstance(each, Assignable):
                    _require_no_stray(name, each, {parameter._leaf for _, parameter in named})
            for name, parameter in named:
                parameter._name = name
        return named

    def named_buffers(self) -> list[tuple[str, AnyBuffer]]:
        """Each buffer under the first of its names."""
        return self._found(Buffer)

    def modules(self) -> list[Module]:
        """This module and each one within it."""
        return [module for _, module in self.named_modules()]

    def parameters(self) -> list[AnyParameter]:
        """Each parameter once, in the order of definition."""
        return [parameter for _, parameter in self.named_parameters()]

    def buffers(self) -> list[AnyBuffer]:
        """Each buffer once, in the order of definition."""
        return [buffer for _, buffer in self.named_buffers()]

    def with_parameters(self, values: Mapping[str, AnyTensor]) -> Self:
        """A copy that has these tensors in the place of the named parameters or buffers, and shares the others.

        Gradients flow through it to `values`, so `grad` and `vmap` can take a model's weights as an argument.

        >>> layer = sh.nn.Linear(2, 1, bias=False)
        >>> layer.with_parameters({"weight": sh.tensor([[1.0, 10.0]])})(sh.tensor([2.0, 3.0])).tolist()
        [32.0]
        """
        cells = {name: each for name, each in walk(self) if isinstance(each, Assignable)}
        faults = [f"{name} is not one of its parameters" for name in values if name not in cells] + [
            f"{name} has shape {getattr(value, 'shape', None)}, not {cells[name].shape}"
            for name, value in values.items()
            if name in cells and not (isinstance(value, Value) and value.shape == cells[name].shape)
        ]
        if faults:
            raise StateError(f"cannot give {type(self).__name__} other parameters", faults)
        shared: dict[int, Any] = {id(each): each for each in cells.values()}
        return deep_copy(self, shared | {id(cells[name]): value for name, value in values.items()})

    def load_state_dict(self, state: Mapping[str, AnyTensor], *, keep_dtype: bool = False) -> None:
        """Take all of `state`, or none of it and raise a `StateError` that lists every key at fault.

        Floats are converted to the dtype they replace. With `keep_dtype`, weights take the stored dtype instead,
        as `to_dtype` would give it to them, and nothing is copied.

        >>> layer = sh.nn.Linear(2, 1, bias=False)
        >>> layer.load_state_dict({"weight": sh.ones((1, 2), sh.bf16)}, keep_dtype=True)
        >>> layer.weight.dtype
        bf16
        """
        self._load(state, keep_dtype)

    def train(self, mode: bool = True) -> Self:
        """Switch dropout and batch statistics on, here and in every module within."""
        for module in self.modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        """Switch dropout off, and normalise with the running statistics."""
        return self.train(False)

    def freeze(self) -> Self:
        """Stop training every parameter. Running statistics stop with `eval()`."""
        for _, parameter in self._found(Parameter):
            parameter.freeze()
        return self

    def unfreeze(self) -> Self:
        """Train every parameter again."""
        for _, parameter in self._found(Parameter):
            parameter.unfreeze()
        return self

    def to(self, device: Device | str) -> Self:
        """Move every parameter and buffer, in place. Optimizers follow at their next step."""
        return self._convert(lambda cell: converted(cell, cell.dtype, resolve(device)))

    def to_dtype(self, dtype: type[DType]) -> Self:
        """Convert every float parameter and buffer, in place. Optimizers follow at their next step.

        Running statistics stay in f32 or wider. If a value is too large for `dtype`, nothing is converted.
        """
        if getattr(dtype, "kind", None) != "float":
            raise DTypeError(f"cannot convert a module to {dtype!r}: it needs f16, bf16, f32 or f64")
        return self._convert(lambda cell: converted(cell, cell._dtype_in(dtype), cell.device))

    def summary(self, *inputs: object) -> str:
        """A table of the modules and their parameters and, given example inputs, their output shapes.

        >>> print(sh.nn.Sequential(sh.nn.Linear(64, 32), sh.nn.ReLU()).summary(sh.zeros((5, 64))))
        Name  Module      Output   Shapes                       Parameters
              Sequential  (5, 32)
        0     Linear      (5, 32)  weight (32, 64), bias (32,)       2,080
        1     ReLU        (5, 32)
        2,080 parameters, 2,080 trainable
        """
        from shaped.nn.summary import summarize

        return summarize(self, inputs)

    def __repr__(self) -> str:
        from shaped.nn.summary import tree

        return tree(self)

    def _repr_html_(self) -> str:
        from shaped.nn.summary import html_table

        return html_table(self)

    def _convert(self, function: Callable[[AnyCell], AnyTensor]) -> Self:
        cells = self._found(Assignable)
        # All are converted before any changes, so that running out of memory leaves a usable model.
        changes, faults = [], []
        for name, cell in cells:
            changes.append((cell, value := function(cell)))
            if why := overflow(cell, value):
                faults.append(f"{name} {why}")
            evict(cell._array)
        if faults:
            raise StateError(f"cannot convert {type(self).__name__}", faults)
        for cell, value in changes:
            cell._convert(value)
        return self

    def _found(self, kind: type[T]) -> list[tuple[str, T]]:
        first: dict[int, tuple[str, T]] = {}
        for name, each in walk(self):
            if isinstance(each, kind):
                first.setdefault(id(each), (name, each))
        return list(first.values())


def _require_no_stray(name: str, tensor: AnyTensor, leaves: set[Record]) -> None:
    """Refuse an attribute such as `Parameter(x) * 0.1`, which looks trained and is not."""
    steps = [each._record for each in ancestry([tensor]) if each._record]
    sources = {step for step in steps if step.op is None}
    # One with a longer history is an activation, kept from a call.
    if len(steps) <= _MOST_STRAY_STEPS and sources and sources.isdisjoint(leaves):
        raise TypeError(
            f"cannot train {name}: it takes gradients, but is no nn.Parameter and comes from none in this "
            "module; wrap its final value in nn.Parameter, or detach() it"
        )

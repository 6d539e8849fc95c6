"""`vmap`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

from shaped.core.dispatch import apply
from shaped.core.modes import example, setting
from shaped.core.value import AnyTensor
from shaped.dtypes import u64
from shaped.errors import ShapeError
from shaped.ops import views
from shaped.ops.elementwise import cast
from shaped.ops.random_bits import KEY, STATE_STEP
from shaped.transforms import trees
from shaped.transforms.batching import lazily_batched
from shaped.transforms.structure import Tree, common_size, tensors_of


def vmap(function: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """`function` on each example along an axis of its arguments, with the results stacked, and no Python loop.

    `in_axes` is an axis for all positional arguments, or a tuple with one for each. None shares an argument
    between the examples, as keyword arguments and modules are shared. `out_axes` places the new axis in the
    results. Either can go on into a tuple, list or dict. Each example draws its own random numbers.

    >>> dot = lambda x, y: (x * y).sum()
    >>> sh.vmap(dot, (0, None))(sh.tensor([[1.0, 2.0], [3.0, 4.0]]), sh.tensor([1.0, 10.0])).tolist()
    [21.0, 43.0]
    """
    if not callable(function):
        raise TypeError(f"cannot vmap a {type(function).__name__}: it needs a function or a module")

    @wraps(function, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        if isinstance(in_axes, tuple | list) and len(in_axes) != len(args):
            raise TypeError(
                f"cannot vmap: in_axes has {len(in_axes)} entries, for {len(args)} positional arguments"
            )
        specs = in_axes if isinstance(in_axes, tuple | list) else [in_axes] * len(args)
        given = [tensors_of(None if specs[at] is None else x, f"argument {at}") for at, x in enumerate(args)]
        leaves = [
            x for tree, spec in zip(given, specs, strict=True) for x in _with_axes(tree, spec, "in_axes", 0)
        ]
        size = common_size("vmap", [(name, x.shape[axis]) for name, x, axis in leaves if axis is not None])
        if size is None:
            raise TypeError("cannot vmap: no positional argument has a tensor to map over")
        results: list[Tree] = []

        def of_one(position: AnyTensor, *items: AnyTensor) -> list[AnyTensor]:
            remaining, outer = iter(items), example.get()
            values = iter([x if axis is None else next(remaining) for _, x, axis in leaves])

            def rebuilt(argument: object, tree: Tree, spec: object) -> object:
                return argument if spec is None else tree.rebuilt(values)

            stream = apply(KEY, (cast(position, u64) + STATE_STEP,))
            with setting(example, stream if outer is None else apply(KEY, (outer,)) ^ stream):
                returned = function(*map(rebuilt, args, given, specs), **kwargs)
            results.append(tensors_of(returned, "the result"))
            return results[0].leaves

        inputs = [views.iota(size), *[_moved(x, axis, 0) for _, x, axis in leaves if axis is not None]]
        outputs = lazily_batched(of_one, inputs, [True] * len(inputs))
        placed = []
        for (name, _, axis), output in zip(
            _with_axes(results[0], out_axes, "out_axes", 1), outputs, strict=True
        ):
            if axis is None and output.is_batched:
                raise ShapeError(
                    f"cannot vmap: out_axes is None for {name}, which differs between the examples"
                )
            placed.append(output.tensor if axis is None else _moved(output.spread(size), 0, axis))
        return results[0].rebuilt(placed)

    return mapped


def _with_axes(tree: Tree, spec: Any, option: str, added: int) -> Iterator[tuple[str, AnyTensor, int | None]]:
    """Each tensor with its name and its axis, which counts `added` more than the tensor has."""
    try:
        axes = list(trees.spread(spec, tree.shape))
    except ValueError:
        raise TypeError(
            f"cannot vmap: {option} has {spec!r} for {tree.name}, which is {trees.described(tree.shape)}"
        ) from None
    for (name, x), axis in zip(tree.named(), axes, strict=True):
        rank = x.ndim + added
        if axis is not None and (isinstance(axis, bool) or not hasattr(axis, "__index__")):
            raise TypeError(f"cannot vmap: {option} has {axis!r} for {name}, and an axis is an int or None")
        if axis is not None and not -rank <= axis < rank:
            advice = "" if added else "; share it with None"
            raise ShapeError(f"cannot vmap: {option} has axis {axis} for {name}, of shape {x.shape}{advice}")
        yield name, x, None if axis is None else operator.index(axis) % rank


def _moved(x: AnyTensor, source: int, target: int) -> AnyTensor:
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(target, source)
    return x if source == target else views.permute(x, tuple(order))

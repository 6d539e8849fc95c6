"""Converts the weights of a model's linear and embedding layers to 8 or 4 bits."""

from typing import Literal, TypeVar

from shaped.core.mapped import evict
from shaped.core.signature import signature
from shaped.core.value import AnyTensor
from shaped.dtypes import bf16, i8
from shaped.errors import StateError
from shaped.nn import codes
from shaped.nn.cells import Parameter, current
from shaped.nn.linear import Embedding, Linear
from shaped.nn.module import Module
from shaped.nn.quantized import QuantizedWeight
from shaped.nn.unloaded import absence, unloaded
from shaped.ops import views

M = TypeVar("M", bound=Module)

# Elements that are converted at a time, which bounds the memory that conversion takes.
BLOCK = 1 << 18


def quantize(
    model: M, bits: Literal[4, 8] = 8, *, group_size: int = 32, embedding_bits: Literal[4, 8] = 8
) -> M:
    """Store each `Linear` weight in `bits`, and each `Embedding` weight in `embedding_bits`, in place.

    Every `group_size` neighbours in a row share a 16-bit scale. The weights keep their shapes, dtypes and ties,
    and stop training; gradients still flow through them to the inputs. Other parameters stay as they are.

    >>> layer = sh.nn.quantize(sh.nn.Linear(64, 3), bits=4)
    >>> layer.weight.shape, layer.state_dict()["weight.codes"].shape, layer(sh.ones((5, 64))).shape
    ((3, 64), (3, 2, 16), (5, 3))
    """
    if not isinstance(model, Module):
        raise TypeError(f"cannot quantize {type(model).__name__}: it needs an nn.Module")
    for name, given in (("bits", bits), ("embedding_bits", embedding_bits)):
        if type(given) is not int or given not in (4, 8):
            raise ValueError(f"cannot quantize with {name}={given!r}: it must be 4 or 8")
    if type(group_size) is not int or group_size < 2 or group_size % 2:
        raise ValueError(f"cannot quantize with group_size={group_size!r}: it must be a positive even int")
    modules = model.named_modules()
    layers = [(name, each) for name, each in modules if isinstance(each, Linear | Embedding)]
    tables = {id(each.weight) for _, each in layers if isinstance(each, Embedding)}
    made: dict[int, QuantizedWeight] = {}
    for name, layer in layers:
        weight = layer.weight
        if isinstance(weight, Parameter) and weight.size and id(weight) not in made:
            width = embedding_bits if id(weight) in tables else bits
            packed, scales = _encoded(weight, width, group_size)
            if not (absence(scales) or scales.isfinite().all()):
                key = f"{name}.weight".lstrip(".")
                raise StateError(f"cannot quantize {type(model).__name__}", [f"{key} is not finite"])
            made[id(weight)] = QuantizedWeight(packed, scales, width, weight._signature)
    places = [(x, key, held) for _, x in modules for key, held in vars(x).items() if id(held) in made]
    for module, key, held in places:
        # `Module` keeps any other tensor from taking a parameter's place.
        object.__setattr__(module, key, made[id(held)])
    return model


def _encoded(weight: AnyTensor, bits: int, group_size: int) -> tuple[AnyTensor, AnyTensor]:
    """The codes and the scales. The last group of a row is filled up with zeros."""
    (rows, width), device = weight.shape, weight.device
    shape = (rows, -(-width // group_size), group_size * bits // 8)
    if absence(weight):
        return unloaded(signature(i8, shape, device), weight), unloaded(
            signature(bf16, shape[:2], device), weight
        )
    padded = views.pad(current(weight), [(0, -width % group_size)])
    packed, scales = [], []
    for block in views.reshape(padded, (rows * shape[1], group_size)).split(max(1, BLOCK // group_size)):
        # Sizes are rounded up to a power of two, so that few kernels are compiled.
        count = block.shape[0]
        whole = views.pad(block, [(0, (1 << (count - 1).bit_length()) - count), (0, 0)])
        scale = codes.best_scales(whole, bits)
        scales.append(scale[:count])
        packed.append(codes.codes_of(whole, scale, bits)[:count])
    evict(weight._data)
    return views.reshape(views.concat(packed, 0), shape), views.reshape(views.concat(scales, 0), shape[:2])

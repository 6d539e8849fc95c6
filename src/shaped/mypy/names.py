"""The library's names as mypy spells them."""

from typing import Final

TENSOR: Final = "shaped.tensors.Tensor"
SHAPE: Final = "shaped.markers.Shape"
DYN: Final = "shaped.markers.Dyn"
MARKERS: Final = "shaped.markers"
ARITHMETIC: Final = "shaped.shapes.arithmetic"
DTYPES: Final = "shaped.dtypes"
OPERATIONS: Final = ("shaped.functional.", "shaped.autograd.")
SPELLED: Final = "shaped.functional.spelled"
MODULE: Final = "shaped.nn.module.Module"
CONTAINER: Final = "shaped.nn.containers._Container"
JITTED: Final = "shaped.compiler.jit.Jitted"
LAYERS: Final = "shaped.nn."

ANNOTATIONS: Final = frozenset({DYN, *(f"{MARKERS}.{name}" for name in ("Add", "Sub", "Mul", "Div"))})


def in_library(fullname: str) -> bool:
    return fullname == "shaped" or fullname.startswith("shaped.")

"""What to write in place of the names that users of PyTorch and NumPy reach for first."""

from typing import NoReturn

FUNCTIONS = {
    "array": "tensor",
    "cat": "concat",
    "compile": "jit",
    "concatenate": "concat",
    "float32": "f32",
    "float64": "f64",
    "from_numpy": "tensor",
    "int64": "i64",
    "manual_seed": "seed",
    "rand": "uniform",
    "randn": "normal",
    "randperm": "permutation",
}
METHODS = {
    "T": "x.transpose()",
    "astype": "x.to_dtype(dtype)",
    "clone": "x itself, which never changes",
    "contiguous": "x itself, which reshapes in any layout",
    "dim": "x.ndim",
    "expand": "x.broadcast_like(shape)",
    "grad": "loss.backward()[x]",
    "numel": "x.size",
    "view": "x.reshape_like(shape)",
}


def missing(owner: str, name: str, instead: str) -> property:
    """An attribute that says what to use instead. `__getattr__` would slow down all the others."""

    def refuse(_: object) -> NoReturn:
        raise AttributeError(f"{owner} has no attribute {name!r}: use {instead}")

    return property(refuse)

"""The two exporters. Each loads its library, ONNX or LLVM, when it is first called."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from shaped.export.tracing import traced
from shaped.io.atomic import AnyPath


def onnx(f: Callable[..., Any], path: AnyPath, *examples: object) -> None:
    """Write `f` as an ONNX model, for arguments like `examples`.

    Their tensors become the inputs, and anything else is fixed. A dim that `f` annotates with a `TypeVar` or `int`
    is dynamic. A buffer that `f` assigns becomes one more input, with its present value as the default, and output.

    >>> path = getfixture("tmp_path") / "layer.onnx"
    >>> sh.export.onnx(sh.nn.Linear(3, 2), path, sh.zeros((1, 3)))
    >>> path.exists()
    True
    """
    if not find_spec("onnx"):
        raise ModuleNotFoundError("cannot export to ONNX: install shaped-tensors[onnx]", name="onnx")
    from shaped.export.to_onnx.model import write

    with traced(f, examples) as function:
        write(function, path)


def native(
    f: Callable[..., Any], folder: AnyPath, *examples: object, name: str = "model", cpu: str = "native"
) -> None:
    """Write `f` as `name.o`, `name.h` and `name.weights`, for a C program that needs only the C library.

    Inputs and dynamic dims are as for `onnx`. `cpu` is "native" for this very processor, or one of "x86-64",
    "x86-64-v2", "x86-64-v3", "x86-64-v4" and "aarch64".

    >>> folder = getfixture("tmp_path")
    >>> sh.export.native(sh.nn.Linear(3, 2), folder, sh.zeros((1, 3)))
    >>> sorted(each.name for each in folder.iterdir())
    ['model.h', 'model.o', 'model.weights']
    """
    from shaped.export.to_native.files import write

    with traced(f, examples) as function:
        write(function, folder, name, cpu)

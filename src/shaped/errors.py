"""The errors that `shaped` raises."""


class ShapeError(ValueError):
    """Shapes, sizes or axes do not fit the call."""


class DTypeError(TypeError):
    """A dtype does not fit the call."""


class DeviceError(RuntimeError):
    """Tensors are on different devices, or a device is not available."""


class GradientError(RuntimeError):
    """A gradient was asked of something that has none."""


class TraceError(RuntimeError):
    """A function does something that `jit` cannot compile."""


class StateError(ValueError):
    """A state dict or checkpoint does not fit what it is loaded into. `faults` has a line for each key."""

    def __init__(self, call: str, faults: list[str]) -> None:
        super().__init__(call, faults)
        self.faults = faults

    def __str__(self) -> str:
        return "\n  ".join([f"{self.args[0]}:", *self.faults])


class FileFormatError(ValueError):
    """A file is damaged, too large, or not of the format that it should be."""

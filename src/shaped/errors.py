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

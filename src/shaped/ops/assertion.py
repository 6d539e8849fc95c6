"""A check of a tensor's elements. Compiled code makes it too, before it changes any state."""

from typing import Any

from shaped.core.device import Array
from shaped.core.dispatch import apply
from shaped.core.op import Op
from shaped.core.value import AnyTensor


def located(message: str, position: tuple[int, ...]) -> str:
    """The message with a position, if there is one, in place of its `{}`."""
    return message.replace("{}", f" at index {', '.join(map(str, position))}" if position else "")


def _refuse(xp: Any, wrong: Array, error: type[Exception], message: str) -> Array:
    if xp.any(wrong):
        raise error(
            located(message, tuple([int(each[0]) for each in xp.nonzero(wrong)]) if wrong.ndim else ())
        )
    return wrong


REFUSE = Op("refuse", lambda wrong, *_: wrong, _refuse, elementwise=True, may_raise=lambda *_: True)


def refuse(wrong: AnyTensor, message: str, error: type[Exception] = ValueError) -> None:
    """Raise if any element is true. A `{}` in the message becomes the first one's position."""
    apply(REFUSE, (wrong,), error, message)

"""Conversions between f32 and the bits of f16, for x86 processors that have no instruction for them.

LLVM would call functions of a C compiler's runtime library there, which a Python process need not have.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from shaped.compiler.codegen.symbol import Symbol

_INFINITY, _F16_INFINITY, _F16_NAN = 0x7F800000, 0x7C00, 0x7E00
# As the bits of an f32: the least normal f16, and the least power of two above the greatest.
_LEAST_NORMAL, _OVERFLOW = 113 << 23, 143 << 23
_BIAS_DIFFERENCE = 112


def widened(stored: Symbol) -> Symbol:
    """An f32 from a u16."""
    bits = stored.astype(np.uint32)
    size = (bits & 0x7FFF) << 13
    finite = (size.view(np.float32) * 2.0**_BIAS_DIFFERENCE).view(np.uint32)
    whole = bits.call("where", size >= _F16_INFINITY << 13, size | _INFINITY, finite)
    return (whole | (bits & 0x8000) << 16).view(np.float32)


def narrowed(x: Symbol) -> Symbol:
    """A u16 from an f32, rounded to nearest even."""
    bits = x.view(np.uint32)
    size = bits & 0x7FFFFFFF
    normal = (size - (_BIAS_DIFFERENCE << 23) + 0xFFF + (size >> 13 & 1)) >> 13
    # The last place of 0.5 is the least f16, so the addition does the rounding.
    subnormal = (size.view(np.float32) + 0.5).view(np.uint32) - 0x3F000000
    finite = x.call("where", size < _LEAST_NORMAL, subnormal, normal)
    whole = x.call(
        "where", size > _INFINITY, _F16_NAN, x.call("where", size >= _OVERFLOW, _F16_INFINITY, finite)
    )
    return (whole | bits >> 16 & 0x8000).astype(np.uint16)

"""Counter-based random bits: each is a pure function of a key and its position, so drawing them compiles.

A stream of 64-bit keys is SplitMix64. Within one draw, positions are hashed in 32-bit lanes by two rounds
of MurmurHash3's finaliser, each under half of the key.
"""

import math
from typing import Any

from shaped.core.device import Array
from shaped.core.op import Op
from shaped.dtypes import u32
from shaped.shapes.types import TensorType

STATE_STEP = 0x9E3779B97F4A7C15


def _key(xp: Any, state: Array) -> Array:
    state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9
    state = (state ^ (state >> 27)) * 0x94D049BB133111EB
    return state ^ (state >> 31)


def _scrambled(word: Array) -> Array:
    word = (word ^ (word >> 16)) * 0x85EBCA6B
    word = (word ^ (word >> 13)) * 0xC2B2AE35
    return word ^ (word >> 16)


def _bits(xp: Any, position: Array, key: Array) -> Array:
    inner = _scrambled(position.astype(xp.uint32) + key.astype(xp.uint32))
    # Without the last addition this would be a permutation, and no word would ever repeat within a draw.
    return _scrambled(inner ^ (key >> 32).astype(xp.uint32)) + inner


def _drawn(xp: Any, choice: Array, peak: Array) -> Array:
    if xp.any(~(peak > -math.inf)):
        raise ValueError("cannot call categorical on a row of logits that holds NaN, or only -inf")
    return choice


KEY = Op("random_key", lambda state: state, _key, elementwise=True)
BITS = Op("random_bits", lambda position, key: TensorType(u32, position.shape), _bits, elementwise=True)
# A categorical draw as it is, if the greatest logit of its row shows that there was something to choose.
DRAWN = Op("categorical", lambda choice, peak: choice, _drawn, elementwise=True, may_raise=lambda *_: True)

"""The error of compiled functions over every f32, against f64: `python -m tests.compiler.ulps [NAME ...]`."""

import sys

import numpy as np
import torch

import shaped as sh

NAMES = ("exp", "log", "tanh", "erf", "expm1", "log1p", "sin", "cos")
MOST_ULPS = 4
CHUNK = 1 << 16


def errors(got, exact):
    """In units of the last place of `got`'s dtype. NaN, infinities and the sign of zero must be right."""
    limits = np.finfo(got.dtype)
    with np.errstate(all="ignore"):
        rounded = exact.astype(got.dtype)
        unit = np.maximum(np.ldexp(float(limits.eps) / 2, np.frexp(exact)[1]), limits.smallest_subnormal)
        found = np.abs(got - exact) / unit
    special = ~np.isfinite(rounded) | ~np.isfinite(got) | (exact == 0)
    ours, theirs = got[special], rounded[special]
    agree = (ours == theirs) & (np.signbit(ours) == np.signbit(theirs)) | np.isnan(ours) & np.isnan(theirs)
    found[special] = np.where(agree, 0, np.inf)
    return found


def worst(name, chunks):
    """The greatest error in ulps, and where it is."""
    compiled, found = sh.jit(getattr(sh, name)), (0.0, 0.0)
    for x in chunks:
        with np.errstate(all="ignore"):
            wide = x.astype(np.float64)
            exact = torch.from_numpy(wide).erf().numpy() if name == "erf" else getattr(np, name)(wide)
        each = errors(compiled(sh.tensor(x)).numpy(), exact)
        found = max(found, (float(each.max()), float(x[each.argmax()])))
    return found


def every_f32():
    for start in range(0, 1 << 32, CHUNK):
        yield np.arange(start, start + CHUNK, dtype=np.uint32).view(np.float32)


if __name__ == "__main__":
    sh.set_num_threads(1)
    most = 0.0
    for name in sys.argv[1:] or NAMES:
        error, place = worst(name, every_f32())
        print(f"{name}: {error:.2f} ulps at {place!r}", flush=True)
        most = max(most, error)
    sys.exit(most > MOST_ULPS)

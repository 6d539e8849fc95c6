"""Benchmarks. Run each from the repository's root, as `python -m benchmarks.speed`."""

import os

# A first call is timed with its compiling, unless a benchmark names a folder of its own.
os.environ.setdefault("SHAPED_CACHE_DIR", "")

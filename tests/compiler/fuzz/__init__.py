"""Random programs, run compiled, eagerly and in PyTorch: `python -m tests.compiler.fuzz --help`."""

import os

# These change the compiler's thresholds, which the cache's key does not cover.
os.environ["SHAPED_CACHE_DIR"] = ""

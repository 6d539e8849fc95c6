"""`python -m shaped`."""

import sys

from shaped.cli import main

if __name__ == "__main__":
    sys.exit(main())

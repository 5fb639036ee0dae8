"""`python -m rx` is the command `rx`."""

import sys

from rx.cli import main

if __name__ == "__main__":
    sys.exit(main())

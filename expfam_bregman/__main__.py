"""``python -m expfam_bregman`` is the ``expfam-bregman`` command."""

import sys

from expfam_bregman.cli import main

if __name__ == "__main__":
    sys.exit(main())

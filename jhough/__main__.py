"""Runs the command line as ``python -m jhough``."""

import sys

from jhough.cli import main

sys.exit(main())

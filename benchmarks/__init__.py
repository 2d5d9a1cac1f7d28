"""Accuracy and speed beside the peers. See docs/benchmarks.md."""

import os

# Contenders run in processes of their own, which must all find room on a GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

"""Refuses to use JAX in a process that was forked while JAX was running, where it would hang."""

import os
import sys

from jhough.records import JhoughError

_forked_from_running_jax = False


def watch_forks() -> None:
    """From now on, each forked child notes whether its parent had started JAX."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_note_fork)


def check_not_forked() -> None:
    """Call before a job's first use of JAX."""
    if _forked_from_running_jax:
        raise JhoughError(
            "this process was forked from one in which JAX was running, and would hang: start "
            "workers with multiprocessing.get_context('spawn'), or use match_each or detect_each"
        )


def _note_fork() -> None:
    global _forked_from_running_jax
    # No public function of JAX tells whether it is running without starting it.
    bridge = sys.modules.get("jax._src.xla_bridge")
    _forked_from_running_jax = bool(getattr(bridge, "_backends", None))

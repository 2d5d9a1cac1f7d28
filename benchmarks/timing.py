"""Times a contender in a fresh process, so that its first call and its memory are its own."""

import multiprocessing
import os
import platform
import resource
import sys
import time
from importlib.metadata import version


def _measure(prepare, problem):
    """The first call's time, the best warm time, the peak memory in MB, and the result."""
    run, times = prepare(*problem), []
    while len(times) < 2 or (sum(times[1:]) < 2 and len(times) < 20):
        start = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - start)
    unit = 1e6 if sys.platform == "darwin" else 1e3
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
    return times[0], min(times[1:]), peak, result


def measure(prepare, problem):
    """`prepare(*problem)` returns the function to time."""
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        return pool.apply(_measure, (prepare, problem))


def machine():
    return f"JAX {version('jax')}, Python {platform.python_version()}, {os.cpu_count()} cores"

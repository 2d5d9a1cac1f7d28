"""Times a contender in a fresh process, so that its first call and its memory are its own."""

import multiprocessing
import os
import platform
import resource
import statistics
import subprocess
import sys
import time

import jax

from benchmarks import sets


def peak_memory():
    """Of this process so far, in MB. A GPU's own memory is not in it."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e3
    )


def _measure(prepare, problem):
    """The first call's time, the best warm time, the peak memory in MB, and the result."""
    run, times = prepare(*problem), []
    while len(times) < 2 or (sum(times[1:]) < 2 and len(times) < 20):
        start = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - start)
    return times[0], min(times[1:]), peak_memory(), result


def warm(run):
    """The median time of some calls in this process, after a first one."""
    run()
    times = []
    while len(times) < 2 or (sum(times) < 0.1 and len(times) < 15):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def apart(function, *args):
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        return pool.apply(function, args)


def measure(prepare, problem):
    """`prepare(*problem)` returns the function to time."""
    return apart(_measure, prepare, problem)


def heading():
    print(f"\n{machine()}")
    sets.heading("work", "by", "first call, s", "warm, ms", "time over ours", "peak MB")


def report(work, problem, contenders, each=1):
    """One row a contender; the first is ours. The warm time is for one of `each` images."""
    ours = None
    for name, prepare in contenders.items():
        first, warm, peak, _ = measure(prepare, problem)
        ours, milliseconds = ours or warm, 1000 * warm / each
        shown = f"{milliseconds:.{int(milliseconds < 100)}f}"
        sets.row(work, name, f"{first:.2f}", shown, f"{warm / ours:.2f}", round(peak))


def command(cache, *arguments):
    """The seconds that a whole `jhough` command takes, with this folder for its compilations."""
    start, environment = time.perf_counter(), os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)}
    environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"  # as in the command's own cache
    line = [sys.executable, "-m", "jhough", *map(str, arguments)]
    subprocess.run(line, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def on_gpu():
    return jax.default_backend() == "gpu"


def machine():
    card = f", {jax.devices()[0].device_kind}" if on_gpu() else ""
    return (
        f"JAX {jax.__version__}, Python {platform.python_version()}, {os.cpu_count()} cores{card}"
    )

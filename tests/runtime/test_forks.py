import os
import subprocess
import sys

import pytest

PROGRAM = """
import os, signal
import jax, jhough

def in_child():
    if not os.fork():
        signal.alarm(30)
        try:
            jhough.train(None)
        except jhough.JhoughError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()

jhough.train
in_child()
jax.devices()
in_child()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_job_in_a_fork_of_running_jax_fails_at_once_and_names_spawn():
    ended = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    before, after = ended.stdout.splitlines()
    assert "give a data set" in before
    assert "spawn" in after

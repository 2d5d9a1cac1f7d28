"""Trains one SVM on four devices in two processes, and compares it with one device's.

The script starts both processes itself, each with two virtual CPU devices, and they meet on
127.0.0.1. On a cluster, start `work` once on each host, with the address of the first.
"""

import functools
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jhough import isk, svm

PROCESSES, EXAMPLES = 2, 120
KERNEL = {"num_words": 5, "grid": isk.Grid((15, 15), stride=2)}
LABELS = np.resize([1, -1, -1], EXAMPLES)


def objects():
    """Objects keep their parts roughly in place. Every process makes the same ones."""
    rng = np.random.default_rng(0)
    xy = rng.uniform(-12, 12, (EXAMPLES, 20, 2))
    xy[LABELS > 0] = xy[0] + rng.normal(0, 4, xy[LABELS > 0].shape)
    word = np.tile(np.arange(20) % 5, (EXAMPLES, 1))
    return isk.Features(np.float32(xy), np.int32(word), np.ones(word.shape, np.float32))


def train(x, mesh=None):
    """The Gram matrix, and the decision values of an SVM that is trained without it."""
    multiply = functools.partial(isk.product, mesh=mesh, **KERNEL)
    product = jax.tree_util.Partial(multiply, x, x, bandwidth=2.0)
    solution = svm.solve(product, LABELS, c=0.02, tol=1e-4)
    gram = isk.gram(x, x, bandwidth=2.0, mesh=mesh, **KERNEL)
    return gram, product(solution.coefficients) + solution.bias


def work(address, rank, out):
    jax.distributed.initialize(
        address,
        num_processes=PROCESSES,
        process_id=int(rank),
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
    )
    mesh = Mesh(jax.devices(), "devices")
    by_example = NamedSharding(mesh, PartitionSpec("devices"))
    gram, decisions = train(jax.device_put(objects(), by_example), mesh)
    rows = [part.index[0] for part in gram.addressable_shards]
    print(f"process {rank} holds rows", " and ".join(f"{r.start} to {r.stop}" for r in rows))
    gram = process_allgather(gram, tiled=True)
    if jax.process_index() == 0:
        np.savez(out, gram=gram, decisions=decisions)
    jax.distributed.shutdown()


def in_processes(out):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2", "no_proxy": "127.0.0.1"}
    command = [sys.executable, __file__, "--work", address]
    workers = [subprocess.Popen([*command, str(k), out], env=env) for k in range(PROCESSES)]
    try:
        if any(worker.wait(timeout=300) for worker in workers):
            raise RuntimeError("a process failed")
    finally:
        for worker in workers:
            worker.kill()
    with np.load(out) as saved:
        return saved["gram"], saved["decisions"]


if __name__ == "__main__" and sys.argv[1:2] == ["--work"]:
    work(*sys.argv[2:])
elif __name__ == "__main__":
    import matplotlib.pyplot as plt

    with tempfile.TemporaryDirectory() as folder:
        gram, decisions = in_processes(Path(folder) / "results.npz")
    gram_alone, decisions_alone = train(objects())

    figure, (left, right) = plt.subplots(1, 2, figsize=(8.5, 4), layout="constrained")
    left.imshow(gram, vmax=np.percentile(gram, 99))
    left.hlines(EXAMPLES * np.arange(1, 4) / 4 - 0.5, -0.5, EXAMPLES - 0.5, color="white")
    left.set(title="the Gram matrix: one band a device", xlabel="example", ylabel="example")
    right.scatter(decisions_alone, decisions, c=np.where(LABELS > 0, "tab:orange", "tab:blue"))
    most = np.abs(decisions - decisions_alone).max()
    right.set(title=f"decisions, within {most:.0e}", xlabel="one device", ylabel="two processes")
    figure.savefig("several_devices.png", dpi=120)

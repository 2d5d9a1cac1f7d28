import gc
import os
from pathlib import Path

import hypothesis
import jax
import pytest

# With these flags a search compiles sooner. Set XLA_FLAGS, even to nothing, to test
# the programs as a user gets them.
QUICK_FLAGS = [
    "--xla_backend_optimization_level=1",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_backend_extra_options=xla_cpu_disable_slp_vectorizer,xla_cpu_disable_loop_unrolling",
    "--xla_cpu_parallel_codegen_split_count=1",
]
QUICK = os.environ.setdefault("XLA_FLAGS", " ".join(QUICK_FLAGS)) == " ".join(QUICK_FLAGS)
# No optimisation at all halves that again, but the programs run five times as long. It suits the
# tests that run each of theirs once or twice: those of these folders, and those with the mark.
UNOPTIMISED = {"contrast", "features", "isk", "ops", "svm"}

# The tests whose paths start alike here compile the same programs.
SHARING = {
    "search": (
        "matcher/",
        "cli/test_commands",
        "cli/test_inputs",
        "cli/test_outputs",
        "test_eval",
        "test_formats",
    ),
    "training": ("detector/", "cli/test_models", "test_storage"),
}

# Tracing makes millions of objects and few cycles.
gc.set_threshold(100_000)

# No test reads the source locations in a program.
jax.config.update("jax_traceback_in_locations_limit", 0)

# Virtual devices, for the tests that use a mesh. All else runs on the first.
jax.config.update("jax_num_cpu_devices", 4)

# The tests download nothing, and find no copy of the network, unless they have real images too.
if "JHOUGH_DATA" not in os.environ:
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(Path(__file__).parent / "no-hub")}

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "unoptimised: no other test needs its programs to be fast")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Gives the tests that share programs to one worker, and starts with the two long groups."""
    groups = {}
    for item in items:
        name = item.path.relative_to(config.rootpath / "tests").as_posix()
        groups[item] = next((k for k, starts in SHARING.items() if name.startswith(starts)), name)
        item.add_marker(pytest.mark.xdist_group(groups[item]))
    items.sort(key=lambda item: groups[item] not in SHARING)


@pytest.fixture(autouse=True)
def optimisation(request):
    marked = request.node.get_closest_marker("unoptimised") is not None
    suits = marked or request.path.parent.name in UNOPTIMISED
    jax.config.update("jax_disable_most_optimizations", QUICK and suits)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets. Tests that use it skip without JHOUGH_DATA."""
    if "JHOUGH_DATA" not in os.environ:
        pytest.skip("JHOUGH_DATA is not set")
    return Path(os.environ["JHOUGH_DATA"])

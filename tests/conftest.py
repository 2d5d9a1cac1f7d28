import os
from pathlib import Path

import hypothesis
import jax
import pytest

# Virtual devices, for the tests that use a mesh. All else runs on the first.
jax.config.update("jax_num_cpu_devices", 4)

# The tests download nothing, and find no copy of the network, unless they have real images too.
if "JHOUGH_DATA" not in os.environ:
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(Path(__file__).parent / "no-hub")}

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets. Tests that use it skip without JHOUGH_DATA."""
    if "JHOUGH_DATA" not in os.environ:
        pytest.skip("JHOUGH_DATA is not set")
    return Path(os.environ["JHOUGH_DATA"])

import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory, pytestconfig):
    """Keep every test, and every process that one starts, away from the user's W&B account and caches."""
    home = tmp_path_factory.mktemp("home")
    (home / "netrc").touch()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("WANDB_", "SLURM_"))]:
            patch.delenv(name)
        for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "SCALING_CACHE"):
            patch.setenv(name, str(home / name.lower()))
        patch.setenv("NETRC", str(home / "netrc"))
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("WANDB_MODE", "disabled")
        patch.setenv("OMP_NUM_THREADS", "1")
        # For the server behind `warm_command.py`.
        patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
        if pytestconfig.getoption("markexpr") != "gpu":
            # Results repeat bit for bit only on a CPU.
            patch.setenv("CUDA_VISIBLE_DEVICES", "")
        from scaling.launch.worker import prepare_libraries

        prepare_libraries(threads=1)
        yield


def pytest_collection_modifyitems(items):
    """Run the slow tests first, so that the processes end together."""
    items.sort(key=lambda item: (not item.get_closest_marker("long"), not item.get_closest_marker("slow")))


@pytest.fixture(scope="session")
def outside_data():
    if "SCALING_OUTSIDE_DATA" not in os.environ:
        pytest.skip("SCALING_OUTSIDE_DATA is not set")
    return Path(os.environ["SCALING_OUTSIDE_DATA"])

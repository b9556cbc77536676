import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parents[1]
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests' models are too small to share out

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """No test reads the user's cache, store, cluster or cloud account."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            ours = name.startswith("ANGIOSWEEP_") and not name.startswith("ANGIOSWEEP_TEST_")
            if ours or name.startswith("AWS_") or name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):
                patch.delenv(name)
        patch.setenv("ANGIOSWEEP_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("PYTHONPATH", str(ROOT / "platform"))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of real files, which the project does not ship."""
    if not os.environ.get("ANGIOSWEEP_TEST_DATA"):
        pytest.skip("ANGIOSWEEP_TEST_DATA is not set")
    return Path(os.environ["ANGIOSWEEP_TEST_DATA"]).resolve()


@pytest.fixture
def cli(capsys):
    """Run a command in this process; gives its exit status, output and error text."""
    from angiosweep.cli.app import main

    def call(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main([str(argument) for argument in arguments])
        return subprocess.CompletedProcess(arguments, exit_.value.code, *capsys.readouterr())

    return call


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not sys.modules["torch"].cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory):
    """A local weights file for timm's `test_vit`, so that no test needs the hub for it."""
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("weights") / "test_vit.safetensors"
    save_file(timm.create_model("test_vit").state_dict(), path)
    return path


@pytest.fixture
def bench(tmp_path, monkeypatch):
    from tests.toys import Bench

    return Bench(tmp_path, monkeypatch)

import os
import uuid

import pytest

from benchmarks.rig import BUCKET, s3_server


@pytest.fixture(scope="session")
def moto():
    with s3_server() as server:
        yield server


@pytest.fixture(scope="session")
def seaweedfs():
    if not os.environ.get("ANGIOSWEEP_TEST_WEED"):
        pytest.skip("ANGIOSWEEP_TEST_WEED does not name SeaweedFS's `weed`")
    with s3_server(os.environ["ANGIOSWEEP_TEST_WEED"]) as server:
        yield server


@pytest.fixture
def on_server(request, monkeypatch):
    """A new place on one of the S3 servers, which the environment then points to."""

    def place(name):
        for variable, value in request.getfixturevalue(name).env.items():
            monkeypatch.setenv(variable, value)
        return f"s3://{BUCKET}/{uuid.uuid4().hex}/a store"

    return place


@pytest.fixture(params=["folder", "moto", "seaweedfs"])
def uri(request, tmp_path, on_server):
    return str(tmp_path / "a store") if request.param == "folder" else on_server(request.param)

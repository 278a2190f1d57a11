import pytest

from tests.worker.rig import Held, Wire


@pytest.fixture
def wire(workers):
    wire = Wire(workers[0]["url"])
    with wire.http:
        yield wire


@pytest.fixture
def held(tmp_path):
    held = Held(tmp_path)
    yield held
    held.release()

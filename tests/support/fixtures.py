"""Fixtures for tests of the whole loop: the scripted API, a router in this process, workers."""

import os

import pytest

from tests.scripted_api import ScriptedApi
from tests.support.driver import Driver, obedient
from tests.support.programs import TOKEN, RouterProgram, WorkerProgram, write_config


@pytest.fixture
def api(home):
    """A test that provokes a rejection on purpose checks `api.rejections` and clears it."""
    with ScriptedApi() as api:
        os.environ.update(ANTHROPIC_BASE_URL=api.url, WORKER_TOKEN=TOKEN)
        yield api
        assert api.rejections == []


@pytest.fixture
async def start(api, home, tmp_path, monkeypatch):
    """`start(*servers, **config sections)` gives a Driver."""
    monkeypatch.chdir(tmp_path)
    drivers = []

    def start(*servers, resume=None, attended=True, **sections):
        drivers.append(
            Driver(write_config(home / "config.toml", servers, **sections), resume, attended)
        )
        return drivers[-1]

    yield start
    for driver in drivers:
        await driver.close()


@pytest.fixture
def program(api, home):
    """`program(*servers, **config sections)` gives a RouterProgram."""
    return lambda *servers, **sections: RouterProgram(home, api.url, servers, **sections)


@pytest.fixture(scope="session")
def worker_api():
    with ScriptedApi() as api:
        api.respond = obedient
        yield api


@pytest.fixture(scope="session")
def worker_pool(worker_api, tmp_path_factory):
    """Three real workers, shared between the tests that leave them running."""
    workers = [
        WorkerProgram(tmp_path_factory.mktemp("worker"), worker_api.url).start(wait=False)
        for _ in range(3)
    ]
    yield [worker.ready() for worker in workers]
    for worker in workers:
        worker.stop()


@pytest.fixture
def workers(worker_pool, worker_api):
    """The shared workers' config entries, named alpha, beta and gamma."""
    worker_api.respond = obedient
    worker_api.requests.clear()
    yield [w.server(name) for w, name in zip(worker_pool, ("alpha", "beta", "gamma"), strict=True)]
    rejections, worker_api.rejections[:] = list(worker_api.rejections), []
    assert rejections == []


@pytest.fixture
def own_worker(worker_api, tmp_path):
    """A real worker that the test may kill."""
    worker_api.respond = obedient
    with WorkerProgram(tmp_path / "own-worker", worker_api.url) as worker:
        yield worker

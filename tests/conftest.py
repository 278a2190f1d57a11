import os
from unittest import mock

import hypothesis
import pytest

from core.config import ConfigFile
from core.toolspec import Call, Host
from tests.support.environment import isolated_environment

pytest_plugins = ["tests.support.fixtures"]

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"a skip is a failure in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def home(tmp_path_factory):
    """Every test has its own home folder and a dummy key."""
    folder = tmp_path_factory.mktemp("home")
    with mock.patch.dict(os.environ, isolated_environment(folder), clear=True):
        yield folder


@pytest.fixture
async def host(home):
    """Write to `host.config_file.path` to configure it."""
    host = Host(ConfigFile(home / "config.toml"))
    yield host
    await host.aclose()


@pytest.fixture
def call(host, home, tmp_path):
    return Call(host, cwd=tmp_path, output_dir=home / "outputs")


@pytest.fixture
def use(call):
    """`await use(tool, **arguments)` runs a tool in `tmp_path` and returns its Result."""

    async def use(tool, /, **arguments):
        return await tool.run(call, arguments)

    return use

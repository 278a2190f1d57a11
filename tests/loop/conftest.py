import pytest

from core.claude import Claude
from core.model import retry
from tests.loop.rig import Rig


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(retry, "PAUSES", (0,) * len(retry.PAUSES))


@pytest.fixture
async def rig(api, tmp_path):
    claude = Claude()
    rig = Rig(tmp_path, claude)
    yield rig
    rig.db.close()
    await claude.aclose()


@pytest.fixture
def rejections(api):
    """`rejections()` gives those since the last look, for a test that provokes them."""

    def take():
        taken, api.rejections[:] = list(api.rejections), []
        return taken

    return take

import asyncio
import os
import select
import socket

import psutil
import pytest

from core.local.sql import TOOLS, rendering, sql_query
from core.local.sql.engine import run
from core.toolspec import ToolError
from tests.support.environment import DUMMY_KEY
from tests.support.waiting import is_running, until

ENDLESS = "SELECT i FROM range(1e15::BIGINT) t(i) WHERE hash(i) % 1000 = 0"


@pytest.fixture
async def engine(use):
    """The engine's process, once it is warm."""
    others = psutil.Process().children()
    await use(sql_query, query="SELECT 1")
    (child,) = set(psutil.Process().children()) - set(others)
    return child


async def test_a_query_runs_in_the_calls_folder_without_secrets(use, host, engine, tmp_path):
    assert [sql_query] == TOOLS and sql_query.check(host).startswith("duckdb 2.")
    (tmp_path / "f.csv").write_text("a,b\n1,x\n2,y\n3,z\n")
    assert (await use(sql_query, query="FROM 'f.csv'", limit=2)).text == (
        "Read f.csv: CSV; utf-8; delimiter ','; header on line 1\n"
        "  Columns: a BIGINT, b VARCHAR\n\n"
        "a | b\n1 | x\n2 | y\n"
        "(first 2 rows; there are more. Aggregate, raise limit, or COPY to a file.)"
    )
    assert DUMMY_KEY not in engine.environ().values()
    scratch = engine.environ()["TMPDIR"]
    await host.aclose()
    assert not is_running(engine.pid) and not os.path.exists(scratch)
    assert os.listdir(tmp_path) == ["f.csv"]


async def test_cancelling_stops_the_work_and_leaves_the_target_intact(use, engine, tmp_path):
    (tmp_path / "out.csv").write_text("old")
    task = asyncio.create_task(use(sql_query, query=f"COPY ({ENDLESS}) TO 'out.csv'"))
    await until(lambda: len(os.listdir(tmp_path)) > 1)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not is_running(engine.pid)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"out.csv": "old"}


async def test_a_deadline_or_a_crash_costs_only_that_call(use, engine):
    task = asyncio.create_task(use(sql_query, query=f"SELECT sum(i) FROM ({ENDLESS})"))
    idle = engine.cpu_times().user
    await until(lambda: engine.cpu_times().user > idle + 0.05)
    engine.kill()
    with pytest.raises(ToolError, match="process died"):
        await task
    assert (await use(sql_query, query="SELECT 6 * 7 AS n")).text == "n\n42\n(1 row)"
    with pytest.raises(ToolError, match=r"did not finish in 0\.2 s"):
        await use(sql_query, query=f"SELECT sum(i) FROM ({ENDLESS})", timeout=0.2)


@pytest.mark.parametrize(
    "query",
    [
        "FROM '{url}/a.csv'",
        "FROM read_text('{url}/a')",
        "COPY (SELECT 1) TO '{url}/a.csv'",
        "INSTALL httpfs FROM '{url}'",
        "EXPLAIN ANALYZE INSTALL httpfs FROM '{url}'",
        "SET autoinstall_extension_repository = '{url}'",
    ],
)
def test_nothing_reaches_the_network(query):
    with socket.create_server(("127.0.0.1", 0)) as server:
        with pytest.raises(ToolError):
            run(query.format(url=f"http://127.0.0.1:{server.getsockname()[1]}"), 1)
        assert not select.select([server], [], [], 0)[0]


def test_extensions_are_never_installed_or_loaded_on_demand():
    query = "SELECT DISTINCT value FROM duckdb_settings() WHERE name LIKE 'auto%known_extensions'"
    assert run(query, 9) == "value\nfalse\n(1 row)"


def test_values_are_shown_exactly_and_cannot_pass_for_one_another():
    query = "SELECT NULL, 'NULL', '', 'a|b', E'x\\ny', 'infinity'::DATE, 1.10, [1, NULL]"
    assert run(query, 1).split("\n")[1] == (
        'NULL | "NULL" | "" | "a|b" | "x\\ny" | infinity | 1.10 | [1, NULL]'
    )


def test_an_endless_or_huge_result_is_cut_and_says_so(monkeypatch):
    assert "first 3 rows; there are more" in run(ENDLESS, 3)
    monkeypatch.setattr(rendering, "MAX_CHARACTERS", 250)
    assert "first 3 rows; there are more" in run("SELECT repeat('x', 100) FROM range(9)", 100)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (" -- nothing", "empty"),
        ("SELEC 1", "syntax error"),
        ("FROM 'none.csv'", "No file matches .*none.csv"),
        ("FROM 'pipe.csv'", "not a regular file"),
        ("SELECT prize FROM 'f.csv'", "(?s)prize.*Columns: price DOUBLE"),
        ("SELECT 1; SELECT nope", "Statement 2 failed; those before it ran"),
        ("FROM read_csv('f.csv', types=['INT'])", "1.6 is not a whole number"),
        ("CREATE TABLE t (a INT); COPY t FROM 'f.csv'", "Use INSERT INTO"),
        ("FROM read_csv('f.csv', skip='x')", "option skip"),
    ],
)
def test_a_bad_query_gets_its_cause(query, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe.csv")
    (tmp_path / "f.csv").write_text("price\n1.6\n")
    with pytest.raises(ToolError, match=message):
        run(query, 1)

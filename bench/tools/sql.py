"""sql_query beside bare DuckDB, which also opens a new database for each query."""

import importlib

from bench.measure import median_ms, row
from core.local.sql import sql_query

ROWS = """SELECT i AS id, 'customer ' || i % 1000 AS name, hash(i) % 1000000 / 100 AS price,
    DATE '2020-01-01' + (i % 1000)::INT AS day, hash(i) / 2 ** 64 AS share FROM range({}) t(i)"""
EVERY_COLUMN = "SELECT name, sum(id), sum(price), max(day), avg(share) FROM '{}' GROUP BY name"


async def measure(call):
    duckdb = importlib.import_module("duckdb")

    def bare(query):
        with duckdb.connect() as connection:
            connection.sql(query).limit(101).fetchall()

    async def compare(label, query, repeats):
        floor = await median_ms(lambda: bare(query), repeats)
        ours = await median_ms(lambda: sql_query.run(call, {"query": query}), repeats)
        row(f"sql_query, {label}", ours, "ms", f"DuckDB {floor:,.0f} ms ({ours / floor:.2f}x)")

    def make(name, rows, options=""):
        duckdb.execute(f"COPY ({ROWS.format(rows)}) TO '{call.cwd / name}' {options}")
        return call.cwd / name

    small = EVERY_COLUMN.format(make("small.csv", 100))
    cold = await median_ms(lambda: sql_query.run(call, {"query": small}), 1)
    row("sql_query, cold, 100 rows", cold, "ms")
    await compare("warm, 100 rows", small, 21)
    await compare("Parquet, 1M rows", EVERY_COLUMN.format(make("a.parquet", 10**6)), 5)
    await compare("JSON lines, 1M rows", EVERY_COLUMN.format(make("a.jsonl", 10**6)), 1)

    titled = call.cwd / "titled.csv"
    titled.write_bytes(b"A title\n" + make("a.csv", 10**6).read_bytes())
    await compare("CSV under a title, 1M rows, first query", EVERY_COLUMN.format(titled), 1)
    await compare("CSV under a title, 1M rows, again", EVERY_COLUMN.format(titled), 1)

    large = make("large.csv", 17_000_000)
    size = f"clean {large.stat().st_size / 1e9:.2f} GB CSV"
    await compare(f"{size}, every column", EVERY_COLUMN.format(large), 3)
    await compare(f"{size}, one column", f"SELECT sum(price) FROM '{large}'", 3)

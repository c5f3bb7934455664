"""Joins give DuckDB's rows in whatever order they are run, and raise no error for being moved."""

import random

import duckdb
import pytest

SPLIT = "--set=scan.split_bytes=1"
HASHED = ["--set=join.broadcast_bytes=0", "--set=shuffle.partitions=3", "--set=join.filter_bytes=0"]
SIZES = {"facts": 3000, "large": 400, "medium": 60, "small": 12, "tiny": 3}


def write(desk, name, select):
    folder = desk / "tables" / name
    folder.mkdir(parents=True)
    duckdb.sql(f"copy ({select}) to '{folder}/0.parquet'")


def in_duckdb(desk, sql):
    with duckdb.connect() as peer:
        for table in (desk / "tables").iterdir():
            peer.read_parquet(f"{table}/*.parquet").create_view(table.name)
        return peer.sql(sql).fetchall()


def explain(desk, sql, *flags):
    return desk.batchctl("explain", "-e", sql, "--tables=tables", *flags).ok()


@pytest.fixture
def star(desk):
    write_star(desk)
    return desk


def write_star(desk):
    """Each table has a key, and for each table a foreign key that may be NULL or match nothing."""
    for salt, (name, rows) in enumerate(SIZES.items()):
        foreign = [
            f"nullif(hash(i, {salt}, {size}) % {size + 2}, 1)::{'int' if salt % 2 else 'bigint'}"
            f" as to_{other}"
            for other, size in SIZES.items()
        ]
        columns = f"i::int id, (hash(i, {salt}) % 10)::int n, 'label ' || n as label"
        write(desk, name, f"select {columns}, {', '.join(foreign)} from range({rows}) t(i)")


def random_joins(rng, count):
    """A query that sums up `count` tables, which are joined in all kinds of ways."""
    tables = {"t0": rng.choice(list(SIZES))}
    source, where = f"{tables['t0']} t0", []
    for number in range(1, count):
        own, table, other = f"t{number}", rng.choice(list(SIZES)), rng.choice(list(tables))
        on = f"{other}.to_{table} = {own}.id"
        if "facts" not in tables.values() and rng.random() < 0.4:
            table = rng.choice(["facts", "large"]) if number < 3 else "medium"
            on = f"{other}.id = {own}.to_{tables[other]}"
        third = rng.choice(list(tables))
        extras = [f"{own}.n < 8", f"{own}.n <> {third}.n", f"{own}.n + {third}.n > 3"]
        extras += [f"{own}.to_tiny = {third}.to_tiny", f"({own}.n > 2 or {third}.n < 5)"]
        on += f" and {rng.choice(extras)}" if rng.random() < 0.4 else ""
        kind = rng.choice(["inner"] * 5 + ["left", "left", "right", "full", "exists", "not exists"])
        if kind.endswith("exists"):
            where.append(f"{kind} (select 1 from {table} {own} where {on})")
            continue
        source += f" {kind} join {table} {own} on {on}"
        tables[own] = table
        if rng.random() < 0.25:
            where.append(rng.choice([f"coalesce({own}.n, 0) < 7", f"{own}.label <> 'label 1'"]))
    summed = " + ".join(f"coalesce({it}.id, -1) * {rng.randrange(9)}" for it in tables)
    condition = " and ".join(where) or "true"
    return f"count(*) c, cast(sum({summed}) as bigint) s from {source} where {condition}"


@pytest.mark.parametrize(("seed", "flags"), [(1, []), (2, [SPLIT, *HASHED])])
def test_any_mix_of_joins_gives_the_same_rows(star, seed, flags):
    rng = random.Random(seed)
    counts = [3, 4, 4, 5, 5, 6, 7, 13]
    sql = " union all ".join(
        f"select {n} q, {random_joins(rng, it)}" for n, it in enumerate(counts)
    )
    expected = sorted(in_duckdb(star, sql))
    assert sum(count > 0 for _, count, _ in expected) >= 4
    assert sorted(star.rows(sql, "--tables=tables", *flags)) == expected
    assert "joins are ordered as" in explain(star, sql, *flags)


def test_a_selective_dimension_goes_first_and_no_cross_join_is_left(star):
    sql = """select count(l.label) l, count(m.label) m, count(s.label) s
             from large l cross join medium m
             join facts f on f.to_large = l.id and f.to_medium = m.id
             left join tiny t on t.id = f.to_tiny and t.n > f.n
             join small s on s.id = f.to_small where s.id = 3 and t.n is null"""
    plan = explain(star, sql)
    assert "(facts, small" in plan and "CrossJoin" not in plan, plan
    assert star.rows(sql, "--tables=tables") == in_duckdb(star, sql)
    assert "ordered as" not in explain(star, sql, "--set=adapt.join_order=false")


def test_a_condition_that_may_fail_sees_no_more_rows_than_as_written(desk):
    write(desk, "facts", "select i % 1000 as a, i % 10 as b, i % 1000 as d from range(20000) t(i)")
    write(desk, "guard", "select i as a, i as x from range(1, 1000) t(i)")
    write(desk, "few", "select i as b, 500 as y from range(10) t(i)")
    write(desk, "last", "select i as b, i as z from range(10) t(i)")
    # Only the join with `guard`, which is the least selective, drops the rows whose `d` is 0.
    sql = """select count(x), sum(z) from facts f join guard g on f.a = g.a
             join few w on f.b = w.b and w.y / f.d > 1 join last l on l.b = f.b where z in (0, 1)"""
    kept = [i for i in range(20000) if 0 < i % 1000 < 500 and i % 10 < 2]
    assert desk.rows(sql, "--tables=tables") == [(len(kept), sum(i % 10 for i in kept))]
    assert "joins are ordered as" in explain(desk, sql)


def test_a_hinted_table_is_broadcast_to_the_largest_one(star):
    sql = """select /*+ broadcast(l) */ count(l.label) l, count(s.label) s from facts f
             join large l on f.to_large = l.id join small s on l.to_small = s.id where s.n < 5"""
    plan = explain(star, sql, *HASHED)
    stage = next(it for it in plan.split("\n\n") if "Scan: facts" in it)
    assert "broadcast: Inner join" in stage or "join, within the task" in stage, plan
    assert star.rows(sql, "--tables=tables", *HASHED) == in_duckdb(star, sql)


def test_filters_on_small_tables_are_measured_and_not_guessed(desk):
    write(desk, "facts", "select i % 100 as a, i % 101 as b from range(500000) t(i)")
    for name in "ab":
        write(desk, name, f"select i as {name}, 'x' || i as label from range(100) t(i)")
    sql = """select count(a.label) a, count(b.label) b from facts join a using (a) join b using (b)
             where a.label like '%x%' and b.label not like '{}'"""
    status = desk.batchctl("explain", "--analyze", "-e", sql.format("x__"), "--tables=tables").ok()
    assert "joins are ordered as (facts, b, a)" in status, status
    assert desk.rows(sql.format("x%"), "--tables=tables") == [(0, 0)]

"""Random statements change a table and a plain list of rows, and every version of the two agrees.

BATCHCTL_TABLE_SEEDS=N tries N seeds.
"""

import json
import os
import random

import pytest

from table_peers import DeltaPeer, IcebergPeer, bag

SEEDS = range(int(os.environ.get("BATCHCTL_TABLE_SEEDS", "1")))
PARTS = ["a", "b/c", "é d", None]


def literal(value):
    return "null" if value is None else repr(value)


class Model:
    """Each statement's method changes `rows`, and gives the SQL that does the same."""

    def __init__(self, peer, dice):
        self.peer, self.table, self.dice = peer, peer.name, dice
        self.columns, self.rows, self.versions = ["id", "part", "n"], [], {}
        self.added = 0

    def new_rows(self, parts=PARTS):
        """Their ids differ, and the table may have some of them."""
        dice, numbers = self.dice, self.columns[2:]
        return [
            {"id": id, "part": dice.choice(parts)}
            | {name: dice.choice([None, *range(9)]) for name in numbers}
            for id in dice.sample(range(40), dice.randint(4, 12))
        ]

    def select(self, rows):
        values = ", ".join(f"({', '.join(literal(it[c]) for c in self.columns)})" for it in rows)
        casts = (f"{it}::{'string' if it == 'part' else 'bigint'} {it}" for it in self.columns)
        return f"select {', '.join(casts)} from values {values} v({', '.join(self.columns)})"

    def condition(self, alias=""):
        """As SQL, and as a function that is false where the SQL is NULL."""
        low, part = self.dice.randrange(9), self.dice.choice(PARTS[:-1])
        return self.dice.choice(
            [
                (f"{alias}n > {low}", lambda it: it["n"] is not None and it["n"] > low),
                (f"not ({alias}n > {low})", lambda it: it["n"] is not None and it["n"] <= low),
                (f"{alias}n is null", lambda it: it["n"] is None),
                (f"{alias}part = '{part}'", lambda it: it["part"] == part),
                (f"{alias}part is null", lambda it: it["part"] is None),
                (f"{alias}id between {low} and {low * 3}", lambda it: low <= it["id"] <= low * 3),
            ]
        )

    def insert(self):
        new = self.new_rows()
        self.rows += new
        return f"insert into {self.table} {self.select(new)}"

    def overwrite(self):
        self.rows = self.new_rows()
        return f"insert overwrite {self.table} {self.select(self.rows)}"

    def replace_where(self):
        part = self.dice.choice(PARTS[:-1])
        new = self.new_rows([part])
        self.rows = [it for it in self.rows if it["part"] != part] + new
        return f"insert into {self.table} replace where part = '{part}' {self.select(new)}"

    def delete(self):
        sql, holds = self.condition()
        self.rows = [it for it in self.rows if not holds(it)]
        return f"delete from {self.table} where {sql}"

    def update(self):
        (sql, holds), part = self.condition(), self.dice.choice(PARTS)
        self.rows = [
            it | {"n": it["id"] % 9, "part": part} if holds(it) else it for it in self.rows
        ]
        return f"update {self.table} set n = id % 9, part = {literal(part)} where {sql}"

    def merge(self):
        source = {it["id"]: it for it in self.new_rows()}
        deletes, inserts, clears = self.condition("t."), self.condition("s."), self.condition("t.")
        kept = []
        for row in self.rows:
            if row["id"] not in source:
                kept.append(row | {"n": None} if clears[1](row) else row)
            elif not deletes[1](row):
                kept.append(source[row["id"]])
        known = {it["id"] for it in self.rows}
        self.rows = kept + [
            it for it in source.values() if it["id"] not in known and not inserts[1](it)
        ]
        return f"""merge into {self.table} t using ({self.select(source.values())}) s on t.id = s.id
            when matched and {deletes[0]} then delete
            when matched then update set *
            when not matched and ({inserts[0]}) is not true then insert *
            when not matched by source and {clears[0]} then update set n = null"""

    def add_column(self):
        self.added += 1
        self.columns = [*self.columns, f"more{self.added}"]
        return f"alter table {self.table} add columns ({self.columns[-1]} bigint)"

    def optimize(self):
        return f"optimize {self.table}"

    def restore(self):
        version = self.dice.choice(list(self.versions))
        self.rows, self.columns = (list(it) for it in self.versions[version])
        return f"restore table {self.table} to version as of {version}"


STATEMENTS = [Model.insert, Model.delete, Model.update, Model.merge] * 2
STATEMENTS += [
    Model.overwrite,
    Model.replace_where,
    Model.add_column,
    Model.optimize,
    Model.restore,
]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", [DeltaPeer, IcebergPeer])
def test_every_version_has_the_rows_of_the_model(ours, tmp_path, kind, seed):
    peer, dice = kind(tmp_path / "t"), random.Random(f"{kind.format} {seed}")
    layouts = ["partitioned by (part)", ""]
    if kind is IcebergPeer:
        layouts.insert(0, "partitioned by (bucket(3, id), truncate(1, part))")
    layout = layouts[seed % len(layouts)]
    ours.sql(
        f"create table {peer.name} (id bigint, part string, n bigint) using {kind.format} {layout}"
    )

    model = Model(peer, dice)
    for statement in [Model.insert, *dice.sample(STATEMENTS, len(STATEMENTS)), Model.merge]:
        sql = statement(model)
        ours.sql(sql)
        assert bag(peer.rows()) == bag(model.rows), sql
        # To Iceberg, a new column is no new version.
        model.versions.setdefault(peer.version(), (list(model.rows), model.columns))
    assert len(model.versions) > 5

    reads = " union all ".join(
        f"select '{it}' version, to_json(struct(*)) row from {peer.name} version as of {it}"
        for it in model.versions
    )
    found = ours.sql(reads).collect()
    for version, (rows, _) in model.versions.items():
        assert bag(peer.rows(version)) == bag(rows)
        assert bag(json.loads(it.row) for it in found if it.version == str(version)) == bag(rows)

"""CSV and JSON Lines as other programs write them: every value is read as it is, or refused."""

import json
import math
import random
from datetime import datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest


def save_json(path, *objects):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(item) + "\n" for item in objects))


def save_column(desk, values):
    lines = (f"{number};{value}\n" for number, value in enumerate(values))
    (desk / "in.csv").write_text("id;x\n" + "".join(lines))


def copy(desk, path, sql="select * from t", **source):
    """Runs a job that copies a table to Parquet."""
    return desk.write(sql, {"t": {"path": path, **source}}, path="out", mode="overwrite")


def copied(desk, path, sql="select * from t", **source):
    copy(desk, path, sql, **source).ok()
    return pq.read_table(desk / "out")


def quarantined(desk):
    """The file's name and the line of each row that was set aside."""
    texts = (file.read_text() for file in (desk / "bad").glob("*.json*"))
    rows = (json.loads(line) for text in texts for line in text.splitlines())
    return sorted((row["file"].rsplit("/", 1)[-1], row["line"]) for row in rows)


@pytest.mark.parametrize(
    ("declared", "fitting", "misfits"),
    [
        ("struct<q:int>", {"q": 1}, [{"q": 1.9}, {"q": 2**31}, {"q": "one"}, {"q": [1]}, 5]),
        ("array<array<tinyint>>", [[1, None], []], [[[1], [2, 128]], [[1.5]], [1], {}]),
        ("map(varchar, int)", {"a": 1}, [{"a": 1, "b": 0.5}, {"a": {}}, [1]]),
        ("map(int, boolean)", {"7": True}, [{"seven": True}, {"7": "maybe"}]),
        ("array<struct<d:date>>", [{"d": "2026-01-31"}], [[{"d": None}, {"d": "2026-02-30"}]]),
        ("int[2]", [1, 2], [[1], [1, 2, 3], [1, 2.5]]),
        ("struct<f:float>", {"f": 1.5}, [{"f": 1e300}]),
        ("int", 1, [1.9, {"q": 1}, [1]]),
    ],
)
def test_a_declared_type_is_checked_at_every_depth(desk, declared, fitting, misfits):
    values = [fitting, *misfits, None, fitting]
    save_json(desk / "in.json", *({"id": id, "v": value} for id, value in enumerate(values)))
    source = {"schema": {"v": declared}}
    copy(desk, "in.json", **source).fails("in.json", "line ", "column v", "quarantine")
    ids = copied(desk, "in.json", **source, options={"quarantine": "bad"})["id"].to_pylist()
    assert sorted(ids) == [0, len(values) - 2, len(values) - 1]
    assert quarantined(desk) == [("in.json", 2 + place) for place in range(len(misfits))]


def test_a_declared_struct_finds_its_keys_in_any_case_and_keeps_long_decimals(desk):
    long = "1234567890123456789012345678.0123456789"
    (desk / "in.json").write_text(
        f'{{"top": {long}, "s": [{{"userId": 7, "Sum": {long}, "other": [1, {{}}]}}]}}\n'
    )
    schema = {"top": "decimal(38, 10)", "s": "array<struct<userId:int, sum:decimal(38, 10)>>"}
    rows = copied(desk, "in.json", schema=schema).to_pylist()
    assert rows == [{"top": Decimal(long), "s": [{"userId": 7, "sum": Decimal(long)}]}]


@pytest.mark.parametrize(
    ("usual", "odd"),
    [("x", {"a": 1}), ({"a": [1]}, {"a": 1}), ([1], 1), ([{"a": 1}], [{"a": 1}, 2])],
)
def test_the_line_with_the_rarer_shape_is_the_bad_one_even_if_it_is_first(desk, usual, odd):
    save_json(desk / "in/a.json", {"id": 0.5, "v": odd, "only_here": 1})
    save_json(desk / "in/b.json", {"id": 1, "v": usual}, {"id": 2, "v": usual})
    copy(desk, "in").fails("a.json", "line 1", "column v", "quarantine")
    table = copied(desk, "in", "select * from t order by id", options={"quarantine": "bad"})
    assert table.to_pylist() == [{"id": 1, "v": usual}, {"id": 2, "v": usual}]
    assert table["id"].type == pa.int64()
    assert quarantined(desk) == [("a.json", 1)]


def test_json_as_python_writes_it_reads_as_in_spark(desk, spark):
    texts = ['NaN, \\" Infinity\\', "𠮷😀\U0010fffd", "\\ud842\\udfb7"]
    rows = [
        {"id": id, "f": value, "l": [{"g": value}], "s": text, "𠮷": "NaN"}
        for id, (value, text) in enumerate(zip([math.nan, math.inf, -math.inf], texts, strict=True))
    ]
    save_json(desk / "in.json", *rows)
    expected = spark.read.json(str(desk / "in.json")).select(*rows[0]).orderBy("id").toArrow()
    found = copied(desk, "in.json", "select * from t order by id")
    assert repr(found.to_pylist()) == repr(expected.to_pylist()) == repr(rows)


def test_keys_are_found_in_any_order_and_with_any_spacing(desk):
    dice, names = (
        random.Random(1),
        ["a", "ab", "é", "a long name, the first", "a long name, the next"],
    )

    def members():
        chosen = names if dice.random() < 0.7 else dice.sample(names, dice.randrange(5))
        return {name: dice.randrange(100) for name in chosen}

    objects = [{"id": id, **members(), "inner": members()} for id in range(300)]
    styles = [{}, {"separators": (",", ":"), "ensure_ascii": False}, {"separators": (" ,", " :")}]
    lines = (json.dumps(it, **dice.choice(styles)) + "\n" for it in objects)
    (desk / "in.json").write_text("".join(lines))
    blank = dict.fromkeys(names)
    expected = [blank | it | {"inner": blank | it["inner"]} for it in objects]
    assert copied(desk, "in.json", "select * from t order by id").to_pylist() == expected


def test_doubles_and_times_in_csv_are_those_that_python_reads(desk):
    dice, lines, expected = random.Random(1), ["id,x,at"], []
    for id in range(300):
        x = f"{dice.uniform(-1, 1) * 10 ** dice.randrange(12):.{dice.randrange(8)}f}"
        at = datetime(1900, 1, 1) + timedelta(seconds=dice.uniform(0, 6e9))
        at = at.isoformat(dice.choice(" T"), dice.choice(["seconds", "milliseconds", "auto"]))
        lines.append(f"{id},{x},{at}{dice.choice(['', 'Z'])}")
        expected.append({"id": id, "x": float(x), "at": datetime.fromisoformat(at)})
    (desk / "in.csv").write_text("\n".join(lines))
    assert copied(desk, "in.csv", "select * from t order by id").to_pylist() == expected


def test_what_only_looks_like_json_is_a_bad_row(desk):
    values = ["1", "-NaN", "1NaN", "NaN5", "nan", '"\\ud842"', "1e999", "[" * 200 + "]" * 200]
    (desk / "in.json").write_text("".join(f'{{"v": {value}}}\n' for value in values))
    assert copied(desk, "in.json", options={"quarantine": "bad"}).to_pylist() == [{"v": 1}]
    assert quarantined(desk) == [("in.json", line) for line in range(2, 9)]


@pytest.mark.parametrize("format", ["csv", "json"])
def test_what_spark_writes_reads_as_it_was(desk, spark, format):
    rows = [(1.5, "a"), (math.nan, ""), (math.inf, None), (None, None), (-math.inf, "b")]
    frame = spark.createDataFrame(pa.table(list(zip(*rows, strict=True)), ["f", "s"]))
    frame.coalesce(1).write.option("header", True).format(format).save(str(desk / "in"))
    assert repr(desk.rows("select f, s from t", t="in")) == repr(rows)


@pytest.mark.parametrize(
    "numbers",
    [
        ["12345678901234567890", "9", "-99999999999999999999999999999999999999"],
        ["9223372036854775808", "10", "9"],
        ["9007199254740993", "0.5", "1e-3"],
        ["12345678901234567890.25", "3"],
        ["9999999999999999.99", "0.25"],
        ["100000000000000000000", "3"],
        ["1" + "0" * 49 + "1", "2"],
    ],
)
def test_large_numbers_keep_their_digits_and_sort_as_numbers(desk, numbers):
    save_column(desk, numbers)
    lines = (f'{{"x": {number}, "s": {{"l": [{number}]}}}}\n' for number in numbers)
    (desk / "in.json").write_text("".join(lines))
    for path, column in [("in.csv", "x"), ("in.json", "x"), ("in.json", "s.l[0]")]:
        table = copied(desk, path, f"select {column} as n from t order by n")
        assert table["n"].to_pylist() == sorted(map(Decimal, numbers))


@pytest.mark.parametrize("numbers", [["9" * 80, "1"], ["9007199254740993", "NaN"]])
def test_numbers_that_no_type_holds_are_refused_until_declared(desk, numbers):
    save_column(desk, numbers)
    (desk / "in.json").write_text("".join(f'{{"id": 1, "x": {number}}}\n' for number in numbers))
    for path in ["in.csv", "in.json"]:
        copy(desk, path).fails("column x", "would round", "varchar")
        assert copied(desk, path, "select id from t").num_rows == 2
        assert copied(desk, path, schema={"x": "varchar"})["x"].to_pylist() == numbers


def test_a_placeholder_among_json_numbers_does_not_make_them_text(desk):
    save_json(desk / "in.json", {"x": 9, "s": "-"}, {"x": "n/a", "s": ""}, {"x": 10})
    assert desk.rows("select s from t", t="in.json") == [("-",), ("",), (None,)]
    desk.query("select max(x) from t", t="in.json").fails("column x", "n/a", "try_cast")
    sql = "select max(try_cast(x as int)) as x from t"
    assert copied(desk, "in.json", sql, schema={"x": "varchar"}).to_pylist() == [{"x": 10}]


def test_a_double_that_is_printed_without_an_exponent_stays_one(desk):
    (desk / "in.json").write_text('{"x": 0.30000000000000004}\n{"x": 100000000000000000}\n')
    assert copied(desk, "in.json")["x"].to_pylist() == [0.1 + 0.2, 1e17]


def test_the_amount_in_the_rarer_currency_is_the_bad_row(desk):
    save_column(desk, ["€9.00", "$2.25", "$3.75"])
    source = {"schema": {"x": "decimal(9, 2)"}, "options": {"quarantine": "bad"}}
    assert copied(desk, "in.csv", **source)["x"].to_pylist() == [Decimal("2.25"), Decimal("3.75")]


def test_a_header_that_we_write_does_not_suggest_another_delimiter(desk):
    desk.write("""select 'x;y;z' as "a;b;c", 1 as d""", path="t", format="csv").ok()
    assert desk.rows("select * from t", t="t") == [("x;y;z", 1)]


def test_nanoseconds_are_not_cut(desk):
    save_column(desk, ["2026-01-31 09:05:00.1234567", "2026-01-31 09:05:00.1234568"])
    assert desk.rows("select count(distinct x), max(x) from t", t="in.csv") == [
        (2, "2026-01-31T09:05:00.123456800")
    ]
    save_column(desk, ["9999-12-31 23:59:59.9999999"])
    copy(desk, "in.csv").fails("column x", "timestamp(6)")
    cut = copied(desk, "in.csv", schema={"x": "timestamp(6)"})["x"].to_pylist()
    assert cut == [datetime(9999, 12, 31, 23, 59, 59, 999999)]


@pytest.mark.parametrize(
    "amounts",
    [
        ["7,75", "1 234,50", "-12,5"],
        ["7,75", "1\u00a0234,50", "\u221212,5"],
        ["7.75", "1'234.50", "-12.5"],
        ["+7.75", "+1,234.50", "-12.5"],
    ],
)
def test_amounts_with_no_unit_are_numbers(desk, amounts):
    save_column(desk, amounts)
    assert desk.rows("select x from t order by x", t="in.csv") == [(-12.5,), (7.75,), (1234.5,)]


@pytest.mark.parametrize(
    ("amounts", "numbers"),
    [
        (["$7.75", "$1,234.50", "-$12.50", "($3)"], ["7.75", "1234.5", "-12.5", "-3"]),
        (["7,75 €", "1.234,50\u00a0€"], ["7.75", "1234.5"]),
        (["41.75 EUR", "0", "9 EUR"], ["41.75", "0", "9"]),
        (["7.75", "(12.50)", "3.00-"], ["7.75", "-12.5", "-3"]),
        (["9.50 usd", "10.50 usd"], ["9.5", "10.5"]),
        (["RM9.50", "RM10.50"], ["9.5", "10.5"]),
        (["S/ 9.50", "S/ 10.50"], ["9.5", "10.5"]),
        (["09.50", "9.75", "100.00"], ["9.5", "9.75", "100"]),
        (["999", "1 234", "12 345 678"], ["999", "1234", "12345678"]),
    ],
)
def test_other_amounts_are_refused_until_declared(desk, amounts, numbers):
    save_column(desk, amounts)
    copy(desk, "in.csv", "select max(x) as x from t").fails("column x", "amounts", "decimal")
    found = copied(desk, "in.csv", schema={"x": "decimal(12, 2)"})["x"].to_pylist()
    assert found == list(map(Decimal, numbers))
    assert copied(desk, "in.csv", schema={"x": "varchar"})["x"].to_pylist() == amounts


@pytest.mark.parametrize(
    "amounts", [["9%", "12.5 %"], ["$9", "10 €"], ["$9", "$10", "free", "N/A"], ["$9M", "$10M"]]
)
def test_amounts_that_are_no_one_kind_of_number_are_never_read_as_one(desk, amounts):
    save_column(desk, amounts)
    copy(desk, "in.csv").fails("column x", "varchar")
    copy(desk, "in.csv", schema={"x": "decimal(12, 2)"}).fails("in.csv", "line ", "column x")


def test_an_empty_string_is_found_after_a_long_stretch_with_no_quotes(desk):
    long = "x" * 20_000
    (desk / "in.csv").write_text("a,b,c,d\n" + f'{long},,{long},""\n{long},"",{long},\n' * 2)
    assert desk.rows("select b, d from t", t="in.csv") == [(None, ""), ("", None)] * 2


def test_phone_numbers_and_codes_stay_text(desk):
    columns = [
        ["612 345 678", "912 345 678"],
        ["+49 301 234 567", "+1 555 123 456"],
        ["+4930123", "+15551234567"],
        ["+1.5551234567", "+44.2071234567"],
        ["(555) 123-4567", "555-1234"],
        ["114 55", "110 001"],
        ["110 001", "560 034"],
        ["USD123", "CAD-12"],
        ["Python 3.11", "v1.2"],
        ["E11.65", "I25.10"],
        ["09.30", "14.05"],
        ["00123456789012345678901", "12345678901234567890123"],
        ["192.168.100.200", "10.0.0.1"],
    ]
    rows = list(zip(*columns, strict=True))
    header = [f"c{place}" for place in range(len(columns))]
    (desk / "in.csv").write_text("".join(",".join(row) + "\n" for row in [header, *rows]))
    assert desk.rows("select * from t", t="in.csv") == rows


@pytest.mark.parametrize(
    ("text", "options", "rows"),
    [
        ('n,s\r\n1,""\r\n"",\r\n,""', {}, [(1, ""), (None, None), (None, "")]),
        ('"n","s"\n"1",""\n"","a"\n', {}, [(1, None), (None, "a")]),
        ('"n","s"\n"1",""\n"2",\n', {}, [(1, ""), (2, None)]),
        ('n,s\n1,""\n', {"nulls": [""]}, [(1, None)]),
        ('s\n""\n\n" "\n \n', {}, [("",), (" ",)]),
        ("n,s\n1,a\n,\n\n", {}, [(1, "a"), (None, None)]),
        ("Sales,\n,\nn,s\n1,a\n,\n", {"skip_rows": 1}, [(1, "a")]),
        (",\n1,a\n", {"header": False}, [(None, None), (1, "a")]),
    ],
)
def test_empty_fields_and_rows(desk, text, options, rows):
    (desk / "in.csv").write_bytes(text.encode())
    found = copied(desk, "in.csv", options=options).to_pylist()
    assert [tuple(row.values()) for row in found] == rows

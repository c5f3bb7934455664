"""A retailer's star schema: three fact tables, and twelve dimensions, some snowflaked."""

import tempfile
from pathlib import Path

import duckdb

DAYS = 5 * 365
FIRST_DAY = "date '2019-01-01'"
FACT_FILES = 4


def pick(salt: int, count: int, of: str = "i") -> str:
    """A number below `count` that seems random, but depends only on `of` and `salt`."""
    return f"(hash(({of}) * 101 + {salt}) % {count})::int"


def one_of(salt: int, words: str) -> str:
    return f"{words.split()}[1 + {pick(salt, len(words.split()))}]"


def money(salt: int, most: int) -> str:
    return f"(({pick(salt, most * 100)} + 1) / 100)::decimal(7, 2)"


def sometimes(salt: int, value: str) -> str:
    return f"case when {pick(salt, 25)} > 0 then {value} end"


def definitions(scale: float) -> dict[str, tuple[int, str]]:
    """Each table's number of rows, and its columns as functions of the row's number `i`."""
    sales, orders = int(24e6 * scale), int(8e6 * scale)
    customers, items = max(int(500e3 * scale), 100), max(int(100e3 * scale**0.5), 100)
    # Sales are stored by day, eight lines to a ticket, and some items sell far better than others.
    day = f"(i // 8 * 8 * {DAYS} // {sales})::int"
    item = f"({pick(1, items)}::bigint * {pick(2, items)} // {items})::int"
    customer = pick(3, customers, "i // 8")
    return {
        "days": (
            DAYS,
            f"""i::int day_id, {FIRST_DAY} + i::int as day, year(day)::int as year,
            quarter(day)::int as quarter, month(day)::int as month, dayname(day) weekday""",
        ),
        "times": (
            1440,
            """i::int time_id, (i // 60)::int as hour,
            ['night', 'morning', 'noon', 'evening'][1 + i // 360] shift""",
        ),
        "categories": (
            100,
            "i::int category_id, 'category ' || i category, 'department ' || (i % 10) department",
        ),
        "brands": (1000, "i::int brand_id, 'brand ' || i brand, 'maker ' || (i % 97) maker"),
        "items": (
            items,
            f"""i::int item_id, 'item ' || md5(i::text)[:12] item, {pick(4, 100)} category_id,
            {pick(5, 1000)} brand_id, {money(7, 200)} list_price,
            {one_of(6, "red green blue black white grey pink brown")} colour""",
        ),
        "regions": (50, "i::int region_id, 'state ' || i state, 'zone ' || (i % 5) as zone"),
        "addresses": (
            customers // 2,
            f"i::int address_id, 'city ' || {pick(8, 900)} city, {pick(9, 50)} region_id",
        ),
        "households": (
            7200,
            f"""i::int household_id, (i % 10)::int dependants, (i // 10 % 20)::int income_band,
            {one_of(10, "single married divorced widowed")} status""",
        ),
        "customers": (
            customers,
            f"""i::int customer_id, 'customer ' || md5(i::text)[:10] customer,
            {pick(11, customers // 2)} address_id, {pick(12, 7200)} household_id,
            1940 + {pick(13, 65)} born, {one_of(14, "gold silver bronze basic basic")} tier""",
        ),
        "stores": (
            200,
            f"""i::int store_id, 'store ' || i store, {pick(15, 50)} region_id,
            {one_of(16, "mall street outlet")} format""",
        ),
        "promotions": (
            500,
            f"i::int promotion_id, {one_of(17, 'mail tv radio web press')} medium",
        ),
        "carriers": (20, "i::int carrier_id, 'carrier ' || i carrier"),
        "sales": (
            sales,
            f"""i // 8 ticket, {day} day_id, {pick(18, 1440, "i // 8")} time_id, {item} item_id,
            {sometimes(19, customer)} customer_id, {pick(20, 200, "i // 8")} store_id,
            {sometimes(21, pick(22, 500))} promotion_id, 1 + {pick(23, 20)} quantity,
            {money(24, 500)} paid, {money(25, 300)} as cost""",
        ),
        "returns": (
            sales // 10,
            f"""i // 8 ticket, least({day} + {pick(26, 60)}, {DAYS - 1}) day_id, {item} item_id,
            {customer} customer_id, {money(27, 400)} refund""",
        ),
        "web_sales": (
            orders,
            f"""i // 4 order_id, {pick(28, DAYS, "i // 4")} day_id, {item} item_id,
            {pick(29, customers, "i // 4")} customer_id, {pick(30, 20)} carrier_id,
            {sometimes(31, pick(32, 500))} promotion_id, 1 + {pick(33, 20)} quantity,
            {money(34, 500)} paid, {money(35, 300)} as cost""",
        ),
    }


def generate_star(cache: Path, scale: float) -> Path:
    """Returns a folder of `<table>/*.parquet`, which appears whole on first use."""
    tables = cache / f"star-{scale:g}"
    if tables.exists():
        return tables
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache, prefix="generating-") as scratch:
        staged = Path(scratch) / "tables"
        for name, (rows, columns) in definitions(scale).items():
            (staged / name).mkdir(parents=True)
            files = FACT_FILES if name.endswith(("sales", "returns")) else 1
            # Every tenth sale is returned.
            step = 10 if name == "returns" else 1
            for file in range(files):
                first, end = (rows * it // files * step for it in (file, file + 1))
                query = f"select {columns} from range({first}, {end}, {step}) t(i)"
                duckdb.sql(f"copy ({query}) to '{staged / name / f'{file}.parquet'}'")
        staged.rename(tables)
    return tables

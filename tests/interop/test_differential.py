"""Generated queries must give on a cluster what they give in Spark, however they are run.

`tests/spark/run queries --seeds A..B` tries other queries, without a cluster.
"""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from arrow_answers import from_parquet
from command import failure_of
from desk import Running, wait_until
from outcomes import Settings, Verdict
from queries import USUAL_SEEDS, Query, generate
from queries.data import write_tables
from query_comparison import NEVER_BROADCAST, SPLIT, finding
from real_spark import Spark

MANY = "shuffle.partitions=200"
FILTER = "join.filter_bytes=0"
SKEW = "join.skew_bytes=300"
SORT_MERGE = "join.hash_bytes=0"
RULES = (
    "broadcast coalesce direct_write distinct empty filter null_keys partial_aggregation reuse "
    "join_order rollup skew sort_merge top_per_key"
)

# The other rules have no threshold.
FORCED = [
    [SPLIT, NEVER_BROADCAST, "shuffle.partitions=2", FILTER, SKEW, SORT_MERGE],
    [SPLIT, NEVER_BROADCAST, "shuffle.partitions=3", SKEW],
    [SPLIT, NEVER_BROADCAST, FILTER, SORT_MERGE],
]

# Each query gets one of a test's ways in turn, and so one of the ways to join.
WAYS = {
    "one partition": [[SPLIT, "shuffle.partitions=1"]],
    "three partitions with hashed joins": [[SPLIT, "shuffle.partitions=3", NEVER_BROADCAST]],
    "two hundred partitions": [[SPLIT, MANY], [SPLIT, MANY, NEVER_BROADCAST], [SPLIT, MANY]],
    "partitions chosen from sizes": [
        [],
        [SPLIT],
        [SPLIT, NEVER_BROADCAST],
        [SPLIT, *(f"adapt.{rule}=false" for rule in RULES.split())],
    ],
    "every rule forced": FORCED,
}


@pytest.fixture(scope="module")
def oracle(spark):
    return Spark(spark)


@pytest.fixture
def agree(desk, oracle):
    """Asserts that each query gives Spark's answer. `see_through` waits for each job."""
    write_tables(desk / "tables")

    def run(n, query, way, see_through):
        command = ["submit" if desk.has_cluster else "run", "-e", query.sql, "--tables=tables"]
        ran = see_through(desk.start(*command, f"--output={n}", *(f"--set={it}" for it in way)))
        return failure_of(ran.code, ran.stderr) if ran.code else from_parquet(desk / str(n))

    def agree(queries, ways, see_through=Running.finish, at_once=3):
        cases = list(zip(queries, itertools.cycle(ways)))
        with ThreadPoolExecutor(at_once) as pool:
            jobs = [pool.submit(run, n, *case, see_through) for n, case in enumerate(cases)]
            expected = [oracle.rows(it.in_spark, Settings(), desk / "tables") for it in queries]
        wrong = []
        for (query, way), job, theirs in zip(cases, jobs, expected, strict=True):
            found = finding(query, job.result(), theirs)
            if found.verdict is not Verdict.SAME:
                wrong.append(f"{found}\n    with {way}")
        assert not wrong, f"{len(wrong)} wrong:\n\n" + "\n\n".join(wrong)

    return agree


@pytest.mark.parametrize("ways", WAYS)
def test_generated_queries(desk, agree, ways):
    desk.cluster_up("--workers=2", "--slots=1", "--shuffle-nodes=2")
    # A query of 200 partitions has thousands of tasks.
    seeds = USUAL_SEEDS[::5] if MANY in WAYS[ways][0] else USUAL_SEEDS
    agree([generate(seed) for seed in seeds], WAYS[ways])


def test_every_rule_forced_while_the_only_shuffle_node_dies(desk, agree):
    desk.cluster_up("--workers=2", "--slots=1", "--shuffle-nodes=0")

    def start_home():
        home = desk.start("shuffle", "--name=home", f"--dir=home-{len(desk.started)}")

        def has_joined():
            return any(it["pid"] == home.pid for it in desk.batchctl("nodes", "--json").json())

        wait_until("the shuffle node", has_joined)
        return home

    homes = [start_home()]

    def kill_home_during(job):
        point = f"push-{1 + (len(homes) - 1) % 3}"
        armed, reached = desk.points / f"{point}.armed", desk.points / f"{point}.reached"
        armed.touch()
        wait_until("a push", lambda: job.poll() is not None or reached.exists())
        try:
            armed.unlink()
        except FileNotFoundError:
            wait_until("its holder", reached.exists)
            homes[-1].kill()
            homes.append(start_home())
            desk.release(point)
        return job.finish()

    agree([generate(seed) for seed in USUAL_SEEDS[::7]], FORCED, kill_home_during, at_once=1)
    assert len(homes) > 3, f"only {len(homes) - 1} jobs lost their shuffle node"


def test_what_datafusions_encoding_drops_still_arrives(desk, agree):
    """Each of these was once lost or changed on its way to a worker."""
    desk.cluster_up()
    filtered = {
        "count(*) filter (where id % 3 = 0) over (partition by k)": (
            "count(if(id % 3 = 0, 1, null)) over (partition by k)"
        ),
        "sum(id) filter (where k > 1) over (order by id rows 2 preceding)": (
            "sum(if(k > 1, id, null)) over (order by id rows 2 preceding)"
        ),
        "array_agg(k) filter (where id % 2 = 0) over (order by id desc rows 3 preceding)": (
            "array_agg(if(id % 2 = 0, k, null)) over (order by id desc rows 3 preceding)"
        ),
    }
    others = [
        "last_value(k) ignore nulls over (order by id) as p,"
        " lag(k) ignore nulls over (order by id desc)",
        "first_value(k) ignore nulls over"
        " (order by id rows between current row and unbounded following)",
        "(select count(*) from range(5)) as p, (select count(*) from (values (1), (2)))",
        "(select count(*) from a group by grouping sets (()))",
        "(select count(*) from (select k + 1 from b group by rollup (k + 1, -id)))",
    ]
    whole = "select id, {} as x from a order by id".format
    pairs = [*filtered.items(), *zip(others, others, strict=True)]
    agree([Query("encoding", whole(a), whole(b), ordered=True) for a, b in pairs], [[SPLIT]])


def test_a_key_that_cannot_be_null_groups_after_a_shuffle(agree):
    whole = "select c, {1} from (select {0} as c, id from a) group by c".format
    both_ways = "array_agg(id order by id) as x, array_agg(id order by id desc) as y"
    in_spark = "sort_array(array_agg(id)) as x, sort_array(array_agg(id), false) as y"
    cases = [
        ("1", "first_value(id order by id) as x", "min(id) as x"),
        ("k is null", both_ways, in_spark),
        (
            "case when k = 1 then 'x' else 'y' end",
            "last_value(id order by id) as x",
            "max(id) as x",
        ),
    ]
    agree([Query("key", whole(key, a), whole(key, b)) for key, a, b in cases], [[SPLIT]])

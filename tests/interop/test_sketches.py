"""Sketches give Spark's answers, and each engine reads those that the other has stored."""

import pytest
from pyspark.errors import PySparkException

ROWS = "(SELECT id, int(id % 700) AS k, id / 8 - 50 AS x FROM range(0, 3000, 1, 3))"
# These have the same bytes in both engines.
CANONICAL = {
    "few": "theta_sketch_agg(k % 300)",
    "many": "theta_sketch_agg(id, 6)",
    "none": "theta_sketch_agg('')",
    "texts": "theta_sketch_agg(repeat('ż', k % 40))",
    "doubles": "theta_sketch_agg(element_at(array(x, -0D, 0D, double('NaN')), k % 4 + 1))",
    "ints": "theta_sketch_agg(array(k, 1, nullif(k, 2)))",
    "longs": "theta_sketch_agg(array(id, id, id), 5)",
    "single": "kll_sketch_agg_float(if(id = 1, float(x), NULL))",
    "empty": "kll_sketch_agg_bigint(int(NULL))",
    "numbers": "count_min_sketch(id * 99991 - 5000, 0.1D, 0.9D, -7)",
    "words": "count_min_sketch(repeat('ż', k % 7), 0.001D, 0.99D, 12345678901)",
}
OTHERS = {
    "one": "theta_sketch_agg(1)",
    "listed": "hll_sketch_agg(k % 5)",
    "hashed": "hll_sketch_agg(repeat('ż', k % 90))",
    "dense": "hll_sketch_agg(id, 8)",
    "sums": "tuple_sketch_agg_integer(k, int(id), 6)",
    "lows": "tuple_sketch_agg_double(k % 9, x, 12, 'min')",
    "ones": "tuple_sketch_agg_double(k % 20, x, 12, 'alwaysone')",
    "exact": "kll_sketch_agg_double(x, 4000)",
    "rough": "kll_sketch_agg_bigint(id * 7 % 3000)",
}
QUESTIONS = """
    hll_sketch_estimate(listed); hll_sketch_estimate(hll_union(listed, hashed));
    theta_sketch_estimate(one); theta_sketch_estimate(many);
    theta_union(few, many, 5); theta_intersection(few, many);
    theta_difference(many, few); theta_sketch_estimate(theta_difference(many, many));
    theta_intersection(many, none); tuple_sketch_estimate_integer(sums);
    tuple_sketch_theta_integer(sums); tuple_sketch_summary_integer(sums);
    tuple_sketch_summary_integer(sums, 'max'); tuple_sketch_summary_double(lows, 'alwaysone');
    tuple_sketch_summary_double(lows, 'min');
    tuple_sketch_summary_double(tuple_union_double(lows, ones));
    tuple_sketch_summary_double(tuple_intersection_double(lows, ones, 'max'));
    tuple_sketch_summary_double(tuple_difference_double(ones, lows));
    tuple_sketch_summary_integer(tuple_union_theta_integer(sums, few, 5, 'min'));
    tuple_sketch_summary_integer(tuple_intersection_theta_integer(sums, few));
    tuple_sketch_estimate_integer(tuple_difference_theta_integer(sums, few));
    kll_sketch_get_quantile_double(exact, array(0D, 0.07D, 0.5D, 1D));
    kll_sketch_get_rank_double(exact, array(-99D, 0D, 3.1D, 999D)); kll_sketch_get_n_bigint(rough);
    kll_sketch_get_n_double(kll_sketch_merge_double(exact, exact));
    kll_sketch_get_quantile_float(single, 0.3D); kll_sketch_to_string_float(single);
    kll_sketch_to_string_bigint(empty)"""
# These depend on chance or on how the rows were split, so they agree only for the same bytes.
ROUGH = """
    hll_sketch_estimate(dense); hll_sketch_estimate(hll_union(dense, hashed, true));
    kll_sketch_get_quantile_bigint(rough, array(0D, 0.1D, 0.5D, 0.9D, 1D));
    kll_sketch_get_rank_bigint(rough, array(-1L, 0L, 1500L, 2998L, 2999L));
    kll_sketch_to_string_bigint(rough)"""


def ask(session, *rows):
    """The names and the answers of all the questions, for each row of sketches."""
    values = ", ".join("(" + ", ".join(f"X'{it.hex()}'" for it in row) + ")" for row in rows)
    table = f"VALUES {values} AS t({', '.join([*CANONICAL, *OTHERS])})"
    answers = session.sql(
        f"SELECT {QUESTIONS.replace(';', ',')}, {ROUGH.replace(';', ',')} FROM {table}"
    )
    return [list(row.asDict().items()) for row in answers.collect()]


def test_either_engine_gives_the_same_answers_from_the_sketches_of_either(ours, spark):
    query = f"SELECT {', '.join((CANONICAL | OTHERS).values())} FROM {ROWS}"
    own, theirs = (session.sql(query).collect()[0] for session in (ours, spark))
    assert (
        list(own.asDict().items())[: len(CANONICAL)]
        == list(theirs.asDict().items())[: len(CANONICAL)]
    )
    of_own, of_theirs = ask(ours, own, theirs)
    assert [of_own, of_theirs] == ask(spark, own, theirs)
    assert of_own[:-5] == of_theirs[:-5]
    assert of_own[-5][1] == pytest.approx(3000, rel=0.2)
    # A rank is off by over 1.3% once in a hundred times, and never by four times that.
    assert of_own[-3][1] == pytest.approx([0, 300, 1500, 2700, 2999], abs=160)


def test_the_sketches_of_groups_combine_as_in_spark(ours, spark):
    query = f"""SELECT theta_union_agg(t, 7), theta_intersection_agg(t),
            hll_sketch_estimate(hll_union_agg(h)),
            hll_sketch_estimate(hll_union_agg(h) FILTER (WHERE t IS NULL)),
            tuple_sketch_summary_double(tuple_union_agg_double(u, 8, 'max')),
            tuple_sketch_summary_double(tuple_intersection_agg_double(u)),
            kll_sketch_get_quantile_bigint(kll_merge_agg_bigint(q), 0.25D)
        FROM (SELECT theta_sketch_agg(k) AS t, tuple_sketch_agg_double(k, x) AS u,
                hll_sketch_agg(k % 200) AS h, kll_sketch_agg_bigint(k, 4000) AS q
            FROM {ROWS} GROUP BY id % 3)"""
    assert ours.sql(query).collect() == spark.sql(query).collect()


def test_a_sketch_that_does_not_fit_is_an_error(ours):
    sizes = "SELECT hll_sketch_agg(1, 5) AS h UNION ALL SELECT hll_sketch_agg(2, 6)"
    for query, message in [
        ("theta_union_agg(X'0203') FROM range(0, 9, 1, 3)", "2 bytes are no theta sketch"),
        ("tuple_sketch_estimate_integer(tuple_sketch_agg_double(1, 2))", "no tuple sketch of int"),
        (f"hll_union_agg(h) FROM ({sizes})", "the HLL sketches have the sizes"),
    ]:
        with pytest.raises(PySparkException, match=message):
            ours.sql(f"SELECT {query}").collect()

//! Every shape of `SELECT`, under the name of the feature that it exercises.

use super::Generator as G;
use super::aggregates::Sets;
use super::joins::On;
use super::relation::Relation;
use super::relation::Type::*;

pub type Shape = (&'static str, fn(&mut G) -> Relation);

pub const SHAPES: &[Shape] = &[
    ("filter", G::filter),
    ("unnest", G::unnest),
    ("struct fields", G::struct_fields),
    ("generate_series", |g| g.series("generate_series")),
    ("range", |g| g.series("range")),
    // Joins.
    ("inner join", |g| g.join("INNER", On::Equal(Int))),
    ("left join", |g| g.join("LEFT", On::Equal(Int))),
    ("right join", |g| g.join("RIGHT", On::Equal(Int))),
    ("full join", |g| g.join("FULL", On::Equal(Int))),
    ("left semi join", |g| g.join("LEFT SEMI", On::Equal(Int))),
    ("left anti join", |g| g.join("LEFT ANTI", On::Equal(Int))),
    ("right semi join", |g| g.join("RIGHT SEMI", On::Equal(Int))),
    ("right anti join", |g| g.join("RIGHT ANTI", On::Equal(Int))),
    ("non-equi inner join", |g| g.join("INNER", On::Inequality)),
    ("non-equi left join", |g| g.join("LEFT", On::Inequality)),
    ("non-equi right join", |g| g.join("RIGHT", On::Inequality)),
    ("non-equi full join", |g| g.join("FULL", On::Inequality)),
    ("non-equi left semi join", |g| g.join("LEFT SEMI", On::Inequality)),
    ("non-equi left anti join", |g| g.join("LEFT ANTI", On::Inequality)),
    ("non-equi right semi join", |g| g.join("RIGHT SEMI", On::Inequality)),
    ("non-equi right anti join", |g| g.join("RIGHT ANTI", On::Inequality)),
    ("cross join", G::cross_join),
    ("three-way join", G::three_way_join),
    ("join with residual filter", |g| g.any_join(On::Residual)),
    ("join on two keys", |g| g.any_join(On::TwoKeys)),
    ("join on expressions", |g| g.any_join(On::Expressions)),
    ("join on IS NOT DISTINCT FROM", |g| g.any_join(On::NullSafe)),
    ("join on strings", |g| g.any_join(On::Equal(Text))),
    ("join on dictionaries", |g| g.any_join(On::Equal(Dictionary))),
    ("join on decimals", |g| g.any_join(On::Equal(Decimal))),
    ("join with empty left side", G::join_empty_left),
    ("join with empty right side", G::join_empty_right),
    // Subqueries.
    ("EXISTS", |g| g.keep_where(G::exists)),
    ("NOT EXISTS", |g| g.keep_where(G::not_exists)),
    ("IN", |g| g.keep_where(G::is_in)),
    ("EXISTS under OR", |g| g.keep_where_either(G::exists)),
    ("NOT EXISTS under OR", |g| g.keep_where_either(G::not_exists)),
    ("IN under OR", |g| g.keep_where_either(G::is_in)),
    ("NOT IN without NULLs", |g| g.keep_where(G::not_in_without_nulls)),
    ("NOT IN with a NULL", |g| g.keep_where(G::not_in_with_null)),
    ("NOT IN an empty subquery", |g| g.keep_where(G::not_in_nothing)),
    ("scalar subquery in SELECT", G::scalar_in_select),
    ("scalar subquery in WHERE", |g| g.keep_where(G::above_scalar)),
    ("scalar subquery in HAVING", G::scalar_in_having),
    ("scalar subquery in JOIN ON", G::scalar_in_join),
    ("scalar subquery in ORDER BY", G::scalar_in_order_by),
    ("nested scalar subqueries", |g| g.keep_where(G::above_nested_scalar)),
    ("empty scalar subquery", G::scalar_of_nothing),
    ("correlated scalar subquery in SELECT", G::correlated_scalar_in_select),
    ("correlated scalar subquery in WHERE", |g| g.keep_where(G::above_correlated_scalar)),
    // Aggregates.
    ("GROUP BY integer", |g| g.group_by(Int)),
    ("GROUP BY string", |g| g.group_by(Text)),
    ("GROUP BY dictionary", |g| g.group_by(Dictionary)),
    ("GROUP BY list", |g| g.group_by(List)),
    ("GROUP BY struct", |g| g.group_by(Struct)),
    ("GROUP BY expression", G::group_by_expression),
    ("GROUP BY null-padded join key", G::group_by_padded_key),
    ("GROUP BY then join", |g| g.stack(|g| g.group_by(Int), G::join_above)),
    ("global aggregate", |g| g.global_aggregate(G::input)),
    ("global aggregate of nothing", |g| g.global_aggregate(G::empty_input)),
    ("count(DISTINCT)", |g| g.aggregate_with(G::count_distinct)),
    ("median", |g| g.aggregate_with(G::median)),
    ("aggregate FILTER", |g| g.aggregate_with(G::filtered_call)),
    ("ordered array_agg", |g| g.aggregate_with(G::array_agg)),
    ("ordered string_agg", |g| g.aggregate_with(G::string_agg)),
    ("ordered first_value or last_value", |g| g.aggregate_with(G::first_or_last)),
    ("ROLLUP", |g| g.grouping_sets(Sets::Rollup)),
    ("CUBE", |g| g.grouping_sets(Sets::Cube)),
    ("GROUPING SETS", |g| g.grouping_sets(Sets::Listed)),
    ("grouping sets then GROUP BY", |g| g.stack(G::any_grouping_sets, G::group_above)),
    ("grouping sets then join", |g| g.stack(G::any_grouping_sets, G::join_above)),
    ("DISTINCT", |g| g.distinct(Int)),
    ("DISTINCT dictionary", |g| g.distinct(Dictionary)),
    ("DISTINCT list", |g| g.distinct(List)),
    ("DISTINCT struct", |g| g.distinct(Struct)),
    ("DISTINCT ON", G::distinct_on),
    // Windows.
    ("rank", |g| g.partitioned_window(G::rank)),
    ("row_number or ntile", |g| g.partitioned_window(G::row_number)),
    ("lag, lead or first_value", |g| g.partitioned_window(G::neighbour)),
    ("window over a whole partition", |g| g.partitioned_window(G::whole_partition)),
    ("ROWS frame", |g| g.partitioned_window(G::rows_frame)),
    ("RANGE or GROUPS frame", |g| g.partitioned_window(G::peer_frame)),
    ("window without PARTITION BY", G::global_window),
    ("several windows", G::several_windows),
    ("QUALIFY", G::qualify),
    // Set operations.
    ("UNION", |g| g.set_operation("UNION")),
    ("UNION ALL", |g| g.set_operation("UNION ALL")),
    ("INTERSECT", |g| g.set_operation("INTERSECT")),
    ("EXCEPT", |g| g.set_operation("EXCEPT")),
    ("union with an empty branch", G::union_with_empty),
    ("union of mixed nullability", G::union_of_mixed_nullability),
    ("union with VALUES", G::union_with_values),
    ("union with a constant SELECT", G::union_with_constants),
    ("union then GROUP BY", |g| g.stack(|g| g.set_operation("UNION ALL"), G::group_above)),
    // Common table expressions.
    ("CTE used twice", |g| g.cte_used_twice("AS")),
    ("materialized CTE", |g| g.cte_used_twice("AS MATERIALIZED")),
    ("recursive CTE", G::recursive_cte),
    ("recursive CTE with a join", G::recursive_cte_with_join),
    // Order and limits.
    ("ORDER BY integer", |g| g.order_by(Int)),
    ("ORDER BY string", |g| g.order_by(Text)),
    ("ORDER BY dictionary", |g| g.order_by(Dictionary)),
    ("ORDER BY list", |g| g.order_by(List)),
    ("ORDER BY struct", |g| g.order_by(Struct)),
    ("ORDER BY expression", G::order_by_expression),
    ("LIMIT", |g| g.top(true, false)),
    ("OFFSET", |g| g.top(false, true)),
    ("LIMIT and OFFSET", |g| g.top(true, true)),
    ("LIMIT then join", |g| g.stack(|g| g.top(true, true), G::join_above)),
    ("count of an unordered LIMIT", G::count_of_limit),
];

impl G {
    fn stack(
        &mut self,
        below: fn(&mut G) -> Relation,
        above: fn(&mut G, Relation) -> Relation,
    ) -> Relation {
        let relation = below(self);
        above(self, relation)
    }
}

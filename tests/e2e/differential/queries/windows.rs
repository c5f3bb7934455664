//! Window functions.
//!
//! A function that tells peers apart sorts by every output column, so that peers are identical
//! rows. Each `SELECT` has at most one: two could pair their values with those rows differently.

use super::Generator;
use super::relation::Type::*;
use super::relation::{Expr, Relation, Source};

/// Builds the call of a window function, given its `PARTITION BY` clause.
pub type Window = fn(&mut Generator, &Source, &str) -> Expr;

const ANY_WINDOW: &[Window] = &[
    Generator::rank,
    Generator::whole_partition,
    Generator::peer_frame,
    Generator::row_number,
    Generator::neighbour,
    Generator::rows_frame,
];

impl Generator {
    pub(super) fn partitioned_window(&mut self, window: Window) -> Relation {
        let source = self.window_input();
        let partition = self.partition_by(&source);
        let call = window(self, &source, &partition);
        self.with_windows(&source, &[call], "")
    }

    pub(super) fn global_window(&mut self) -> Relation {
        let source = self.window_input();
        let call = self.pick(ANY_WINDOW)(self, &source, "");
        self.with_windows(&source, &[call], "")
    }

    pub(super) fn several_windows(&mut self) -> Relation {
        let source = self.window_input();
        let windows: [Window; 3] = [Self::whole_partition, self.pick(ANY_WINDOW), Self::rank];
        let calls = windows.map(|window| {
            let partition =
                if self.chance(0.8) { self.partition_by(&source) } else { String::new() };
            window(self, &source, &partition)
        });
        self.with_windows(&source, &calls, "")
    }

    pub(super) fn qualify(&mut self) -> Relation {
        let source = self.window_input();
        let partition = self.partition_by(&source);
        let window = self.pick::<Window>(&[Self::rank, Self::row_number]);
        let rest =
            format!("QUALIFY {} <= {}", window(self, &source, &partition), self.between(1, 3));
        self.with_windows(&source, &[], &rest)
    }

    pub(super) fn rank(&mut self, source: &Source, partition: &str) -> Expr {
        let (function, keys) = (self.pick(&["rank", "dense_rank"]), [self.flat_column(source)]);
        let order = self.sort_keys(&keys);
        Int.expr(format!("CAST({function}() OVER ({partition}ORDER BY {order}) AS BIGINT)"))
    }

    pub(super) fn whole_partition(&mut self, source: &Source, partition: &str) -> Expr {
        Int.expr(format!("{} OVER ({})", self.window_aggregate(source), partition.trim_end()))
    }

    pub(super) fn peer_frame(&mut self, source: &Source, partition: &str) -> Expr {
        let frame = self.pick(&[
            "RANGE UNBOUNDED PRECEDING",
            "RANGE BETWEEN 2 PRECEDING AND 1 FOLLOWING",
            "GROUPS BETWEEN 1 PRECEDING AND CURRENT ROW",
        ]);
        let (call, keys) = (self.window_aggregate(source), [self.key(source)]);
        Int.expr(format!("{call} OVER ({partition}ORDER BY {} {frame})", self.sort_keys(&keys)))
    }

    pub(super) fn row_number(&mut self, source: &Source, partition: &str) -> Expr {
        let function = self.pick(&["row_number()", "row_number()", "ntile(3)"]);
        let order = self.sort_keys(&source.columns);
        Int.expr(format!("CAST({function} OVER ({partition}ORDER BY {order}) AS BIGINT)"))
    }

    pub(super) fn neighbour(&mut self, source: &Source, partition: &str) -> Expr {
        let (function, x) = (self.pick(&["lag", "lead", "first_value"]), self.flat_column(source));
        let order = self.sort_keys(&source.columns);
        x.ty.expr(format!("{function}({x}) OVER ({partition}ORDER BY {order})"))
    }

    pub(super) fn rows_frame(&mut self, source: &Source, partition: &str) -> Expr {
        let start = self.pick(&["UNBOUNDED PRECEDING", "2 PRECEDING", "CURRENT ROW"]);
        let end = self.pick(&["CURRENT ROW", "1 FOLLOWING", "UNBOUNDED FOLLOWING"]);
        let (call, order) = (self.window_aggregate(source), self.sort_keys(&source.columns));
        Int.expr(format!(
            "{call} OVER ({partition}ORDER BY {order} ROWS BETWEEN {start} AND {end})"
        ))
    }

    /// An input cut down to the columns that will be output.
    fn window_input(&mut self) -> Source {
        let source = self.input();
        let mut columns = self.some_columns(&source);
        columns.retain(|column| !column.ty.is_nested());
        Source { columns, ..source }
    }

    fn partition_by(&mut self, source: &Source) -> String {
        format!("PARTITION BY {} ", self.flat_column(source))
    }

    fn window_aggregate(&mut self, source: &Source) -> String {
        format!("{}({})", self.pick(&["count", "sum", "min", "max"]), self.key(source))
    }

    fn with_windows(&mut self, source: &Source, calls: &[Expr], rest: &str) -> Relation {
        self.select(&[&source.columns, calls].concat(), source, rest)
    }
}

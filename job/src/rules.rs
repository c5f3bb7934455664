//! The ways in which a plan adapts. `status` names them, and `--set adapt.NAME=false` stops one.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    Broadcast,
    Coalesce,
    DirectWrite,
    Distinct,
    Empty,
    Filter,
    JoinOrder,
    Limit,
    NullKeys,
    PartialAggregation,
    Reuse,
    Rollup,
    Skew,
    SortMerge,
    TopPerKey,
}

impl Rule {
    pub(crate) const NAMED: [(Self, &str); 15] = [
        (Self::Broadcast, "broadcast"),
        (Self::Coalesce, "coalesce"),
        (Self::DirectWrite, "direct_write"),
        (Self::Distinct, "distinct"),
        (Self::Empty, "empty"),
        (Self::Filter, "filter"),
        (Self::JoinOrder, "join_order"),
        (Self::Limit, "limit"),
        (Self::NullKeys, "null_keys"),
        (Self::PartialAggregation, "partial_aggregation"),
        (Self::Reuse, "reuse"),
        (Self::Rollup, "rollup"),
        (Self::Skew, "skew"),
        (Self::SortMerge, "sort_merge"),
        (Self::TopPerKey, "top_per_key"),
    ];

    pub(crate) fn key(self) -> String {
        format!("adapt.{self}")
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMED[*self as usize].1)
    }
}

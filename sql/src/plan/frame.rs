//! What only DataFrames have. Their joins, aggregates and set operations are those of SQL.

use serde::{Deserialize, Serialize};

use super::{Expression, Relation, SortOrder};

/// The number that a client has given to a DataFrame.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FrameId(pub i64);

/// What a DataFrame does to the one before it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Step {
    /// A select list. It may be empty.
    Project(Vec<Expression>),
    /// Each replaces the columns of its name, or else goes last.
    WithColumns(Vec<(String, Expression)>),
    /// Every column of one of `names`, and the one that each of `columns` stands for. Those that
    /// are not there are passed over.
    Drop {
        names: Vec<String>,
        columns: Vec<Expression>,
    },
    /// Old names and new ones, in turn. Those that are not there are passed over.
    Rename(Vec<(String, String)>),
    /// It may use columns that the steps before it have left out, and so may a sort.
    Filter(Expression),
    Sort(Vec<SortOrder>),
    /// Keeps the first row for each value of these columns.
    Deduplicate(Vec<String>),
    Partition(Partitioning),
    /// A join copies these rows to every task, where it may.
    Broadcast,
    /// The same columns, whose rows are read from a copy, as after `cache()`.
    ReadFrom(Relation),
    /// Keeps one of the rows that are equal in every column.
    Distinct,
    Limit(u64),
    Offset(u64),
    /// The rows are in this order already, as those of a checkpoint may be.
    InOrder(KnownOrder),
    /// All before it is resolved with these, whatever the job's are. So it is with a view.
    Under(Semantics),
}

/// The settings that change what a query means.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Semantics {
    pub time_zone: String,
    pub is_ansi: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum KnownOrder {
    /// Each key is an [ordinal](super::ExpressionKind::Ordinal).
    By(Vec<SortOrder>),
    /// Some key is not among the columns.
    Hidden,
}

/// Which rows share a task, and their order there.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Partitioning {
    /// With no `keys`, the rows are spread evenly.
    Hash {
        tasks: Option<u32>,
        keys: Vec<Expression>,
    },
    Range {
        tasks: Option<u32>,
        keys: Vec<SortOrder>,
    },
    /// Each row goes to the task of this number, modulo `tasks`.
    Numbered {
        tasks: u32,
        number: Expression,
    },
    Coalesce(u32),
    SortWithin(Vec<SortOrder>),
}

/// The numbers from `start` up to `end`, in a column named `id`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Range {
    pub start: i64,
    pub end: i64,
    pub step: i64,
    pub tasks: Option<u32>,
}

impl Step {
    pub(crate) fn expressions(&self) -> Vec<&Expression> {
        use Partitioning::{Coalesce, Hash, Numbered, Range, SortWithin};
        match self {
            Self::Project(all)
            | Self::Drop { columns: all, .. }
            | Self::Partition(Hash { keys: all, .. }) => all.iter().collect(),
            Self::WithColumns(columns) => columns.iter().map(|(_, value)| value).collect(),
            Self::Filter(only) | Self::Partition(Numbered { number: only, .. }) => vec![only],
            Self::Sort(keys) | Self::Partition(Range { keys, .. } | SortWithin(keys)) => {
                keys.iter().map(|it| &it.key).collect()
            }
            Self::Rename(_)
            | Self::Deduplicate(_)
            | Self::Partition(Coalesce(_))
            | Self::Broadcast
            | Self::ReadFrom(_)
            | Self::Distinct
            | Self::Limit(_)
            | Self::Offset(_)
            | Self::InOrder(_)
            | Self::Under(_) => Vec::new(),
        }
    }
}

//! The part of a plan that no stage runs yet.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use batchctl_job::engine::Rule;
use batchctl_runtime::Adaptation;
use batchctl_tables::Split;
use datafusion::common::{Result, internal_err};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::expressions::Column;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning};

use super::estimate::{Estimate, row_bytes};
use super::exchange::ShuffleOutput;
use super::sizing::Slice;
use crate::physical::{Expression, Plan, column, renamed, with_children};

/// A shuffle that is expected to stay under this keeps to one home.
const SMALL_SHUFFLE_BYTES: f64 = (4 << 20) as f64;

/// Its rows are those of all its branches' tasks, in order.
#[derive(Clone)]
pub(super) struct Fragment {
    /// More than one after a union. Their columns agree in name and type.
    pub branches: Vec<Branch>,
    pub estimate: Estimate,
    /// For `explain` and `status`.
    pub notes: Vec<Adaptation>,
    /// The shuffle whose rows these are, for as long as nothing is done to them.
    pub origin: Option<Arc<ShuffleOutput>>,
    /// It comes from a step with `broadcast`.
    pub wants_broadcast: bool,
    /// If only some of its tasks are to be launched, their numbers.
    pub only_tasks: Option<Range<u32>>,
    /// What its first task adds to the job's counters.
    pub counters: BTreeMap<String, u64>,
}

#[derive(Clone)]
pub(super) struct Branch {
    pub plan: Plan,
    pub distribution: Distribution,
}

/// What the tasks of a branch divide among them.
#[derive(Clone)]
pub(super) enum Distribution {
    One,
    /// A table: the splits of each task.
    Splits(Arc<Vec<Vec<Split>>>),
    /// Stored rows, in this many shares.
    Shares(u32),
    /// A source operator: the split of each task.
    Source(Arc<Vec<serde_json::Value>>),
    /// One or more shuffles: the bytes in each partition. Tasks are formed at launch, so that
    /// a join can still add a shuffle that is partitioned alike.
    Partitions(Vec<u64>),
    /// One or more tables with the same buckets: the stored bytes in each.
    Buckets(Vec<u64>),
    /// One shuffle: the part of each task.
    Chosen(Vec<Slice>),
    /// A shuffle of one partition, to be divided in order among any number of tasks up to `maps`.
    Maps {
        maps: u32,
        bytes: u64,
        tasks: u32,
    },
    /// The tasks of `all` but the first few, which an earlier stage has run.
    Later {
        all: Box<Distribution>,
        skipped: u32,
        /// So many tasks before these pass on the rows of the skipped ones.
        stand_ins: u32,
    },
}

/// How a fragment's rows are hashed, in terms of some list of keys.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Hashing {
    /// Indexes into that list, in the order of hashing.
    pub keys: Vec<usize>,
    pub partitions: u32,
    /// By the hash of stored buckets, which no shuffle uses.
    pub is_stored: bool,
}

/// Rows can be sent by a key only if it has the same value when it is computed again.
pub(super) fn can_route_by(keys: &[Expression]) -> bool {
    !keys.is_empty() && !keys.iter().any(is_volatile)
}

impl Fragment {
    pub(super) fn new(plan: Plan, distribution: Distribution, estimate: Estimate) -> Self {
        Self::of_branches(vec![Branch { plan, distribution }], estimate)
    }

    fn of_branches(branches: Vec<Branch>, estimate: Estimate) -> Self {
        Self {
            branches,
            estimate,
            notes: Vec::new(),
            origin: None,
            wants_broadcast: false,
            only_tasks: None,
            counters: BTreeMap::new(),
        }
    }

    pub(super) fn union(inputs: Vec<Self>, schema: &Schema) -> Result<Self> {
        let rows = inputs.iter().map(|input| input.estimate.rows).sum::<f64>();
        let mut union = Self::of_branches(Vec::new(), Estimate::of(rows as u64));
        for input in inputs {
            let input = input.map(|plan| renamed(plan, schema))?;
            union.branches.extend(input.branches);
            union.notes.extend(input.notes);
        }
        Ok(union)
    }

    pub(super) fn schema(&self) -> SchemaRef {
        self.branches[0].plan.schema()
    }

    pub(super) fn bytes(&self) -> f64 {
        let guess = || self.estimate.rows * row_bytes(&self.schema());
        self.origin.as_ref().map_or_else(guess, |origin| origin.bytes() as f64)
    }

    pub(super) fn is_small(&self) -> bool {
        self.bytes() < SMALL_SHUFFLE_BYTES
    }

    pub(super) fn is_one_task(&self) -> bool {
        matches!(self.branches[..], [Branch { distribution: Distribution::One, .. }])
    }

    pub(super) fn only_plan(&self) -> Result<Plan> {
        match &self.branches[..] {
            [branch] => Ok(branch.plan.clone()),
            _ => internal_err!("a union was not brought together"),
        }
    }

    pub(super) fn noting(mut self, note: impl Into<String>) -> Self {
        self.notes.push(Adaptation::new("plan", note));
        self
    }

    pub(super) fn adapted(mut self, rule: Rule, detail: String) -> Self {
        self.notes.push(Adaptation::new(rule, detail));
        self
    }

    pub(super) fn map(mut self, change: impl Fn(Plan) -> Result<Plan>) -> Result<Self> {
        for branch in &mut self.branches {
            branch.plan = change(branch.plan.clone())?;
        }
        self.origin = None;
        Ok(self)
    }

    /// Has each task run `operator` on its own rows.
    pub(super) fn then(mut self, operator: &Plan) -> Result<Self> {
        self.estimate = self.estimate.after(operator);
        self.map(|plan| with_children(operator, vec![plan]))
    }

    /// Adds a column for each key that is not one yet. Gives each key's column.
    pub(super) fn with_keys(self, keys: &[Expression]) -> Result<(Self, Vec<usize>)> {
        let schema = self.schema();
        let own = schema.fields().iter().enumerate();
        let mut columns: Vec<_> =
            own.map(|(i, f)| (column(&schema, i), f.name().clone())).collect();
        let place = |key: &Expression| match key.downcast_ref::<Column>() {
            Some(column) => column.index(),
            None => {
                columns.push((key.clone(), format!("__key_{}", columns.len())));
                columns.len() - 1
            }
        };
        let places = keys.iter().map(place).collect();
        if columns.len() == schema.fields().len() {
            return Ok((self, places));
        }
        let widened =
            self.map(|plan| Ok(Arc::new(ProjectionExec::try_new(columns.clone(), plan)?)));
        Ok((widened?, places))
    }

    /// If the rows were hashed by some of `keys`, then rows with equal `keys` share a task.
    pub(super) fn hashing(&self, keys: &[Expression]) -> Option<Hashing> {
        let [
            Branch {
                plan,
                distribution:
                    distribution @ (Distribution::Partitions(sizes) | Distribution::Buckets(sizes)),
            },
        ] = &self.branches[..]
        else {
            return None;
        };
        let Partitioning::Hash(hashed, _) = plan.output_partitioning() else { return None };
        let (equal, schema) = (plan.equivalence_properties().eq_group(), plan.schema());
        let find = |hashed: &Expression| {
            // Equal values of different types hash differently.
            let data_type = hashed.data_type(&schema).ok()?;
            let same_type =
                |key: &Expression| key.data_type(&schema).is_ok_and(|it| it == data_type);
            keys.iter().position(|key| equal.exprs_equal(hashed, key) && same_type(key))
        };
        let keys = hashed.iter().map(find).collect::<Option<_>>()?;
        Some(Hashing {
            keys,
            partitions: sizes.len() as u32,
            is_stored: matches!(distribution, Distribution::Buckets(_)),
        })
    }
}

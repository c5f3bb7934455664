//! Our logical nodes.
//!
//! Each is a barrier to DataFusion's optimiser, which sees a leaf. Its input plans are optimised
//! apart, so no filter, limit, projection or subquery moves across it, and a node that many plans
//! read is planned once.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{self, AtomicU64};

use arrow::datatypes::SchemaRef;
use batchctl_shuffle_service::SortKey;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};

use super::{NodeTable, RoundPart};
use crate::operators::{Call, Description};
use crate::physical::RepartitionScheme;

/// A step that DataFusion has no node for. Its clones are the same node.
#[derive(Clone)]
pub struct Node(pub(crate) Arc<Definition>);

pub(crate) struct Definition {
    /// A node is made after all that it reads, so it has a greater id than they do.
    pub id: u64,
    /// What an error calls it, such as `step totals`.
    pub label: String,
    pub kind: NodeKind,
    pub schema: DFSchemaRef,
    /// The names of the loops whose rounds it reads.
    rounds_read: BTreeSet<String>,
}

pub(crate) enum NodeKind {
    Operator(Box<OperatorCall>),
    Repartition {
        input: LogicalPlan,
        scheme: RepartitionScheme,
        tasks: u32,
    },
    /// Plans read it through a [`NodeTable`].
    Partition {
        input: LogicalPlan,
        arrangement: Arrangement,
    },
    Loop(Box<Loop>),
    /// Within the loop of this name, the rows of its current round.
    Round(String, RoundPart),
    /// Plans read it through a [`NodeTable`].
    Cache {
        input: LogicalPlan,
        is_broadcast: bool,
    },
}

/// What a DataFrame asks of the tasks that have its rows.
#[derive(Clone)]
pub enum Arrangement {
    /// With no number of tasks, the size of the rows decides.
    Repartition(RepartitionScheme, Option<u32>),
    SortWithin(Vec<SortKey>),
}

impl Arrangement {
    /// The places of its keys.
    pub(crate) fn columns_mut(&mut self) -> Vec<&mut usize> {
        match self {
            Self::Repartition(scheme, _) => scheme.columns_mut(),
            Self::SortWithin(keys) => keys.iter_mut().map(|it| &mut it.column).collect(),
        }
    }
}

pub(crate) struct OperatorCall {
    pub call: Call,
    pub description: Description,
    /// Its input unless it is a source, then its side inputs.
    pub inputs: Vec<LogicalPlan>,
}

/// Rows that start as `first`, and become `next` in each round.
pub struct Loop {
    pub name: String,
    pub first: LogicalPlan,
    /// It has the columns of `first`, in the same order.
    pub next: LogicalPlan,
    /// One value, which is true once the loop is to stop.
    pub until: Option<LogicalPlan>,
    pub max_rounds: u32,
}

impl NodeKind {
    pub(crate) fn inputs(&self) -> Vec<&LogicalPlan> {
        match self {
            Self::Operator(operator) => operator.inputs.iter().collect(),
            Self::Repartition { input, .. }
            | Self::Partition { input, .. }
            | Self::Cache { input, .. } => vec![input],
            Self::Loop(it) => [&it.first, &it.next].into_iter().chain(&it.until).collect(),
            Self::Round(..) => Vec::new(),
        }
    }
}

impl Node {
    pub(crate) fn new(label: String, kind: NodeKind, schema: SchemaRef) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let mut rounds_read = BTreeSet::new();
        for input in kind.inputs() {
            for_each_reference(input, |node, _| rounds_read.extend(node.0.rounds_read.clone()))?;
        }
        match &kind {
            NodeKind::Round(name, _) => rounds_read.extend([name.clone()]),
            NodeKind::Loop(own) => rounds_read.retain(|name| *name != own.name),
            _ => {}
        }
        let id = NEXT_ID.fetch_add(1, atomic::Ordering::Relaxed);
        let schema = Arc::new(DFSchema::try_from(schema)?);
        Ok(Self(Arc::new(Definition { id, label, kind, schema, rounds_read })))
    }

    /// Within the loop `name`, the rows of its current round.
    pub fn round(name: &str, part: RoundPart, schema: SchemaRef) -> Result<Self> {
        Self::new(format!("step {name}"), NodeKind::Round(name.into(), part), schema)
    }

    pub fn into_plan(self) -> LogicalPlan {
        LogicalPlan::Extension(Extension { node: Arc::new(self) })
    }

    /// The node that `plan` is, or that it scans.
    pub(crate) fn read_by(plan: &LogicalPlan) -> Option<Self> {
        match plan {
            LogicalPlan::Extension(extension) => extension.node.as_any().downcast_ref().cloned(),
            LogicalPlan::TableScan(scan) => NodeTable::scanned_by(scan),
            _ => None,
        }
    }

    pub(crate) fn reads_a_round(&self) -> bool {
        !self.0.rounds_read.is_empty()
    }
}

/// Visits each leaf of `plan` and its subqueries that reads one of our nodes.
pub(crate) fn for_each_reference(
    plan: &LogicalPlan,
    mut visit: impl FnMut(Node, &LogicalPlan),
) -> Result<()> {
    let walk = plan.apply_with_subqueries(|leaf| {
        if let Some(node) = Node::read_by(leaf) {
            visit(node, leaf);
        }
        Ok(TreeNodeRecursion::Continue)
    });
    walk.map(drop)
}

impl UserDefinedLogicalNodeCore for Node {
    fn name(&self) -> &str {
        match self.0.kind {
            NodeKind::Operator(_) => "Operator",
            NodeKind::Repartition { .. } | NodeKind::Partition { .. } => "Repartition",
            NodeKind::Loop(_) => "Loop",
            NodeKind::Round(..) => "Round",
            NodeKind::Cache { .. } => "Cache",
        }
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        Vec::new()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.0.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.name(), self.0.label)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, _: Vec<LogicalPlan>) -> Result<Self> {
        Ok(self.clone())
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_for_explain(f)
    }
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.0.id == other.0.id
    }
}

impl Eq for Node {}

impl PartialOrd for Node {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.0.id.partial_cmp(&other.0.id)
    }
}

impl Hash for Node {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.label.hash(state);
    }
}

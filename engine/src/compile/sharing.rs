//! An aggregate that a plan has several times, as from a CTE or a view, is computed once.
//!
//! The plan is first optimised with a probe in the place of each copy, to learn which columns that
//! reader wants, and which of its conditions would have been pushed below the aggregate. Readers share
//! a cache only if it then computes nothing that none of them would have, so sharing raises no error.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::utils::{conjunction, disjunction};
use datafusion::logical_expr::{
    Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, TableProviderFilterPushDown, TableType,
    ident, lit,
};
use indexmap::IndexSet;

use crate::optimiser::guards::counts_rows;
use crate::optimiser::{outer_columns, subquery_of};
use crate::physical::{Plan, nullable};
use crate::program::{Demand, Node, NodeKind, NodeTable};

/// One copy of a repeated aggregate.
struct Reader {
    /// Its place among the repeated aggregates.
    aggregate: usize,
    /// `None` if it is not to share.
    wants: Option<Wants>,
    cache: Option<Node>,
}

#[derive(Clone, PartialEq)]
struct Wants {
    columns: BTreeSet<usize>,
    filters: IndexSet<Expr>,
}

/// Stands for the copy that one reader has.
#[derive(Debug)]
struct Probe {
    reader: usize,
    schema: SchemaRef,
    /// The columns that a condition may read if it is to be pushed below the aggregate.
    keys: Vec<String>,
}

fn name(column: usize) -> String {
    format!("column_{column}")
}

/// `None` if nothing is shared.
pub(super) fn share_aggregates(
    plan: &LogicalPlan,
    state: &SessionState,
) -> Result<Option<LogicalPlan>> {
    let repeated = repeated_aggregates(plan)?;
    if repeated.is_empty() {
        return Ok(None);
    }
    let mut readers = Vec::new();
    let probed = replace_copies(plan, &repeated, |reader, aggregate| {
        readers.push(Reader { aggregate, wants: None, cache: None });
        let own = &repeated[aggregate];
        let fields = own.schema.fields().iter().enumerate();
        let fields = fields.map(|(at, it)| Field::new(name(at), it.data_type().clone(), true));
        let (schema, keys) = (Arc::new(Schema::new(Vec::from_iter(fields))), key_names(own));
        read(Arc::new(Probe { reader, schema, keys }), reader, own).map(Some)
    })?;
    // Whatever is wrong with the plan is found again, in its own terms.
    let Ok(optimised) = state.optimize(&probed) else { return Ok(None) };
    note_wants(&optimised, &mut readers)?;
    for (number, aggregate) in repeated.iter().enumerate() {
        let own = readers.iter().enumerate().filter(|(_, it)| it.aggregate == number);
        let own = Vec::from_iter(own.filter_map(|(at, it)| Some((at, it.wants.clone()?))));
        let keys = key_names(aggregate);
        let ways = [None].into_iter().chain(keys.iter().map(Some));
        let ways = ways.map(|varying| (varying, group_readers(&own, varying)));
        let Some((varying, groups)) = ways.min_by_key(|(_, groups)| groups.len()) else { continue };
        for group in groups.into_iter().filter(|it| it.len() > 1) {
            let cache = cache(aggregate, &Vec::from_iter(group.iter().map(|it| &it.1)), varying)?;
            group.iter().for_each(|(reader, _)| readers[*reader].cache = Some(cache.clone()));
        }
    }
    let shared = replace_copies(plan, &repeated, |reader, aggregate| {
        let cache = readers[reader].cache.clone();
        cache.map(|it| read(Arc::new(NodeTable(it)), reader, &repeated[aggregate])).transpose()
    });
    shared.map(Some)
}

/// The tables that `aggregate` scans. Scans are equal by their names alone.
fn sources(aggregate: &Aggregate) -> Result<Vec<*const ()>> {
    let mut found = Vec::new();
    aggregate.input.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            found.push(Arc::as_ptr(&scan.source).cast());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

fn is_copy(one: &Aggregate, other: &Aggregate) -> bool {
    one.schema == other.schema
        && one == other
        && matches!((sources(one), sources(other)), (Ok(a), Ok(b)) if a == b)
}

/// Whether it has the same rows wherever and whenever it is read.
fn is_fixed(plan: &LogicalPlan) -> Result<bool> {
    let walk = plan.apply_with_subqueries(|node| {
        let is_work_table = matches!(node, LogicalPlan::TableScan(scan)
            if source_as_provider(&scan.source).is_ok_and(|it| it.is::<CteWorkTable>()));
        Ok(match is_work_table || node.expressions().iter().any(counts_rows) {
            true => TreeNodeRecursion::Stop,
            false => TreeNodeRecursion::Continue,
        })
    });
    Ok(walk? != TreeNodeRecursion::Stop && outer_columns(plan)?.is_empty())
}

/// The outermost ones. Totals are left out, since their stages come out the same for every reader.
fn repeated_aggregates(plan: &LogicalPlan) -> Result<Vec<Aggregate>> {
    let mut seen = Vec::<(Aggregate, bool)>::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::Aggregate(own) = node
            && !own.group_expr.is_empty()
        {
            match seen.iter().position(|(other, _)| is_copy(own, other)) {
                Some(earlier) if seen[earlier].1 || is_fixed(node)? => {
                    seen[earlier].1 = true;
                    return Ok(TreeNodeRecursion::Jump);
                }
                Some(_) => {}
                None => seen.push((own.clone(), false)),
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(seen.into_iter().filter_map(|(it, is_repeated)| is_repeated.then_some(it)).collect())
}

/// `replace` is given the number of each copy, and the place of its aggregate in `repeated`.
fn replace_copies(
    plan: &LogicalPlan,
    repeated: &[Aggregate],
    mut replace: impl FnMut(usize, usize) -> Result<Option<LogicalPlan>>,
) -> Result<LogicalPlan> {
    let mut copies = 0;
    let replaced = plan.clone().transform_down_with_subqueries(|node| {
        let LogicalPlan::Aggregate(own) = &node else { return Ok(Transformed::no(node)) };
        let Some(aggregate) = repeated.iter().position(|it| is_copy(own, it)) else {
            return Ok(Transformed::no(node));
        };
        copies += 1;
        let rows = replace(copies - 1, aggregate)?.unwrap_or(node);
        Ok(Transformed::new(rows, true, TreeNodeRecursion::Jump))
    });
    replaced.data()
}

/// No condition is pushed below grouping sets.
fn key_names(aggregate: &Aggregate) -> Vec<String> {
    match aggregate.group_expr[..] {
        [Expr::GroupingSet(_)] => Vec::new(),
        _ => (0..aggregate.group_expr.len()).map(name).collect(),
    }
}

/// The columns of `aggregate`, from `table`. Those that it lacks are wanted by no reader.
fn read(
    table: Arc<dyn TableProvider>,
    reader: usize,
    aggregate: &Aggregate,
) -> Result<LogicalPlan> {
    let stored = table.schema();
    let columns = aggregate.schema.iter().enumerate().map(|(place, (qualifier, field))| {
        let value = match stored.index_of(&name(place)) {
            Ok(_) => ident(name(place)),
            Err(_) => lit(ScalarValue::try_new_null(field.data_type())?),
        };
        Ok(value.alias_qualified(qualifier.cloned(), field.name()))
    });
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let rows =
        LogicalPlanBuilder::scan(format!("shared_{reader}"), provider_as_source(table), None)?;
    rows.project(columns)?.build()
}

fn note_wants(optimised: &LogicalPlan, readers: &mut [Reader]) -> Result<()> {
    let mut seen = BTreeSet::new();
    let walk = optimised.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Ok(table) = source_as_provider(&scan.source)
            && let Some(probe) = table.downcast_ref::<Probe>()
        {
            let columns = Demand::columns_of(scan).into_iter().collect();
            let filters = unnormalize_cols(scan.filters.clone()).into_iter().collect();
            let (own, wants) = (Some(Wants { columns, filters }), &mut readers[probe.reader].wants);
            // Decorrelation may read one copy twice.
            *wants = if seen.insert(probe.reader) || *wants == own { own } else { None };
        }
        Ok(TreeNodeRecursion::Continue)
    });
    walk.map(drop)
}

impl Wants {
    /// Its conditions on the column `varying` alone, and its others.
    fn split(&self, varying: Option<&String>) -> (IndexSet<Expr>, IndexSet<Expr>) {
        let is_on_it =
            |filter: &Expr| filter.column_refs().iter().all(|it| Some(&it.name) == varying);
        self.filters.iter().cloned().partition(is_on_it)
    }
}

/// The readers that want the same rows, or else the same columns of rows that differ only in the key
/// `varying`, as those of this year and of the last do.
fn group_readers<'a>(
    readers: &'a [(usize, Wants)],
    varying: Option<&String>,
) -> Vec<Vec<&'a (usize, Wants)>> {
    let mut groups = Vec::<Vec<&(usize, Wants)>>::new();
    for reader in readers {
        let others = |it: &Wants| {
            Vec::from_iter(it.columns.iter().map(|it| name(*it)).filter(|it| Some(it) != varying))
        };
        let fits = |first: &Wants| {
            first.split(varying).1 == reader.1.split(varying).1
                && (varying.is_none() || others(first) == others(&reader.1))
        };
        match groups.iter_mut().find(|group| fits(&group[0].1)) {
            Some(group) => group.push(reader),
            None => groups.push(vec![reader]),
        }
    }
    groups
}

/// Just the columns and the rows of `aggregate` that these readers want.
fn cache(aggregate: &Aggregate, readers: &[&Wants], varying: Option<&String>) -> Result<Node> {
    let columns = aggregate.schema.columns().into_iter().enumerate();
    let columns = Vec::from_iter(columns.map(|(place, it)| Expr::Column(it).alias(name(place))));
    let rows =
        LogicalPlanBuilder::from(LogicalPlan::Aggregate(aggregate.clone())).project(columns)?;
    let own = readers.iter().map(|it| conjunction(it.split(varying).0));
    let either = own.collect::<Option<IndexSet<_>>>().and_then(disjunction);
    let mut filters =
        conjunction(readers[0].split(varying).1.into_iter().chain(either)).into_iter();
    let wanted = BTreeSet::from_iter(readers.iter().flat_map(|it| &it.columns));
    let rows = filters.try_fold(rows, LogicalPlanBuilder::filter)?;
    let input = rows.project(wanted.into_iter().map(|it| ident(name(*it))))?.build()?;
    let schema = nullable(input.schema().as_arrow());
    Node::new("an aggregate".into(), NodeKind::Cache { input, is_broadcast: false }, schema)
}

#[async_trait]
impl TableProvider for Probe {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| {
            let columns = filter.column_refs();
            let is_on_keys =
                !columns.is_empty() && columns.iter().all(|it| self.keys.contains(&it.name));
            let has_subquery = filter.exists(|it| Ok(subquery_of(it).is_some()))?;
            Ok(
                match is_on_keys
                    && !has_subquery
                    && !counts_rows(filter)
                    && !filter.contains_outer()
                {
                    true => TableProviderFilterPushDown::Inexact,
                    false => TableProviderFilterPushDown::Unsupported,
                },
            )
        };
        filters.iter().map(support).collect()
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&[usize]>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        internal_err!("a probe is only optimised")
    }
}

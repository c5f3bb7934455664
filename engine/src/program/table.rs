//! A cache and a DataFrame's repartition are tables to their readers. So the optimiser tells them
//! which columns and rows are wanted, and moves nothing else across them.

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, internal_err};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableScan, TableType};

use super::cache::narrows_cache;
use super::{Node, NodeKind};
use crate::physical::Plan;

/// Rows that are computed once, or that are in the tasks and the order that their DataFrame asks for.
#[derive(Debug)]
pub struct NodeTable(pub(crate) Node);

impl NodeTable {
    pub(super) fn scanned_by(scan: &TableScan) -> Option<Node> {
        Some(source_as_provider(&scan.source).ok()?.downcast_ref::<Self>()?.0.clone())
    }
}

/// Such a condition costs little to check twice, and cannot fail on a row that an earlier condition
/// would have dropped.
fn is_plain_comparison(condition: &Expr) -> Result<bool> {
    let is_other = |part: &Expr| {
        Ok(match part {
            Expr::BinaryExpr(it) => !it.op.is_logic_operator() && it.op.negate().is_none(),
            Expr::Column(_)
            | Expr::Literal(..)
            | Expr::Not(_)
            | Expr::IsNull(_)
            | Expr::IsNotNull(_)
            | Expr::InList(_)
            | Expr::Between(_)
            | Expr::TryCast(_) => false,
            _ => true,
        })
    };
    Ok(!condition.exists(is_other)?)
}

#[async_trait]
impl TableProvider for NodeTable {
    fn schema(&self) -> SchemaRef {
        self.0.0.schema.inner().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| {
            let is_wanted = match self.0.0.kind {
                NodeKind::Cache { .. } => narrows_cache(filter),
                _ => is_plain_comparison(filter)?,
            };
            Ok(match is_wanted {
                true => TableProviderFilterPushDown::Inexact,
                false => TableProviderFilterPushDown::Unsupported,
            })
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
        internal_err!("{} is read before it is compiled", self.0.0.label)
    }
}

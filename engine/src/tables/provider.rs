//! A table as DataFusion scans it.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use batchctl_tables::{BadRowScan, Selection, Table};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::expressions::Column;
use datafusion::physical_plan::projection::ProjectionExec;

use super::projected;
use crate::error::to_datafusion;
use crate::physical::{Leaf, Plan};

/// Scans to a leaf, with the files that the filters leave. Every filter also stays above the leaf,
/// and sinks into it on the worker.
#[derive(Debug)]
pub struct PinnedTable(pub Arc<Table>);

#[async_trait]
impl TableProvider for PinnedTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| {
            let columns: Vec<_> = filter.column_refs().into_iter().map(|it| it.name()).collect();
            match self.0.can_prune_by(&columns) && !filter.is_volatile() {
                true => TableProviderFilterPushDown::Inexact,
                false => TableProviderFilterPushDown::Unsupported,
            }
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let columns = DFSchema::try_from(self.schema())?;
        let filters =
            filters.iter().filter_map(|it| session.create_physical_expr(it.clone(), &columns).ok());
        let files = self.0.plan_files(&filters.collect::<Vec<_>>()).await.map_err(to_datafusion)?;
        leaf(files, projection)
    }
}

fn leaf(files: Selection, projection: Option<&[usize]>) -> Result<Plan> {
    let (columns, schema) = projected(&files.table.schema(), projection)?;
    let scan = files.scan(&columns).map_err(to_datafusion)?;
    Ok(Leaf::table(Arc::new(files), scan, schema))
}

/// The files with these numbers, which an earlier scan of the table has read.
#[derive(Debug)]
pub struct ChosenFiles(pub Arc<Table>, pub Vec<usize>);

#[async_trait]
impl TableProvider for ChosenFiles {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&[usize]>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        leaf(self.0.plan_files_again(&self.1).await.map_err(to_datafusion)?, projection)
    }
}

/// The rows that a text table's scans leave out as bad.
#[derive(Debug)]
pub(crate) struct BadRowTable(Plan);

impl BadRowTable {
    pub(crate) fn new(BadRowScan { files, scan, schema }: BadRowScan) -> Self {
        Self(Leaf::table(Arc::new(files), scan, schema))
    }
}

#[async_trait]
impl TableProvider for BadRowTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&[usize]>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let (Some(projection), schema) = (projection, self.schema()) else {
            return Ok(self.0.clone());
        };
        let columns = projection.iter().map(|index| {
            let name = schema.field(*index).name();
            (Arc::new(Column::new(name, *index)) as Arc<dyn PhysicalExpr>, name.clone())
        });
        Ok(Arc::new(ProjectionExec::try_new(columns, self.0.clone())?))
    }
}

//! A job's tables and views, as DataFusion looks them up.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use batchctl_tables::Table;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::projection::ProjectionExec;

use crate::Plan;
use crate::errors::wrap;
use crate::leaf::{Leaf, column};

/// Scans to a leaf, with the files that filters on partition columns leave. Every filter also
/// stays above it, and sinks into it on the worker.
#[derive(Debug)]
pub(crate) struct PinnedTable(pub Arc<Table>);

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
        let keys = self.0.partition_schema();
        let support = |filter: &&Expr| {
            let is_on_keys = filter.column_refs().iter().all(|it| keys.index_of(it.name()).is_ok());
            match is_on_keys && filter.any_column_refs() && !filter.is_volatile() {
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
        let keys = DFSchema::try_from(self.0.partition_schema())?;
        let filters =
            filters.iter().filter_map(|it| session.create_physical_expr(it.clone(), &keys).ok());
        let files = Arc::new(self.0.select(&filters.collect::<Vec<_>>()));
        let every: Vec<_> = (0..self.schema().fields().len()).collect();
        let projection = projection.unwrap_or(&every);
        let scan = self.0.scan(projection).map_err(wrap)?;
        Ok(Leaf::table(files, scan, Arc::new(self.schema().project(projection)?)))
    }
}

/// A step that is no query. Its input was planned apart, so no optimiser looks through it.
#[derive(Debug)]
pub(crate) struct PlannedTable(pub Plan);

#[async_trait]
impl TableProvider for PlannedTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::View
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
        let columns =
            projection.iter().map(|it| (column(&schema, *it), schema.field(*it).name().clone()));
        Ok(Arc::new(ProjectionExec::try_new(columns, self.0.clone())?))
    }
}

/// How the result's columns are spelt, by folded name.
#[derive(Default)]
pub(crate) struct Spellings {
    pub aliases: BTreeMap<String, String>,
    pub columns: BTreeMap<String, String>,
    pub words: BTreeMap<String, String>,
}

impl Spellings {
    pub(crate) fn of<'a>(&'a self, folded: &'a str) -> &'a str {
        let spelt =
            [&self.aliases, &self.columns, &self.words].into_iter().find_map(|by| by.get(folded));
        spelt.map_or(folded, String::as_str)
    }
}

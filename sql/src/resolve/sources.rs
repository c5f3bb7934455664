//! A job's tables.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use batchctl_engine::{Output, PinnedTable, planning_failure};
use batchctl_functions::types::{contains, timestamp};
use batchctl_job::engine::{fold_case, invalid};
use batchctl_job::{Sink, Source};
use batchctl_runtime::Failure;
use batchctl_tables::{ColumnUsage, Table};
use datafusion::common::{Column, plan_datafusion_err};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;

use super::Resolver;
use crate::query::Rows;
use crate::syntax;

pub(super) fn scan(table: &Arc<Table>) -> Result<Rows, Failure> {
    Rows::scan(Arc::new(PinnedTable(table.clone())), table.spellings()).map_err(planning_failure)
}

impl Resolver<'_> {
    pub(super) async fn source(&mut self, name: &str, source: &Source) -> Result<Rows, Failure> {
        let (mut types, zone) = (BTreeMap::new(), self.queries(None)?.context.zone_of_types());
        for (column, sql_type) in &source.schema {
            let here = |error| {
                planning_failure(error)
                    .context(format!("column {column}"))
                    .context(format!("table {name}"))
            };
            let declared = match syntax::parse_type(sql_type).map_err(here)? {
                DataType::Timestamp(unit, Some(utc)) => {
                    DataType::Timestamp(unit, zone.clone().or(Some(utc)))
                }
                nested if zone.is_some() && contains(&nested, &|it| *it == timestamp()) => {
                    return Err(here(plan_datafusion_err!(
                        "a TIMESTAMP within a nested type is read only in UTC; declare it TIMESTAMP_NTZ, and cast it in SQL"
                    )));
                }
                other => other,
            };
            types.insert(fold_case(column), declared);
        }
        scan(&self.session.open_table(name, source, types, self.readers.usage(name), zone).await?)
    }

    /// `None` if there is nothing to compact.
    pub(super) async fn compaction(
        &mut self,
        sink: &Sink,
        filter: Option<&str>,
    ) -> Result<Option<Output>, Failure> {
        let (name, source) = (sink.path.file_name().unwrap_or_default(), Source::new(&sink.path));
        let table = self
            .session
            .open_table(&name.to_string_lossy(), &source, BTreeMap::new(), ColumnUsage::ALL, None)
            .await?;
        let filter = filter.map(|sql| self.partition_filter(&table, sql)).transpose();
        let filter = filter.map_err(|it| it.context("--where"))?;
        self.session.compaction(table, filter, sink).await
    }

    fn partition_filter(&self, table: &Arc<Table>, sql: &str) -> Result<Expr, Failure> {
        let condition = syntax::parse_expression(sql).map_err(planning_failure)?;
        let filter = self.queries(None)?.condition_on(&scan(table)?, &condition);
        let (filter, keys) = (filter.map_err(planning_failure)?, table.partition_schema());
        let is_other = |column: &&Column| keys.index_of(column.name()).is_err();
        if let Some(column) = filter.column_refs().into_iter().find(is_other) {
            return Err(invalid(format!(
                "it chooses whole partitions, and {} is no partition column",
                column.name()
            )));
        }
        Ok(unnormalize_col(filter))
    }
}

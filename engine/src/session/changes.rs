//! The table whose rows a job changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use batchctl_job::engine::RowOperation;
use batchctl_job::{Format, Sink};
use batchctl_runtime::Failure;
use batchctl_tables::{ChangedFiles, Table, Target, WriteContext, table_exists};
use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;

use super::Session;
use crate::error::invalid;
use crate::sink;
use crate::tables::blocking;

impl Session {
    /// Whether the sink's table was there when the job was first planned.
    pub async fn has_table(&self, sink: &Sink) -> Result<bool, Failure> {
        // No table's name has a capital.
        let name = format!("Exists {}", sink.path.display());
        if let Some(pin) = self.pins.get(&name) {
            return pin.parse().map_err(invalid);
        }
        let (path, format) = (sink.path.clone(), sink.format.unwrap_or(Format::Parquet));
        let exists = blocking(move || table_exists(&path, format)).await?;
        self.pin(name, exists.to_string()).await;
        Ok(exists)
    }

    /// The table that has been opened as `name`, with columns that tell its rows apart.
    pub async fn open_for_change(&mut self, name: &str) -> Result<Arc<Table>, Failure> {
        let table = self.tables.get(name).ok_or_else(|| invalid("the target is no table"))?;
        let table = table.for_change().await?;
        self.tables.insert(format!("Changed {name}"), table.clone());
        Ok(table)
    }

    /// Fails if the sink's table would refuse the change, or new rows with just these columns. Gives
    /// the names of the columns that decide which file a row is in.
    pub async fn check_change(
        &self,
        sink: &Sink,
        statement: RowOperation,
        columns: &SchemaRef,
        removes_files: bool,
    ) -> Result<Vec<String>, Failure> {
        let change = Some(Arc::new(ChangedFiles::expected(statement, removes_files)));
        let Target { schema, layout, .. } =
            sink::target(sink, columns, WriteContext { change, ..Default::default() }).await?;
        let hidden = layout.partition_keys().iter().map(|it| &it.column);
        let placing = layout.partition_by.iter().chain(&layout.bucket_by).chain(hidden);
        Ok(placing.map(|it| schema.field(*it).name().clone()).collect())
    }

    /// The files in which every row meets `condition`, each with its count of rows, if no other
    /// file has such a row and the table's metadata shows that.
    pub fn whole_partitions(&self, table: &Table, condition: Expr) -> Option<BTreeMap<usize, u64>> {
        let keys = DFSchema::try_from(table.partition_schema()).ok()?;
        let filter = self.planner.state.create_physical_expr(unnormalize_col(condition), &keys);
        table.whole_partitions(filter.ok()?)
    }
}

//! Rows that are in no table, as DataFusion scans them.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableType};

use super::projected;
use crate::physical::{Input, Leaf, Plan, StoredRows};

/// The columns of `schema` are those of the stored batches, by place.
#[derive(Debug)]
pub struct StoredTable {
    pub schema: SchemaRef,
    pub rows: Arc<StoredRows>,
}

#[async_trait]
impl TableProvider for StoredTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&[usize]>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let (columns, schema) = projected(&self.schema, projection)?;
        let input = Input::Stored { rows: self.rows.clone(), columns, is_shared_out: false };
        Ok(Leaf::plan(input, schema, None))
    }
}

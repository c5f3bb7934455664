//! Rows that are computed once, and whose plan has been compiled already.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableType};

use super::projected;
use crate::physical::{CachedRows, Plan};

/// Unlike a [`NodeTable`](crate::NodeTable), it can be read by plans that are compiled at different times.
#[derive(Debug)]
pub struct ComputedTable {
    pub(crate) schema: SchemaRef,
    pub(crate) rows: Arc<CachedRows>,
}

#[async_trait]
impl TableProvider for ComputedTable {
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
        Ok(self.rows.read(columns, schema))
    }
}

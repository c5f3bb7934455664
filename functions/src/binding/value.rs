//! An expression with its type and its name.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::create_physical_expr;

use crate::nullability::{Nullability, Operand};
use crate::types::{self, IntervalFields};

/// A resolved expression. It carries its type, which DataFusion would work out anew at each level.
#[derive(Debug, Clone)]
pub struct Value {
    pub expr: Expr,
    pub data_type: DataType,
    /// The units of an interval, unless it has all those of its kind.
    pub interval_fields: Option<IntervalFields>,
    pub nullability: Nullability,
    /// What Spark calls a column of it that has no alias.
    pub name: String,
    /// That of a DataFrame's column, as JSON. A value that is computed from it has none.
    pub metadata: Option<Arc<str>>,
    /// The user wrote a literal. Other constants do not count for the precision of a decimal.
    pub is_literal: bool,
    /// Its binder has named it, so it does not get the name of the call.
    pub(super) has_own_name: bool,
}

impl Value {
    pub fn new(expr: Expr, data_type: DataType) -> Self {
        let name = String::new();
        Self {
            expr,
            data_type,
            interval_fields: None,
            nullability: Nullability::default(),
            name,
            metadata: None,
            is_literal: false,
            has_own_name: false,
        }
    }

    /// Text becomes a `STRING`, whatever its layout.
    pub fn literal(value: impl Into<ScalarValue>) -> Self {
        let value = match value.into() {
            ScalarValue::Utf8(text) => ScalarValue::Utf8View(text),
            other => other,
        };
        let (name, data_type) = (value.to_string(), value.data_type());
        let nullability = Nullability::never_if(!value.is_null());
        let value = Self::new(Expr::Literal(value, None), data_type);
        Self { name, nullability, is_literal: true, ..value }
    }

    pub fn null(data_type: &DataType) -> Result<Self> {
        ScalarValue::try_new_null(data_type).map(Self::literal)
    }

    /// For a binder whose result Spark does not name `function(arguments)`.
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), has_own_name: true, ..self }
    }

    /// The same value, computed by another expression.
    pub fn with_expr(&self, expr: Expr) -> Self {
        let (name, interval_fields) = (self.name.clone(), self.interval_fields);
        let (nullability, metadata) = (self.nullability.clone(), self.metadata.clone());
        Self {
            name,
            interval_fields,
            nullability,
            metadata,
            ..Self::new(expr, self.data_type.clone())
        }
    }

    /// What the rules of nullability know of it.
    pub(super) fn as_operand(&self) -> Operand {
        Operand {
            data_type: self.data_type.clone(),
            nullability: self.nullability.clone(),
            constant: self.expr.as_literal().cloned(),
            is_literal: self.is_literal,
        }
    }

    /// Its type as messages spell it.
    pub fn type_name(&self) -> String {
        types::name_of(&self.data_type, self.interval_fields).to_uppercase()
    }

    /// Its precision and scale where it meets a decimal. A literal integer has only the digits that
    /// are written.
    pub(crate) fn digits(&self) -> Option<(u8, i8)> {
        let written: i64 = match self.expr.as_literal().filter(|_| self.is_literal) {
            Some(ScalarValue::Int16(Some(it))) => (*it).into(),
            Some(ScalarValue::Int32(Some(it))) => (*it).into(),
            Some(ScalarValue::Int64(Some(it))) => *it,
            _ => return types::as_decimal(&self.data_type),
        };
        Some((written.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1, 0))
    }

    /// Its value, if that is the same for every row and can be computed without an error.
    pub fn constant(&self) -> Option<ScalarValue> {
        if let Expr::Literal(value, _) = &self.expr {
            return Some(value.clone());
        }
        let varies = |part: &Expr| {
            Ok(matches!(part, Expr::Column(_) | Expr::OuterReferenceColumn(..))
                || part.is_volatile_node())
        };
        if self.expr.exists(varies).ok()? {
            return None;
        }
        let physical = create_physical_expr(
            &self.expr,
            &DFSchema::empty(),
            &ExecutionProps::new(),
            &Default::default(),
        )
        .ok()?;
        let one_row = arrow::array::RecordBatchOptions::new().with_row_count(Some(1));
        let row = RecordBatch::try_new_with_options(Schema::empty().into(), vec![], &one_row);
        let values = physical.evaluate(&row.ok()?).ok()?.into_array(1).ok()?;
        ScalarValue::try_from_array(&values, 0).ok()
    }
}

//! Finds the struct field `ZipCode` as `address.zipcode`. Columns are folded by their table.

use arrow::datatypes::{DataType, Field};
use batchctl_job::engine::fold_case;
use datafusion::common::{Column, DFSchema, Result, ScalarValue, TableReference};
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawFieldAccessExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, GetFieldAccess};

#[derive(Debug)]
pub(super) struct AnyCaseFields;

/// The field of exactly this name, or else the only one that differs just in case.
fn find<'a>(parent: &'a DataType, name: &str) -> Option<&'a Field> {
    let DataType::Struct(fields) = parent else { return None };
    let mut alike = fields.iter().filter(|field| fold_case(field.name()) == fold_case(name));
    let only = alike.next().filter(|_| alike.next().is_none());
    fields.find(name).map(|(_, field)| field).or(only).map(AsRef::as_ref)
}

impl ExprPlanner for AnyCaseFields {
    fn plan_compound_identifier(
        &self,
        field: &Field,
        qualifier: Option<&TableReference>,
        nested_names: &[String],
    ) -> Result<PlannerResult<Vec<Expr>>> {
        let (mut access, mut parent) =
            (Expr::Column(Column::from((qualifier, field))), Some(field));
        for name in nested_names {
            parent = parent.and_then(|parent| find(parent.data_type(), name));
            access = get_field(access, parent.map_or(name, Field::name).as_str());
        }
        Ok(PlannerResult::Planned(access))
    }

    fn plan_field_access(
        &self,
        mut access: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        if let GetFieldAccess::NamedStructField { name } = &mut access.field_access
            && let Ok(parent) = access.expr.get_type(schema)
            && let Some(field) = name.try_as_str().flatten().and_then(|name| find(&parent, name))
        {
            *name = ScalarValue::from(field.name().as_str());
        }
        Ok(PlannerResult::Original(access))
    }
}

//! Whatever has rows.

use std::sync::Arc;

use arrow::datatypes::Field;
use batchctl_functions::types::{self, BIGINT};
use batchctl_functions::{Kind, Mode, Value, Zone};
use batchctl_job::engine::fold_case;
use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_datafusion_err};
use datafusion::functions_table::generate_series::{GenerateSeriesFunc, RangeFunc};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, Values, lit};

use super::QueryResolver;
use super::nodes::filter;
use super::rows::{Attribute, Rows, Visibility};
use super::scope::{Around, Scope};
use crate::plan::{Expression, Position, Relation, RelationKind, Semantics, Step};

impl QueryResolver<'_> {
    #[recursive::recursive]
    pub(super) fn relation(&self, relation: &Relation, around: Around) -> Result<Rows> {
        let at = relation.at;
        match &*relation.kind {
            RelationKind::Table(name) => self.table(name, around, at),
            RelationKind::Shared(shared) => {
                let mut rows = self.table(&shared.name, around, at)?;
                rows.attributes.iter_mut().for_each(|it| it.table = None);
                Ok(rows)
            }
            RelationKind::Step(input, Step::Under(semantics)) => {
                self.under(semantics)?.relation(input, around)
            }
            RelationKind::Frame(..) | RelationKind::Step(..) => self.chain(relation, around),
            RelationKind::Range(range) => self.range(range),
            RelationKind::Python(map) => self.python_map(map, around),
            RelationKind::OneRow => one_row(),
            RelationKind::Values(rows) => self.values(rows, around, at),
            RelationKind::Function { name, arguments } if self.is_generator(name) => {
                self.generated(one_row()?, name, arguments, around, at, false).map(|(rows, _)| rows)
            }
            RelationKind::Function { name, arguments } => self.series(name, arguments, at),
            RelationKind::Alias { input, name, columns } => {
                aliased(self.relation(input, around)?, name.as_deref(), columns, at)
            }
            RelationKind::Select(select) => self.select(select, around, at),
            RelationKind::Join(join) => self.join(join, around, at),
            RelationKind::Set { operator, is_all, by_name, inputs } => {
                let inputs =
                    inputs.iter().map(|it| self.relation(it, around)).collect::<Result<_>>()?;
                let inputs = if *by_name { self.aligned_by_name(inputs, at)? } else { inputs };
                self.set_operation(*operator, *is_all, inputs, at)
            }
            RelationKind::With { ctes, is_recursive, query } => {
                self.with(ctes, *is_recursive, query, around)
            }
            RelationKind::Pivot(pivot) => self.pivot(pivot, around, at),
            RelationKind::Unpivot(unpivot) => self.unpivot(unpivot, around, at),
            RelationKind::Sample { input, fraction, seed } => {
                if !(0.0..=1.0).contains(fraction) {
                    return Err(at.error("TABLESAMPLE takes from none to all of the rows"));
                }
                let rows = self.relation(input, around)?;
                let is_taken = self
                    .context
                    .call("rand", Vec::from_iter(seed.map(Value::literal)))?
                    .expr
                    .lt(lit(*fraction));
                Ok(Rows { plan: filter(rows.plan, Some(is_taken))?, ..rows })
            }
        }
    }

    fn under(&self, Semantics { time_zone, is_ansi }: &Semantics) -> Result<Self> {
        let mut context = self.context.in_mode(if *is_ansi { Mode::Ansi } else { Mode::Legacy });
        context.zone = Zone::named(time_zone)
            .ok_or_else(|| plan_datafusion_err!("a view has the unknown time zone {time_zone}"))?;
        Ok(Self { context, ..*self })
    }

    fn table(&self, name: &str, around: Around, at: Position) -> Result<Rows> {
        let folded = fold_case(name);
        let cte = std::iter::successors(around.ctes, |it| it.earlier).find(|it| it.name == folded);
        match cte.map(|it| &it.rows).or_else(|| self.catalog.tables.get(&folded)) {
            Some(rows) => self.read(rows, name),
            None => Err(at.error(self.catalog.unknown_table(name))),
        }
    }

    fn values(&self, rows: &[Vec<Expression>], around: Around, at: Position) -> Result<Rows> {
        let mut columns = vec![Vec::new(); rows[0].len()];
        for row in rows {
            if row.len() != columns.len() {
                let (at, count, first) =
                    (row.first().map_or(at, |it| it.at), row.len(), columns.len());
                return Err(
                    at.error(format!("this row has {count} values, and the first has {first}"))
                );
            }
            for (column, cell) in columns.iter_mut().zip(row) {
                if cell.has_subquery() {
                    return Err(cell.at.error("a subquery in VALUES is not supported; use SELECT"));
                }
                column.push(self.row_value(cell, Scope::empty(around), "VALUES")?);
            }
        }
        let (mut values, mut names) = (vec![Vec::new(); rows.len()], self.new_columns(None));
        let (mut fields, mut attributes) = (Vec::new(), Vec::new());
        for (place, cells) in columns.into_iter().enumerate() {
            let cells = self.context.unify(cells).map_err(|it| at.blame(it))?;
            let name = format!("col{}", place + 1);
            let column = names.add(&name);
            fields.push((
                column.relation.clone(),
                Arc::new(Field::new(&column.name, cells[0].data_type.clone(), true)),
            ));
            let mut attribute = Attribute::new(cells[0].with_expr(column.into())).renamed(&name);
            let nullability = &mut attribute.value.nullability;
            cells.iter().for_each(|it| *nullability = nullability.or(&it.nullability));
            attributes.extend([
                attribute.clone(),
                attribute.second_name(&format!("column{}", place + 1)),
            ]);
            values.iter_mut().zip(cells).for_each(|(row, cell)| row.push(cell.expr));
        }
        let schema =
            Arc::new(DFSchema::new_with_metadata(fields, std::collections::HashMap::new())?);
        Ok(Rows::new(LogicalPlan::Values(Values { schema, values }), attributes))
    }

    /// `range`, or `generate_series`, which includes its end.
    fn series(&self, name: &str, arguments: &[Expression], at: Position) -> Result<Rows> {
        let (function, column): (&dyn TableFunctionImpl, _) = match name {
            "range" => (&RangeFunc {}, "id"),
            "generate_series" => (&GenerateSeriesFunc {}, "value"),
            _ => return Err(at.error(format!("the table function {name} is not supported"))),
        };
        let constant = |argument: &Expression| {
            let value = self.value(argument, Scope::empty(Around::default()))?;
            let is_number = value.data_type.is_numeric() || name == "range" && arguments.len() == 1;
            let value = match types::is_interval(&value.data_type) {
                true => self.context.cast(value, &types::CALENDAR_INTERVAL),
                false if is_number => self.context.coerce(value, &BIGINT),
                false => Ok(value),
            };
            let constant = value
                .map_err(|it| argument.at.blame(it))?
                .constant()
                .filter(|it| !ScalarValue::is_null(it));
            constant.map(lit).ok_or_else(|| {
                argument.at.error(format!("{name} takes constants that are not NULL"))
            })
        };
        let mut constants = arguments.iter().map(constant).collect::<Result<Vec<_>>>()?;
        // Spark's fourth argument is a number of tasks.
        constants.truncate(if name == "range" && constants.len() == 4 { 3 } else { usize::MAX });
        let table =
            function.call_with_args(TableFunctionArgs::new(&constants, self.session.state()));
        let mut rows =
            self.read(&Rows::scan(table.map_err(|it| at.blame(it))?, [column])?, name)?;
        rows.attributes[0].value.nullability.is_never_null = true;
        rows.attributes.push(rows.attributes[0].clone().second_name("value"));
        Ok(rows)
    }

    pub(super) fn is_generator(&self, name: &str) -> bool {
        name == "unnest" || self.context.kind(name) == Some(Kind::Generator)
    }

    /// What a generator makes of each row of `left`, and apart from that the columns of `left`.
    pub(super) fn generated(
        &self,
        left: Rows,
        name: &str,
        arguments: &[Expression],
        around: Around,
        at: Position,
        is_outer: bool,
    ) -> Result<(Rows, Vec<Attribute>)> {
        let mut names = self.new_columns(Some(&left.plan));
        let mut generation =
            self.generation(name, arguments, Scope::of(&left, around), at, &mut names)?;
        if let Some(what) = generation.lists.iter().find_map(super::nodes::beyond_one_row) {
            return Err(at.error(format!("{what} cannot be in FROM")));
        }
        generation.is_outer |= is_outer;
        generation.outputs.iter_mut().for_each(|it| it.nullability.is_never_null &= !is_outer);
        let attributes =
            generation.outputs.iter().cloned().map(|it: Value| Attribute::new(it)).collect();
        Ok((
            Rows { plan: self.generate(left.plan, generation)?, attributes, order: left.order },
            left.attributes,
        ))
    }
}

fn one_row() -> Result<Rows> {
    Ok(Rows::new(LogicalPlanBuilder::empty(true).build()?, Vec::new()))
}

/// The names of the tables within are no longer seen.
pub(super) fn aliased(
    rows: Rows,
    name: Option<&str>,
    columns: &[String],
    at: Position,
) -> Result<Rows> {
    let mut rows = rows.with_names(columns).map_err(|it| at.blame(it))?;
    rows.attributes.retain(|it| it.visibility != Visibility::OnlyWithTable);
    rows.attributes.iter_mut().for_each(|it| it.table = name.map(fold_case));
    Ok(rows)
}

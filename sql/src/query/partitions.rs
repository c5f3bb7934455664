//! What says which rows share a task.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use batchctl_engine::{Arrangement, RepartitionScheme, RowStore, SortKey, StoredRows, StoredTable};
use batchctl_functions::{Nullability, Value, raise, types};
use batchctl_job::engine::Repartitioning;
use datafusion::common::{self, Result, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::expr::Sort;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, logical_plan};

use super::QueryResolver;
use super::nodes::{columns, named, project};
use super::rows::{Order, Rows};
use super::scope::{Around, Scope};
use crate::plan::{Column, Expression, Partitioning, Range, SortOrder, Type};

impl QueryResolver<'_> {
    /// The same columns under the same names, in the tasks or the order that `how` asks for.
    pub(super) fn partitioned(
        &self,
        rows: Rows,
        how: &Partitioning,
        around: Around,
    ) -> Result<Rows> {
        let scope = Scope::of(&rows, around);
        let key = |it: &Expression| self.row_value(it, scope, "the keys of a partitioning");
        let order = |keys: &[SortOrder]| -> Result<Vec<_>> {
            keys.iter().map(|it| Ok(self.sort_key(key(&it.key)?, it))).collect()
        };
        let (mut keys, tasks) = match how {
            Partitioning::Hash { tasks, keys } => {
                let tasks = tasks.map(checked_tasks).transpose()?;
                (self.hash_keys(keys.iter().map(key).collect::<Result<_>>()?, tasks)?, tasks)
            }
            Partitioning::Range { tasks, keys } => {
                (self.context.sorts(order(keys)?)?, tasks.map(checked_tasks).transpose()?)
            }
            Partitioning::Numbered { tasks, number } => {
                let tasks = checked_tasks(*tasks)?;
                (vec![self.task_number(key(number)?, tasks)?], Some(tasks))
            }
            Partitioning::Coalesce(tasks) => {
                (Vec::new(), Some(checked_tasks(Repartitioning::MAX_TASKS.min(*tasks))?))
            }
            Partitioning::SortWithin(keys) => {
                return self.sorted_within(&rows, order(keys)?, around);
            }
        };
        if !around.runs_once() {
            return Ok(rows);
        }
        let mut rows =
            if matches!(how, Partitioning::Coalesce(_)) { rows } else { rows.unordered()? };
        let keys = self.key_columns(&mut rows, &mut keys)?;
        let scheme = match (how, &keys[..], tasks) {
            (Partitioning::Coalesce(_), ..) => RepartitionScheme::Coalesce,
            (_, [], _) => RepartitionScheme::RoundRobin,
            (Partitioning::Range { .. }, ..) => RepartitionScheme::Range(keys),
            (_, [number], Some(_)) => RepartitionScheme::Numbered(number.column),
            _ => RepartitionScheme::Hash(keys.iter().map(|it| it.column).collect()),
        };
        self.arranged(rows, Arrangement::Repartition(scheme, tasks))
    }

    /// With a number of `tasks`, the one key is the number of the partition that Spark would choose.
    fn hash_keys(&self, keys: Vec<Value>, tasks: Option<u32>) -> Result<Vec<Sort>> {
        keys.iter().try_for_each(|it| {
            match types::contains(&it.data_type, &types::is_variant) {
                true => plan_err!("rows cannot be partitioned by {}, which is a VARIANT", it.name),
                false => Ok(()),
            }
        })?;
        let keys = keys.into_iter().map(|it| self.context.as_key(it));
        let mut keys = keys.collect::<Result<Vec<_>>>()?;
        // Spark's `hash` takes no map, so rows with such a key go by a hash of ours.
        keys.iter_mut().filter(|it| types::is_incomparable(&it.data_type)).try_for_each(|it| {
            self.context.cast(it.clone(), &types::STRING).map(|text| *it = text)
        })?;
        if let Some(tasks) = tasks.filter(|_| !keys.is_empty()) {
            let hash = self.context.call("hash", keys)?;
            keys = vec![self.context.call("pmod", [hash, Value::literal(tasks as i32)])?];
        }
        Ok(keys.into_iter().map(|it| it.expr.sort(true, true)).collect())
    }

    /// As in Spark, NULL stands for the first task.
    fn task_number(&self, number: Value, tasks: u32) -> Result<Sort> {
        if !matches!(number.data_type, types::INT | DataType::Null) {
            let (name, given) = (&number.name, number.type_name());
            return raise!(WrongType, "repartitionById needs an INT, and {name:.100} is {given}");
        }
        let number = self.context.call("coalesce", [number, Value::literal(0)])?;
        Ok(self.context.call("pmod", [number, Value::literal(tasks as i32)])?.expr.sort(true, true))
    }

    fn sorted_within(
        &self,
        rows: &Rows,
        mut order: Vec<batchctl_functions::SortKey>,
        around: Around,
    ) -> Result<Rows> {
        if order.is_empty() {
            return Ok(rows.clone());
        }
        // An earlier sort is kept, since it says which rows share a task.
        let mut rows = rows.clone();
        let values = order.iter_mut().map(|it| &mut it.value.expr);
        rows.plan = self.materialise(rows.plan, values, "sort_key")?;
        let mut sorts = self.context.sorts(order.clone())?;
        let keys = self.key_columns(&mut rows, &mut sorts)?;
        rows.order = Order::By(order);
        if around.runs_once() {
            return self.arranged(rows, Arrangement::SortWithin(keys));
        }
        let sort = logical_plan::Sort { expr: sorts, input: Arc::new(rows.plan), fetch: None };
        Ok(Rows { plan: LogicalPlan::Sort(sort), ..rows })
    }

    /// Makes each of `keys` a column of the plan, and gives their places.
    fn key_columns(&self, rows: &mut Rows, keys: &mut [Sort]) -> Result<Vec<SortKey>> {
        let values = keys.iter_mut().map(|it| &mut it.expr);
        rows.plan = self.materialise(std::mem::take(&mut rows.plan), values, "partition_key")?;
        let all = columns(&rows.plan);
        let by_place = |key: &Sort| match all.iter().position(|it| *it == key.expr) {
            Some(column) => {
                Ok(SortKey { column, descending: !key.asc, nulls_first: key.nulls_first })
            }
            None => plan_err!("a partitioning cannot use a column of an outer query"),
        };
        keys.iter().map(by_place).collect()
    }

    /// The new plan has the very columns of the old, so whatever named them still does.
    fn arranged(&self, rows: Rows, arrangement: Arrangement) -> Result<Rows> {
        let (own, mut names) = (rows.plan.schema().columns(), self.new_columns(None));
        let apart = own.iter().map(|it| {
            named(it.clone().into(), &common::Column::new_unqualified(names.add(&it.name).name))
        });
        let table = self.session.partition(project(rows.plan, apart.collect())?, arrangement)?;
        let source = provider_as_source(Arc::new(table));
        let scan = LogicalPlanBuilder::scan(self.qualifier(""), source, None)?.build()?;
        let restored = columns(&scan).into_iter().zip(&own).map(|(it, column)| named(it, column));
        Ok(Rows { plan: project(scan, restored.collect())?, ..rows })
    }

    pub(super) fn range(&self, &Range { start, end, step, tasks }: &Range) -> Result<Rows> {
        if step == 0 {
            return plan_err!("the step of a range cannot be 0");
        }
        let distance = (i128::from(end) - i128::from(start)) * i128::from(step.signum());
        let count = u64::try_from(distance).unwrap_or(0).div_ceil(step.unsigned_abs());
        let numbers = StoredRows {
            store: RowStore::Numbers { start, step, count },
            rows: count,
            bytes: count.saturating_mul(8),
            tasks: tasks.map(checked_tasks).transpose()?,
        };
        let of_type = Type { data_type: types::BIGINT, interval_fields: None };
        let id = Column { name: "id".into(), of_type, nullability: Nullability::NEVER };
        let mut rows = self.read(&self.stored(&[id], numbers)?, "range")?;
        rows.attributes[0].table = None;
        Ok(rows)
    }

    /// A scan of rows that are in no table.
    pub(crate) fn stored(&self, columns: &[Column], rows: StoredRows) -> Result<Rows> {
        let mut names = self.new_columns(None);
        let field =
            |it: &Column| Field::new(names.add(&it.name).name, it.of_type.data_type.clone(), true);
        let schema = Arc::new(Schema::new(Vec::from_iter(columns.iter().map(field))));
        let table = Arc::new(StoredTable { schema, rows: Arc::new(rows) });
        let mut rows = Rows::scan(table, columns.iter().map(|it| &it.name))?;
        for (attribute, column) in rows.attributes.iter_mut().zip(columns) {
            attribute.value.interval_fields = column.of_type.interval_fields;
            attribute.value.nullability = column.nullability.clone();
        }
        Ok(rows)
    }
}

fn checked_tasks(tasks: u32) -> Result<u32> {
    const MOST: u32 = Repartitioning::MAX_TASKS;
    match tasks {
        1..=MOST => Ok(tasks),
        _ => plan_err!("the number of partitions must be from 1 to {MOST}, not {tasks}"),
    }
}

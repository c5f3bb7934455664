//! A plan, with what users call its columns.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use batchctl_functions::{Value, types};
use batchctl_job::engine::fold_case;
use batchctl_tables::FILE_NAME;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, SubqueryAlias};

use super::QueryResolver;
use super::frame_columns::Origin;
use super::nodes::{columns, named, project};
use crate::plan::{self, Expression, ExpressionKind, KnownOrder, Position, SortOrder, Type};

/// A plan of more nodes is not copied for each of its readers, or a chain of such would double in
/// size with each link.
const MOST_COPIED_NODES: usize = 100;

/// Something that a name can stand for.
#[derive(Debug, Clone)]
pub(super) struct Attribute {
    /// The folded name of its table.
    pub table: Option<String>,
    pub folded_name: String,
    /// It has the name as it is spelt.
    pub value: Value,
    pub visibility: Visibility,
    /// The latest DataFrame that has had it under this name.
    pub origin: Option<Arc<Origin>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Visibility {
    Always,
    /// One side's own key after `USING`.
    OnlyWithTable,
    /// A second name, which `*` leaves out.
    OnlyByName,
}

impl Attribute {
    pub(super) fn new(value: Value) -> Self {
        let folded_name = fold_case(&value.name);
        Self { table: None, folded_name, value, visibility: Visibility::Always, origin: None }
    }

    /// It keeps the table and the origins of its `source`.
    pub(super) fn passed_on(value: Value, source: Option<&Self>) -> Self {
        let (table, origin) =
            source.map(|it| (it.table.clone(), it.origin.clone())).unwrap_or_default();
        Self { table, origin, ..Self::new(value) }
    }

    pub(super) fn of_column(name: &str, column: Column, data_type: DataType) -> Self {
        Self::new(Value::new(column.into(), data_type)).renamed(name)
    }

    pub(super) fn renamed(mut self, name: &str) -> Self {
        (self.folded_name, self.value.name) = (fold_case(name), name.to_owned());
        self.origin = None;
        self
    }

    /// The same value under another name, which `*` leaves out.
    pub(super) fn second_name(self, name: &str) -> Self {
        Self { visibility: Visibility::OnlyByName, ..self.renamed(name) }
    }

    pub(super) fn is_visible(&self) -> bool {
        self.visibility == Visibility::Always
    }
}

/// The order that an `ORDER BY` has given to rows.
#[derive(Debug, Clone, Default)]
pub(super) enum Order {
    #[default]
    None,
    By(Vec<batchctl_functions::SortKey>),
    /// Some key is no longer among the columns.
    Hidden,
}

impl Order {
    /// The same order, after each expression of `renames` has become the one beside it.
    pub(super) fn after<'e>(
        self,
        renames: impl Iterator<Item = (&'e Expr, &'e Expr)> + Clone,
    ) -> Self {
        let Self::By(mut keys) = self else { return self };
        for key in &mut keys {
            match renames.clone().find(|(old, _)| **old == key.value.expr) {
                Some((_, new)) => key.value.expr = new.clone(),
                None => return Self::Hidden,
            }
        }
        Self::By(keys)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Rows {
    pub plan: LogicalPlan,
    pub(super) attributes: Vec<Attribute>,
    pub(super) order: Order,
}

impl Rows {
    pub(super) fn new(plan: LogicalPlan, attributes: Vec<Attribute>) -> Self {
        Self { plan, attributes, order: Order::None }
    }

    /// All the columns of `plan`, which users know by `names`.
    pub(crate) fn named(
        plan: LogicalPlan,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        let attribute = |((of, field), name): ((_, &Arc<arrow::datatypes::Field>), _)| {
            Attribute::of_column(
                AsRef::as_ref(&name),
                Column::from((of, field)),
                field.data_type().clone(),
            )
        };
        let attributes = plan.schema().iter().zip(names).map(attribute).collect();
        Self::new(plan, attributes)
    }

    pub(crate) fn scan(
        table: Arc<dyn TableProvider>,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self> {
        let scan = LogicalPlanBuilder::scan("table", provider_as_source(table), None)?.build()?;
        let mut rows = Self::named(scan, names);
        if let Some(last) = rows.attributes.last_mut().filter(|it| it.folded_name == FILE_NAME) {
            last.visibility = Visibility::OnlyByName;
        }
        Ok(rows)
    }

    /// What `*` stands for.
    pub(super) fn visible(&self) -> impl Iterator<Item = &Attribute> + Clone {
        self.attributes.iter().filter(|it| it.is_visible())
    }

    pub(super) fn values(&self) -> Vec<Value> {
        self.visible().map(|it| it.value.clone()).collect()
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.visible().map(|it| it.value.name.clone()).collect()
    }

    pub(crate) fn columns(&self) -> Vec<plan::Column> {
        let column = |Value { name, data_type, interval_fields, nullability, .. }| plan::Column {
            name,
            of_type: Type { data_type: types::canonical(&data_type), interval_fields },
            nullability,
        };
        self.values().into_iter().map(column).collect()
    }

    /// That of each column, as JSON.
    pub(crate) fn metadata(&self) -> Vec<Option<Arc<str>>> {
        self.visible().map(|it| it.value.metadata.clone()).collect()
    }

    pub(crate) fn known_order(&self) -> Option<KnownOrder> {
        let by_place = |it: &batchctl_functions::SortKey| {
            let place = self.visible().position(|own| own.value.expr == it.value.expr)?;
            let key = Expression::new(ExpressionKind::Ordinal(place), Position::NOWHERE);
            Some(SortOrder {
                key,
                is_descending: it.is_descending,
                nulls_first: Some(it.nulls_first),
            })
        };
        let keys = match &self.order {
            Order::None => return None,
            Order::By(keys) => keys.iter().map(by_place).collect(),
            Order::Hidden => None,
        };
        Some(keys.map_or(KnownOrder::Hidden, KnownOrder::By))
    }

    /// The column that `value` is, if it has kept its name.
    pub(super) fn source_of(&self, value: &Value) -> Option<&Attribute> {
        let (column, name) = (value.expr.try_as_col()?, fold_case(&value.name));
        let is_it =
            |it: &&Attribute| it.folded_name == name && it.value.expr.try_as_col() == Some(column);
        self.attributes.iter().find(is_it)
    }

    /// The rows of `other`, which has as many columns, under all the names of these.
    pub(super) fn in_place_of(&self, other: Self) -> Self {
        let moved = |(own, new): (&Attribute, &Attribute)| {
            let mut value = own.value.with_expr(new.value.expr.clone());
            value.data_type = new.value.data_type.clone();
            Attribute::passed_on(value, Some(own))
        };
        Self { attributes: self.visible().zip(other.visible()).map(moved).collect(), ..other }
    }

    /// The same columns, from a plan that has just those, in the same order.
    pub(crate) fn read_from(self, plan: LogicalPlan) -> Self {
        let (old, new) = (self.values(), columns(&plan));
        let order = self.order.clone().after(old.iter().map(|it| &it.expr).zip(&new));
        let moved =
            self.visible().zip(new).map(|(it, column)| Attribute::new(it.value.with_expr(column)));
        Self { attributes: moved.collect(), plan, order }
    }

    pub(crate) fn expect_distinct_names(&self) -> Result<()> {
        let mut seen = HashSet::new();
        match self.visible().find(|it| !seen.insert(&it.folded_name)) {
            Some(repeated) => {
                plan_err!("it has two columns named {}; rename one with AS", repeated.folded_name)
            }
            None => Ok(()),
        }
    }

    /// A plan whose columns have their folded names, which must differ.
    pub(crate) fn by_folded_names(&self) -> Result<LogicalPlan> {
        let column = |it: &Attribute| {
            named(it.value.expr.clone(), &Column::new_unqualified(&it.folded_name))
        };
        project(self.plan.clone(), self.visible().map(column).collect())
    }

    /// Gives the columns other names, unless `names` is empty.
    pub(crate) fn with_names(mut self, names: &[String]) -> Result<Self> {
        if !names.is_empty() {
            self.attributes.retain(Attribute::is_visible);
            let (count, given) = (self.attributes.len(), names.len());
            if count != given {
                return plan_err!(
                    "there are {count} columns, and {given} names are given for them"
                );
            }
            self.attributes =
                self.attributes.into_iter().zip(names).map(|(it, name)| it.renamed(name)).collect();
        }
        Ok(self)
    }

    /// Whether several readers must share one computation: a copy could give other rows, or would
    /// make the plan too large.
    pub(crate) fn must_be_shared(&self) -> Result<bool> {
        let mut count = 0;
        let end = self.plan.apply_with_subqueries(|node| {
            count += 1;
            match count > MOST_COPIED_NODES {
                true => Ok(TreeNodeRecursion::Stop),
                false => node.apply_expressions(|it| {
                    Ok(if it.is_volatile() {
                        TreeNodeRecursion::Stop
                    } else {
                        TreeNodeRecursion::Continue
                    })
                }),
            }
        });
        Ok(end? == TreeNodeRecursion::Stop)
    }

    /// For a reader that has no use for the order. A `LIMIT` below keeps the sort that it needs, and
    /// so does a function such as `monotonically_increasing_id`.
    pub(super) fn unordered(self) -> Result<Self> {
        use LogicalPlan::{Filter, Projection, Sort, SubqueryAlias, Union};
        if matches!(self.order, Order::None) {
            return Ok(self);
        }
        let plan = self.plan.transform_down(|mut node| {
            while let Sort(sort) = node {
                node = Arc::unwrap_or_clone(sort.input);
            }
            let next = match node {
                _ if node.expressions().iter().any(Expr::is_volatile) => TreeNodeRecursion::Jump,
                Projection(_) | SubqueryAlias(_) | Filter(_) | Union(_) => {
                    TreeNodeRecursion::Continue
                }
                _ => TreeNodeRecursion::Jump,
            };
            Ok(Transformed::new(node, true, next))
        });
        Ok(Self::new(plan.data()?, self.attributes))
    }
}

impl QueryResolver<'_> {
    /// The plan has just the visible columns, under names that differ.
    pub(crate) fn tidy(&self, rows: Rows) -> Result<Rows> {
        let (values, mut seen) = (rows.values(), HashSet::new());
        let is_apart =
            values.iter().all(|it| it.expr.try_as_col().is_some_and(|it| seen.insert(&it.name)));
        let mut names = self.new_columns(None);
        let column = |it: &Value| match is_apart {
            true => it.expr.clone(),
            false => named(it.expr.clone(), &names.add(&it.name)),
        };
        let plan = project(rows.plan.clone(), values.iter().map(column).collect())?;
        Ok(rows.read_from(plan))
    }

    /// One more use of a scan or of tidy rows, with columns of its own.
    pub(super) fn read(&self, rows: &Rows, name: &str) -> Result<Rows> {
        let (name, qualifier) = (fold_case(name), self.qualifier(name));
        let plan = match &rows.plan {
            LogicalPlan::TableScan(scan) => {
                LogicalPlanBuilder::scan(qualifier, scan.source.clone(), None)?.build()?
            }
            other => LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(
                Arc::new(other.clone()),
                qualifier,
            )?),
        };
        let file_name =
            columns(&plan).pop().zip(rows.attributes.last().filter(|it| !it.is_visible()));
        let mut rows = rows.clone().read_from(plan);
        rows.attributes.extend(
            file_name
                .map(|(column, it)| Attribute { value: it.value.with_expr(column), ..it.clone() }),
        );
        rows.attributes.iter_mut().for_each(|it| it.table = Some(name.clone()));
        Ok(rows)
    }

    /// Tidy rows, computed once for all that read them. `label` is such as `view totals`.
    pub(crate) fn shared(&self, rows: Rows, label: String, is_broadcast: bool) -> Result<Rows> {
        let cache = self.session.cache(label, rows.plan.clone(), is_broadcast)?;
        Ok(rows.read_from(Rows::scan(Arc::new(cache), [""; 0])?.plan))
    }
}

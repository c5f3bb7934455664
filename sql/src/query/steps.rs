//! A chain of DataFrames, each made from the one before.
//!
//! A filter or a sort may use a column that an earlier step has left out, so such a column stays in
//! the plan until its last use. New columns wait for one projection until another step reads them,
//! which keeps the plan of a long chain short.

use std::collections::HashSet;
use std::sync::Arc;

use batchctl_functions::Condition;
use batchctl_functions::packs::is_member;
use batchctl_functions::{Kind, Modifiers, Value, Window};
use batchctl_job::engine::fold_case;
use batchctl_tables::FILE_NAME;
use datafusion::common::{Column, Result, plan_err};
use datafusion::logical_expr::{Expr, Limit, LogicalPlan, lit};

use super::QueryResolver;
use super::aggregation::Keys;
use super::late_uses::LateUses;
use super::nodes::{NewColumns, beyond_one_row, filter, is_aggregate, named, project};
use super::packed_columns::Packing;
use super::rows::{Attribute, Order, Rows, Visibility};
use super::scope::{Around, Scope};
use super::select::{Clauses, expect_comparable};
use super::select_list::SelectList;
use crate::plan::{
    Expression, ExpressionKind, FrameId, KnownOrder, Position, Relation, RelationKind, SortOrder,
    Step,
};

const NOWHERE: Position = Position::NOWHERE;

enum Link<'a> {
    Frame(FrameId),
    Step(&'a Step),
}

/// The rows after some of the steps.
struct Chain<'a> {
    rows: Rows,
    /// Columns that users no longer see, and that a later step may use.
    left_out: Vec<Attribute>,
    /// Columns that `rows` has, and its plan does not yet.
    pending: Vec<(Expr, Column)>,
    names: Option<NewColumns>,
    packing: Packing,
    late_uses: LateUses,
    /// That of the current step.
    place: usize,
    around: Around<'a>,
}

impl Chain<'_> {
    fn leave_out(&mut self, columns: impl IntoIterator<Item = Attribute>) {
        let hidden = |it| Attribute { visibility: Visibility::OnlyByName, ..it };
        // The latest column of a name goes first.
        self.left_out.splice(..0, columns.into_iter().map(hidden));
        let (uses, place, shown) = (&self.late_uses, self.place, &self.rows.attributes);
        self.left_out.retain(|it| uses.wants(it, place, shown));
    }

    fn order_columns(&self) -> impl Iterator<Item = &Value> {
        let keys = if let Order::By(keys) = &self.rows.order { &keys[..] } else { &[] };
        keys.iter().map(|it| &it.value)
    }

    /// Makes each of the columns one of the plan, which ends a run of new ones.
    fn settle(&mut self, resolver: &QueryResolver) -> Result<()> {
        self.packing = Packing::default();
        let all = self.rows.attributes.iter_mut().chain(&mut self.left_out);
        for packed in all.filter(|it| is_member(&it.value.expr)) {
            let names =
                self.names.get_or_insert_with(|| resolver.new_columns(Some(&self.rows.plan)));
            let column = names.add(&packed.folded_name);
            let value = std::mem::replace(&mut packed.value.expr, column.clone().into());
            self.pending.push((value, column));
        }
        self.add_pending()
    }

    /// Puts the pending columns in the plan, and takes those that nothing needs out of it.
    fn add_pending(&mut self) -> Result<()> {
        self.names = None;
        if self.pending.is_empty() {
            return Ok(());
        }
        let pending = std::mem::take(&mut self.pending);
        let known = self.rows.attributes.iter().chain(&self.left_out).map(|it| &it.value);
        let used: HashSet<_> =
            known.chain(self.order_columns()).flat_map(|it| it.expr.column_refs()).collect();
        let old = self.rows.plan.schema().columns().into_iter().map(|it| (it.clone().into(), it));
        let all = old.chain(pending).filter(|(_, column)| used.contains(column));
        let list = all.map(|(value, column)| named(value, &column)).collect();
        self.rows.plan = project(std::mem::take(&mut self.rows.plan), list)?;
        Ok(())
    }

    fn all_columns(&self) -> Vec<Attribute> {
        [&self.rows.attributes[..], &self.left_out].concat()
    }
}

impl QueryResolver<'_> {
    /// `last` is a DataFrame or a step.
    pub(super) fn chain(&self, last: &Relation, around: Around) -> Result<Rows> {
        let (mut links, mut first, mut depth) = (Vec::new(), last, around.depth);
        loop {
            match &*first.kind {
                RelationKind::Frame(frame, input) => {
                    links.push((Link::Frame(*frame), depth));
                    (first, depth) = (input, depth + 1);
                }
                RelationKind::Step(_, Step::Under(_)) => break,
                RelationKind::Step(input, step) => {
                    links.push((Link::Step(step), depth));
                    first = input;
                }
                _ => break,
            }
        }
        links.reverse();
        let first = self.with_aggregating_steps(first, &mut links);
        let around = Around { from: Some(last), broadcast: &[], depth, ..around };
        let steps = links.iter().enumerate().filter_map(|(place, (link, _))| match link {
            Link::Step(step) => Some((place, *step)),
            Link::Frame(_) => None,
        });
        let mut chain = Chain {
            rows: self.relation(&first, around)?,
            left_out: Vec::new(),
            pending: Vec::new(),
            names: None,
            packing: Packing::default(),
            late_uses: LateUses::of(steps),
            place: 0,
            around,
        };
        for (place, (link, depth)) in links.into_iter().enumerate() {
            (chain.place, chain.around.depth) = (place, depth);
            match link {
                Link::Frame(frame) => {
                    self.catalog.frame_mentions.mark(&mut chain.rows.attributes, frame, depth)
                }
                Link::Step(step) => self.step(&mut chain, step)?,
            }
        }
        chain.settle(self)?;
        Ok(chain.rows)
    }

    /// A filter or a sort that calls an aggregate is a clause of the `GROUP BY` before it.
    fn with_aggregating_steps<'r>(
        &self,
        first: &'r Relation,
        links: &mut Vec<(Link, usize)>,
    ) -> std::borrow::Cow<'r, Relation> {
        let mut first = std::borrow::Cow::Borrowed(first);
        let aggregates = |part: &Expression| match &*part.kind {
            ExpressionKind::Call(call) => {
                call.python.is_none()
                    && call.window.is_none()
                    && self.context.kind(&call.name) == Some(Kind::Aggregate)
            }
            _ => false,
        };
        while let Some(place) = links.iter().position(|(link, _)| matches!(link, Link::Step(_)))
            && let Link::Step(step) = links[place].0
            && step.expressions().into_iter().flat_map(Expression::parts).any(aggregates)
            && let RelationKind::Select(select) = &mut *first.to_mut().kind
            && select.grouping.is_some()
        {
            match step {
                Step::Filter(it) if select.having.is_none() => select.having = Some(it.clone()),
                Step::Sort(keys) => select.order_by = keys.clone(),
                _ => break,
            }
            links.remove(place);
        }
        first
    }

    fn step(&self, chain: &mut Chain, step: &Step) -> Result<()> {
        if !matches!(step, Step::WithColumns(_) | Step::Drop { .. } | Step::Rename(_)) {
            chain.settle(self)?;
        }
        if chain.pending.is_empty() {
            self.cut_long_chain(&mut chain.rows, &mut chain.left_out)?;
        }
        let around = chain.around;
        match step {
            Step::Project(items) => self.project(chain, items),
            Step::WithColumns(columns) => self.with_columns(chain, columns),
            Step::Drop { names, columns } => self.drop_columns(chain, names, columns),
            Step::Rename(pairs) => {
                for (old, new) in pairs.iter().map(|(old, new)| (fold_case(old), new)) {
                    let is_it = |it: &&mut Attribute| it.is_visible() && it.folded_name == old;
                    let rename = |it: &mut Attribute| {
                        let renamed = Attribute::new(it.value.clone()).renamed(new);
                        std::mem::replace(it, renamed)
                    };
                    let old = chain.rows.attributes.iter_mut().filter(is_it).map(rename);
                    let old = Vec::from_iter(old);
                    chain.leave_out(old);
                }
                Ok(())
            }
            Step::Filter(condition) => {
                let scope =
                    Scope { columns: &chain.all_columns(), ..Scope::of(&chain.rows, around) };
                let condition = self.row_condition(condition, scope, "a filter")?;
                chain.rows.plan = filter(std::mem::take(&mut chain.rows.plan), Some(condition))?;
                Ok(())
            }
            Step::Sort(keys) => self.sort_step(chain, keys),
            Step::Deduplicate(names) => self.deduplicate(chain, names),
            Step::Distinct => self.distinct_step(chain),
            Step::Limit(count) | Step::Offset(count) => {
                let count = Some(Box::new(lit(i64::try_from(*count).unwrap_or(i64::MAX))));
                let (skip, fetch) =
                    if matches!(step, Step::Limit(_)) { (None, count) } else { (count, None) };
                let input = Arc::new(std::mem::take(&mut chain.rows.plan));
                chain.rows.plan = LogicalPlan::Limit(Limit { skip, fetch, input });
                Ok(())
            }
            Step::InOrder(order) => {
                chain.rows.order = match order {
                    KnownOrder::By(keys) => {
                        Order::By(self.sort_keys(keys, Scope::of(&chain.rows, around))?)
                    }
                    KnownOrder::Hidden => Order::Hidden,
                };
                Ok(())
            }
            // A chain starts after it.
            Step::Under(_) => Ok(()),
            Step::Partition(how) => {
                chain.rows = self.partitioned(chain.rows.clone(), how, around)?;
                Ok(())
            }
            Step::Broadcast if !around.runs_once() => Ok(()),
            Step::Broadcast => {
                let tidy = self.tidy(chain.rows.clone().unordered()?)?;
                let shared = self.read(&self.shared(tidy, "a broadcast".into(), true)?, "")?;
                chain.left_out.clear();
                chain.rows = chain.rows.in_place_of(shared);
                Ok(())
            }
            Step::ReadFrom(other) => {
                let other = self.relation(other, around)?;
                let types =
                    |rows: &Rows| Vec::from_iter(rows.visible().map(|it| it.value.type_name()));
                if types(&other) != types(&chain.rows) {
                    return plan_err!(
                        "a table has changed its columns since this DataFrame was cached"
                    );
                }
                chain.left_out.clear();
                let (old, new) = (chain.rows.values(), other.values());
                let moves = old.iter().zip(&new).map(|(old, new)| (&old.expr, &new.expr));
                let order = chain.rows.order.clone().after(moves);
                chain.rows = Rows { order, ..chain.rows.in_place_of(other) };
                Ok(())
            }
        }
    }

    fn project(&self, chain: &mut Chain, items: &[Expression]) -> Result<()> {
        let mut select = crate::plan::Select::all_of(RelationKind::OneRow.into());
        select.items = items.to_vec();
        chain.rows = self.with_time_windows(chain.rows.clone(), &select, chain.around)?;
        let list = self.select_list(items, &chain.rows, Scope::of(&chain.rows, chain.around))?;
        self.apply(chain, Clauses::of(list, NOWHERE))
    }

    /// Computes the clauses, and brings along the columns that later steps may need.
    fn apply(&self, chain: &mut Chain, mut clauses: Clauses) -> Result<()> {
        if clauses.has(is_aggregate) {
            chain.left_out.clear();
            chain.rows = self.finish(chain.rows.clone(), Some(Keys::default()), clauses, false)?;
            return Ok(());
        }
        let count = clauses.list.items.len();
        let passed: HashSet<_> = clauses
            .list
            .items
            .iter()
            .filter_map(|it| chain.rows.source_of(&it.value))
            .map(|it| &it.value.expr)
            .collect();
        let (mut hidden, mut gone) = (Vec::new(), Vec::new());
        for column in chain.all_columns() {
            let is_wanted = || chain.late_uses.wants(&column, chain.place, &[]);
            if column.visibility == Visibility::OnlyWithTable
                || column.folded_name == FILE_NAME && is_wanted()
            {
                hidden.push(column);
            } else if !passed.contains(&column.value.expr) && is_wanted() {
                gone.push(column);
            }
        }
        let keys = clauses.order_by.iter().map(|it| &it.value).chain(chain.order_columns());
        let keys = Vec::from_iter(keys.filter(|it| it.expr.try_as_col().is_some()).cloned());
        for value in hidden.iter().chain(&gone).map(|it| it.value.clone()).chain(keys) {
            clauses.list.add(value, NOWHERE);
        }
        chain.rows = self.finish(chain.rows.clone(), None, clauses, false)?;
        let brought = chain.rows.attributes.split_off(count);
        for (old, new) in hidden.iter_mut().chain(&mut gone).zip(brought) {
            old.value.expr = new.value.expr;
        }
        chain.rows.attributes.extend(hidden);
        chain.left_out.clear();
        chain.leave_out(gone);
        Ok(())
    }

    fn same_columns(&self, rows: &Rows) -> SelectList {
        let mut list = self.empty_select_list(rows);
        rows.values().into_iter().for_each(|it| list.add(it, NOWHERE));
        list
    }

    fn with_columns(&self, chain: &mut Chain, columns: &[(String, Expression)]) -> Result<()> {
        let mut seen = HashSet::new();
        if let Some((name, _)) = columns.iter().find(|(name, _)| !seen.insert(fold_case(name))) {
            return plan_err!("the column {name} is given twice");
        }
        let scope = Scope::of(&chain.rows, chain.around);
        let plain = |(_, it): &(_, Expression)| {
            let value = (!it.has_subquery()).then(|| self.value(it, scope))?.ok()?;
            beyond_one_row(&value.expr).is_none().then_some(value)
        };
        let Some(values) = columns.iter().map(plain).collect::<Option<Vec<_>>>() else {
            chain.settle(self)?;
            return self.project(chain, &select_list_with(&chain.rows, columns));
        };
        let read: HashSet<_> = values.iter().flat_map(|it| it.expr.column_refs()).collect();
        if chain.pending.iter().any(|(_, column)| read.contains(column)) {
            chain.add_pending()?;
            let Chain { packing, rows, left_out, .. } = chain;
            let has_packed = self.pack_columns(packing, rows, left_out)?;
            if self.cut_long_chain(rows, left_out)? || has_packed {
                return self.with_columns(chain, columns);
            }
        }
        let mut replaced = Vec::new();
        for ((name, given), mut value) in columns.iter().zip(values) {
            value.metadata = given.without_metadata().1.map(Into::into);
            let names = chain.names.get_or_insert_with(|| self.new_columns(Some(&chain.rows.plan)));
            let column = names.add(name);
            let new = Attribute::new(value.with_expr(column.clone().into())).renamed(name);
            // A filter must still sink below the later columns, which may fail without it.
            if chain.around.runs_once() && !chain.late_uses.has(&new.folded_name) {
                chain.packing.allow(column.name.clone());
            }
            chain.pending.push((value.expr, column));
            let (all, count) = (&mut chain.rows.attributes, replaced.len());
            let olds =
                all.iter_mut().filter(|it| it.is_visible() && it.folded_name == new.folded_name);
            replaced.extend(olds.map(|old| std::mem::replace(old, new.clone())));
            if replaced.len() == count {
                all.push(new);
            }
        }
        chain.leave_out(replaced);
        Ok(())
    }

    fn drop_columns(
        &self,
        chain: &mut Chain,
        names: &[String],
        columns: &[Expression],
    ) -> Result<()> {
        let (scope, mut meant) = (Scope::of(&chain.rows, chain.around), HashSet::new());
        for column in columns {
            if let ExpressionKind::Star(star) = &*column.kind {
                meant.extend(self.star(star, scope, column.at)?.into_iter().map(|it| it.expr));
            } else if let Some((value, [])) = scope.column(column)? {
                meant.insert(value.expr);
            }
        }
        let names: HashSet<_> = names.iter().map(|it| fold_case(it)).collect();
        let is_dropped = |it: &mut Attribute| {
            it.is_visible() && (names.contains(&it.folded_name) || meant.contains(&it.value.expr))
        };
        let dropped = Vec::from_iter(chain.rows.attributes.extract_if(.., is_dropped));
        chain.leave_out(dropped);
        Ok(())
    }

    fn sort_step(&self, chain: &mut Chain, keys: &[SortOrder]) -> Result<()> {
        let scope = Scope { columns: &chain.all_columns(), ..Scope::of(&chain.rows, chain.around) };
        let mut clauses = Clauses::of(self.same_columns(&chain.rows), NOWHERE);
        clauses.order_by = self.sort_keys(keys, scope)?;
        if clauses.has(is_aggregate) {
            return plan_err!("a sort by an aggregate must follow its groupBy");
        }
        // As columns, the keys are still there for a later step that goes by this order.
        let keys = clauses.order_by.iter_mut().map(|it| &mut it.value.expr);
        let keys = keys.filter(|it| beyond_one_row(it).is_none());
        let plan = std::mem::take(&mut chain.rows.plan);
        chain.rows.plan = self.materialise(plan, keys, "sort_key")?;
        self.apply(chain, clauses)
    }

    fn deduplicate(&self, chain: &mut Chain, names: &[String]) -> Result<()> {
        let mut partition_by = Vec::new();
        for name in names {
            let (count, folded) = (partition_by.len(), fold_case(name));
            let columns = chain.rows.visible().filter(|it| it.folded_name == folded);
            partition_by.extend(columns.map(|it| it.value.clone()));
            if partition_by.len() == count {
                let scope = Scope::of(&chain.rows, chain.around);
                return Err(Condition::UnknownColumn
                    .error(scope.unknown_column(std::slice::from_ref(name))));
            }
        }
        self.keep_first_rows_by(chain, partition_by)
    }

    /// As in Spark, a column that is not shown has its value in the row that is kept.
    fn distinct_step(&self, chain: &mut Chain) -> Result<()> {
        let (uses, place, shown) = (&chain.late_uses, chain.place, &chain.rows.attributes);
        let is_wanted_key = |it: &Attribute| {
            it.visibility == Visibility::OnlyWithTable && uses.wants_key(it, place)
        };
        if chain.left_out.iter().any(|it| uses.wants(it, place, shown))
            || shown.iter().any(is_wanted_key)
        {
            let keys = chain.rows.values();
            keys.iter().try_for_each(|it| expect_comparable(it, "DISTINCT", NOWHERE))?;
            chain.rows = chain.rows.clone().unordered()?;
            return self.keep_first_rows_by(chain, keys);
        }
        let clauses = Clauses::of(self.same_columns(&chain.rows), NOWHERE);
        chain.left_out.clear();
        chain.rows = self.finish(chain.rows.clone(), None, clauses, true)?;
        Ok(())
    }

    fn keep_first_rows_by(&self, chain: &mut Chain, partition_by: Vec<Value>) -> Result<()> {
        let order_by = match &chain.rows.order {
            Order::By(keys) => keys.clone(),
            Order::None => Vec::new(),
            Order::Hidden => {
                return plan_err!(
                    "dropDuplicates of rows that are sorted by something that they lack is not supported; select it too"
                );
            }
        };
        let window = Some(Window { partition_by, order_by, frame: None });
        let over = Modifiers { window, ..Modifiers::default() };
        let number = self.context.call_with("row_number", Vec::new(), over)?;
        let mut clauses = Clauses::of(self.same_columns(&chain.rows), NOWHERE);
        clauses.qualify = Some(self.context.call("=", [number, Value::literal(1)])?.expr);
        self.apply(chain, clauses)
    }
}

/// The columns of `rows`, with each of `columns` in the place of its name, or else last.
fn select_list_with(rows: &Rows, columns: &[(String, Expression)]) -> Vec<Expression> {
    let item = |(name, value): &(String, Expression)| {
        Expression::new(ExpressionKind::Alias(value.clone(), vec![name.clone()]), value.at)
    };
    let old = rows.visible().enumerate().map(|(place, column)| {
        let new = columns.iter().find(|(name, _)| fold_case(name) == column.folded_name);
        new.map_or_else(|| Expression::new(ExpressionKind::Ordinal(place), NOWHERE), item)
    });
    let is_new =
        |(name, _): &&(String, _)| rows.visible().all(|it| it.folded_name != fold_case(name));
    old.chain(columns.iter().filter(is_new).map(item)).collect()
}

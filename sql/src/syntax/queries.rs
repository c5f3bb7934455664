//! Queries: `WITH`, set operations, `SELECT` and its clauses.

use batchctl_job::engine::fold_case;
use datafusion::common::Result;

use super::parser::Parser;
use crate::plan::{
    Expression, Grouping, NamedQuery, Relation, RelationKind, Select, SetOperator, SortOrder,
};

/// Each row is aggregated once for each of them.
const MAX_GROUPING_SETS: usize = 4096;

pub(super) const LAST_CLAUSES: [&str; 8] =
    ["order by", "sort by", "cluster by", "distribute by", "window", "limit", "offset", "fetch"];

/// Grouping sets, as places in a list of keys.
type Sets = Vec<Vec<usize>>;

impl Parser<'_> {
    /// Whether a query starts there, perhaps after parentheses.
    pub(super) fn sees_query_at(&self, mut ahead: usize) -> bool {
        while self.sees_at(ahead, "(") {
            ahead += 1;
        }
        let is_name = [",", ")", ".", "=", "["].iter().any(|it| self.sees_at(ahead + 1, it));
        self.sees_at(ahead, "select")
            || !is_name
                && ["with", "values", "from", "table"].iter().any(|it| self.sees_at(ahead, it))
    }

    pub(super) fn sees_query(&self) -> bool {
        self.sees_query_at(0)
    }

    /// A query in parentheses, if one comes next. `((select 1) + 2)` only starts like one.
    pub(super) fn subquery(&mut self) -> Result<Option<Relation>> {
        if !self.sees("(") || !self.sees_query_at(1) {
            return Ok(None);
        }
        let mut opening = 1;
        while self.sees_at(opening, "(") {
            opening += 1;
        }
        // What follows each of the inner parentheses tells whether the outer one holds a query.
        let (mut depth, mut ahead) = (opening, opening);
        while opening > 1 && self.peek_at(ahead).kind != super::lexer::TokenKind::End {
            depth = depth + usize::from(self.sees_at(ahead, "("))
                - usize::from(self.sees_at(ahead, ")"));
            ahead += 1;
            if depth < opening {
                opening = depth;
                let goes_on = [
                    ")",
                    "union",
                    "intersect",
                    "except",
                    "minus",
                    "order by",
                    "limit",
                    "offset",
                    "|>",
                ];
                if !goes_on.iter().any(|it| self.sees_at(ahead, it)) {
                    return Ok(None);
                }
            }
        }
        self.in_parentheses(Self::query).map(Some)
    }

    pub(super) fn query(&mut self) -> Result<Relation> {
        let at = self.at();
        if self.take("with") {
            let is_recursive = !self.sees_at(1, "as") && self.take("recursive");
            let outer = self.ctes.len();
            let (ctes, query) = (self.list(|it| it.cte(is_recursive))?, self.nested(Self::query)?);
            self.ctes.truncate(outer);
            return Ok(Relation::new(RelationKind::With { ctes, is_recursive, query }, at));
        }
        let body = self.set_operations(false)?;
        let body = self.pipes(body)?;
        if !self.sees_any(&LAST_CLAUSES) {
            return Ok(body);
        }
        // The last clauses belong to a `SELECT` that has none, and may then use its input's columns.
        let mut select = match *body.kind {
            RelationKind::Select(it)
                if it.order_by.is_empty() && it.limit.is_none() && it.offset.is_none() =>
            {
                it
            }
            kind => Select::all_of(Relation::new(kind, body.at)),
        };
        self.last_clauses(&mut select)?;
        Ok(Relation::new(RelationKind::Select(select), at))
    }

    pub(super) fn cte(&mut self, is_recursive: bool) -> Result<NamedQuery> {
        let name = self.name()?;
        let columns = if self.sees_query() { Vec::new() } else { self.column_names()? };
        // It raises a limit that is far higher here.
        self.after("max recursion level", Self::number::<u32>)?;
        self.take("as");
        let is_materialized = !self.take("not materialized") && self.take("materialized");
        self.ctes.extend(is_recursive.then(|| fold_case(&name)));
        let query = self.in_parentheses(Self::query)?;
        self.ctes.push(fold_case(&name));
        Ok(NamedQuery { name, columns, is_materialized, query })
    }

    /// `INTERSECT` binds more tightly than the others.
    pub(super) fn set_operations(&mut self, is_intersection: bool) -> Result<Relation> {
        use SetOperator::{Except, Intersect, Union};
        let operand =
            |it: &mut Self| if is_intersection { it.query_term() } else { it.set_operations(true) };
        let operators: &[_] = match is_intersection {
            true => &[("intersect", Intersect)],
            false => &[("union", Union), ("except", Except), ("minus", Except)],
        };
        let (mut left, mut length) = (operand(self)?, 0);
        while let (at, Some(operator)) = (self.at(), self.take_one(operators)) {
            let is_all = self.take_one(&[("all", true), ("distinct", false)]).unwrap_or(false);
            let (by_name, right) = (self.take("by name"), operand(self)?);
            match &mut *left.kind {
                RelationKind::Set { operator: Union, is_all: true, by_name: false, inputs }
                    if operator == Union && is_all && !by_name =>
                {
                    inputs.push(right)
                }
                _ => {
                    self.lengthen(&mut length)?;
                    let inputs = vec![left, right];
                    left =
                        Relation::new(RelationKind::Set { operator, is_all, by_name, inputs }, at);
                }
            }
        }
        Ok(left)
    }

    pub(super) fn query_term(&mut self) -> Result<Relation> {
        let at = self.at();
        if self.sees("(") {
            return self.in_parentheses(Self::query);
        } else if self.sees("values") {
            return self.table_factor();
        }
        let select = if self.take("table") {
            Select::all_of(self.table_factor()?)
        } else if let Some(input) = self.after("from", Self::from)? {
            let mut select = Select::all_of(input);
            if self.take("select") {
                self.select_list(&mut select)?;
            }
            self.middle_clauses(select)?
        } else {
            self.expect("select")?;
            let mut select = Select::all_of(Relation::new(RelationKind::OneRow, at));
            self.select_list(&mut select)?;
            select.input = match self.after("from", Self::from)? {
                Some(input) => input,
                None => self.lateral_views(select.input)?,
            };
            self.middle_clauses(select)?
        };
        Ok(Relation::new(RelationKind::Select(select), at))
    }

    pub(super) fn select_list(&mut self, select: &mut Select) -> Result<()> {
        select.hints = self.hints();
        if self.take("distinct on (") {
            select.distinct_on = Some(self.list_until(")", Self::expression)?);
        } else if self.take("distinct") {
            select.distinct_on = Some(Vec::new());
        } else if !self.sees_at(1, ",") && !self.sees_at(1, "from") {
            self.take("all");
        }
        if self.sees("from") {
            return Err(self.at().error("this SELECT has no columns; name one, or write *"));
        }
        select.items = vec![self.named_expression()?];
        while self.take(",") && !self.sees("from") {
            select.items.push(self.named_expression()?);
        }
        Ok(())
    }

    fn middle_clauses(&mut self, mut select: Select) -> Result<Select> {
        select.filter = self.after("where", Self::expression)?;
        select.grouping = self.after("group by", Self::grouping)?;
        select.having = self.after("having", Self::expression)?;
        self.windows(&mut select)?;
        select.qualify = self.after("qualify", Self::expression)?;
        Ok(select)
    }

    pub(super) fn windows(&mut self, select: &mut Select) -> Result<()> {
        let definition = |it: &mut Self| {
            let name = it.name()?;
            it.expect("as")?;
            Ok((name, it.window()?))
        };
        select
            .windows
            .extend(self.after("window", |it| it.list(definition))?.into_iter().flatten());
        Ok(())
    }

    /// `SORT BY` promises an order within each partition, which a total order has too.
    pub(super) fn last_clauses(&mut self, select: &mut Select) -> Result<()> {
        select.order_by = self.after("order by", Self::sort_orders)?.unwrap_or_default();
        if select.order_by.is_empty() {
            if let Some(keys) = self.after("cluster by", |it| it.list(Self::expression))? {
                let ascending = |key| SortOrder { key, is_descending: false, nulls_first: None };
                select.order_by = keys.into_iter().map(ascending).collect();
            } else {
                select.distribute_by = self
                    .after("distribute by", |it| it.list(Self::expression))?
                    .unwrap_or_default();
                select.order_by = self.after("sort by", Self::sort_orders)?.unwrap_or_default();
            }
        }
        self.windows(select)?;
        let rows = [("rows", ()), ("row", ())];
        loop {
            if select.limit.is_none() && self.take("limit") {
                select.limit = if self.take("all") { None } else { Some(self.expression()?) };
            } else if select.limit.is_none()
                && (self.take("fetch first") || self.take("fetch next"))
            {
                select.limit = Some(self.value()?);
                self.take_one(&rows);
                self.expect("only")?;
            } else if select.offset.is_none() && self.take("offset") {
                select.offset = Some(self.expression()?);
                self.take_one(&rows);
            } else {
                return Ok(());
            }
        }
    }

    pub(super) fn grouping(&mut self) -> Result<Grouping> {
        let mut keys = Vec::new();
        let is_plain = !self.sees_grouping_sets();
        let (mut sets, mut has_sets): (Sets, _) = (vec![Vec::new()], false);
        loop {
            has_sets |= self.sees_grouping_sets();
            let own = self.grouping_element(&mut keys, false)?;
            self.check_sets(sets.len() * own.len())?;
            sets = sets
                .iter()
                .flat_map(|left| own.iter().map(move |right| [&left[..], right].concat()))
                .collect();
            if !self.take(",") {
                break;
            }
        }
        let is_all = matches!(&keys[..], [only] if only.as_word().is_some_and(|it| it.eq_ignore_ascii_case("all")));
        let each: Sets = (0..keys.len()).map(|key| vec![key]).collect();
        if is_plain && !has_sets && !is_all {
            if self.take("with rollup") {
                sets = rollup(&each);
            } else if self.take("with cube") {
                sets = self.cube(&each)?;
            } else if self.sees("grouping sets") {
                sets = self.grouping_element(&mut keys, false)?;
            } else {
                return Ok(Grouping::Keys(keys));
            }
        }
        Ok(if is_all { Grouping::Keys(keys) } else { Grouping::Sets { keys, sets } })
    }

    fn sees_grouping_sets(&self) -> bool {
        self.sees_any(&["rollup (", "cube (", "grouping sets ("])
    }

    /// Within `GROUPING SETS`, `ROLLUP` and `CUBE`, parentheses make one unit of several keys.
    fn grouping_element(&mut self, keys: &mut Vec<Expression>, is_inner: bool) -> Result<Sets> {
        if self.take("grouping sets") {
            let sets =
                self.in_parentheses(|it| it.list(|it| it.grouping_element(keys, true)))?.concat();
            return self.check_sets(sets.len()).map(|()| sets);
        } else if let Some(is_cube) = self.take_one(&[("rollup (", false), ("cube (", true)]) {
            let units = self.list_until(")", |it| it.grouping_unit(keys, true))?;
            return if is_cube { self.cube(&units) } else { Ok(rollup(&units)) };
        }
        Ok(vec![self.grouping_unit(keys, is_inner)?])
    }

    fn grouping_unit(&mut self, keys: &mut Vec<Expression>, is_inner: bool) -> Result<Vec<usize>> {
        let (first, start) = (keys.len(), self.next);
        if (is_inner || self.sees("( )")) && !self.sees_query() && self.take("(") {
            keys.extend(self.list_until(")", Self::expression)?);
            if !is_inner || self.sees_any(&[",", ")"]) {
                return Ok((first..keys.len()).collect());
            }
            // The parentheses were only the start of an expression.
            keys.truncate(first);
            self.next = start;
        }
        keys.push(self.expression()?);
        Ok(vec![first])
    }

    fn cube(&self, units: &[Vec<usize>]) -> Result<Sets> {
        units.iter().rev().try_fold(vec![Vec::new()], |sets: Sets, unit| {
            self.check_sets(2 * sets.len())?;
            Ok(sets.iter().map(|set| [&unit[..], set].concat()).chain(sets.clone()).collect())
        })
    }

    fn check_sets(&self, count: usize) -> Result<()> {
        match count > MAX_GROUPING_SETS {
            true => {
                Err(self.at().error(format!("there are over {MAX_GROUPING_SETS} grouping sets")))
            }
            false => Ok(()),
        }
    }
}

fn rollup(units: &[Vec<usize>]) -> Sets {
    (0..=units.len()).rev().map(|count| units[..count].concat()).collect()
}

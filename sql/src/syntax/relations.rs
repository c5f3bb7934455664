//! What stands in a `FROM`.

use batchctl_job::engine::fold_case;
use datafusion::common::{JoinType, Result};

use super::parser::Parser;
use crate::plan::{
    Expression, ExpressionKind, Join, JoinCondition, Pivot, Relation, RelationKind, Select, Unpivot,
};

const JOINS: [(&str, JoinType); 15] = [
    ("join", JoinType::Inner),
    ("inner join", JoinType::Inner),
    ("cross join", JoinType::Inner),
    ("left join", JoinType::Left),
    ("left outer join", JoinType::Left),
    ("right join", JoinType::Right),
    ("right outer join", JoinType::Right),
    ("full join", JoinType::Full),
    ("full outer join", JoinType::Full),
    ("semi join", JoinType::LeftSemi),
    ("left semi join", JoinType::LeftSemi),
    ("right semi join", JoinType::RightSemi),
    ("anti join", JoinType::LeftAnti),
    ("left anti join", JoinType::LeftAnti),
    ("right anti join", JoinType::RightAnti),
];

/// An alias with no `AS` is none of these, so that a misspelt join is not taken for one.
const AFTER_TABLE: [&str; 14] = [
    "inner",
    "cross",
    "left",
    "right",
    "full",
    "outer",
    "semi",
    "anti",
    "natural",
    "using",
    "pivot",
    "unpivot",
    "tablesample",
    "with",
];

fn join(
    left: Relation,
    right: Relation,
    join_type: JoinType,
    condition: JoinCondition,
    is_lateral: bool,
) -> Relation {
    let at = right.at;
    Relation::new(RelationKind::Join(Join { left, right, join_type, condition, is_lateral }), at)
}

enum SampleSize {
    Fraction(f64),
    Rows(Expression),
}

fn is_function(relation: &Relation) -> bool {
    match &*relation.kind {
        RelationKind::Alias { input, .. } => is_function(input),
        kind => matches!(kind, RelationKind::Function { .. }),
    }
}

impl Parser<'_> {
    /// As in Spark, a comma is a join like any other: a later `ON` may use all the tables before it.
    pub(super) fn from(&mut self) -> Result<Relation> {
        let (mut left, mut length) = (self.table_factor()?, 0);
        loop {
            self.lengthen(&mut length)?;
            left = if self.take(",") {
                let is_lateral = self.take("lateral");
                join(left, self.table_factor()?, JoinType::Inner, JoinCondition::None, is_lateral)
            } else if self.sees_join() {
                self.join(left)?
            } else if self.sees("lateral view") {
                self.lateral_views(left)?
            } else if self.sees("pivot (") {
                self.pivot(left)?
            } else if self.sees("unpivot") {
                self.unpivot(left)?
            } else {
                return Ok(left);
            };
        }
    }

    pub(super) fn sees_join(&self) -> bool {
        self.sees("natural") || JOINS.iter().any(|(words, _)| self.sees(words))
    }

    pub(super) fn join(&mut self, left: Relation) -> Result<Relation> {
        let is_natural = self.take("natural");
        let join_type = self.take_one(&JOINS).ok_or_else(|| self.unexpected("a join"))?;
        let (is_lateral, right) = (self.take("lateral"), self.table_factor()?);
        let condition = if is_natural { JoinCondition::Natural } else { self.join_condition()? };
        // Spark drops the rows that a generator gives nothing for, in spite of the `LEFT`.
        if is_lateral
            && join_type == JoinType::Left
            && matches!(condition, JoinCondition::None)
            && is_function(&right)
        {
            return Err(right.at.error(
                        "LEFT JOIN LATERAL of a function with no ON is not supported; add ON true, or write LATERAL VIEW OUTER",
                    ));
        }
        Ok(join(left, right, join_type, condition, is_lateral))
    }

    fn join_condition(&mut self) -> Result<JoinCondition> {
        if let Some(condition) = self.after("on", Self::expression)? {
            return Ok(JoinCondition::On(condition));
        }
        let keys = self.after("using", |it| it.in_parentheses(|it| it.list(Self::name)))?;
        Ok(keys.map_or(JoinCondition::None, JoinCondition::Using))
    }

    /// Each is a lateral join with a generator.
    pub(super) fn lateral_views(&mut self, mut left: Relation) -> Result<Relation> {
        let mut length = 0;
        while self.take("lateral view") {
            self.lengthen(&mut length)?;
            let join_type = if self.take("outer") { JoinType::Left } else { JoinType::Inner };
            let input = self.table_function()?;
            let name = if self.sees("as") { None } else { Some(self.name()?) };
            let has_columns = self.take("as") || self.sees_alias();
            let columns = if has_columns { self.list(Self::name)? } else { Vec::new() };
            let at = input.at;
            let right = Relation::new(RelationKind::Alias { input, name, columns }, at);
            left = join(left, right, join_type, JoinCondition::None, true);
        }
        Ok(left)
    }

    pub(super) fn table_factor(&mut self) -> Result<Relation> {
        let at = self.at();
        let input = if let Some(rows) = self.subquery()? {
            // Its tables' names are not seen from outside, even if it has no alias.
            Relation::new(RelationKind::Alias { input: rows, name: None, columns: Vec::new() }, at)
        } else if self.sees("(") {
            self.in_parentheses(Self::from)?
        } else if self.sees("values") && self.sees_query() {
            self.values()?
        } else if self.sees_at(1, "(") {
            self.table_function()?
        } else if self.sees_end_of_clause() {
            return Err(self.unexpected("a table"));
        } else {
            self.table()?
        };
        let sampled = self.sample(input)?;
        let aliased = self.table_alias(sampled)?;
        self.sample(aliased)
    }

    pub(super) fn table(&mut self) -> Result<Relation> {
        let (at, parts) = (self.at(), self.qualified_name()?);
        let is_cte = matches!(&parts[..], [name] if self.ctes.contains(&fold_case(name)));
        if let Some(environment) = self.environment.filter(|_| !is_cte)
            && let Some(travel) = self.travel_after_table()?
        {
            return Ok(Relation { at, ..environment.earlier_table(&parts, &travel) });
        }
        let kind = match (&parts[..], self.environment) {
            ([name], None) => RelationKind::Table(name.clone()),
            ([name], _) if is_cte => RelationKind::Table(name.clone()),
            (_, Some(environment)) => *environment.table(&parts).kind,
            (_, None) => {
                return Err(at.error(format!(
                    "unknown table `{}`: there is no catalog, so a table's name has one part",
                    parts.join(".")
                )));
            }
        };
        Ok(Relation::new(kind, at))
    }

    fn sees_alias(&self) -> bool {
        self.sees_name_at(0)
            && !self.sees_end_of_clause()
            && !self.sees_any(&AFTER_TABLE)
            && self.sees_unsupported().is_none()
    }

    pub(super) fn table_alias(&mut self, input: Relation) -> Result<Relation> {
        if !self.take("as") && !self.sees_alias() {
            return Ok(input);
        }
        let (at, name, columns) = (input.at, Some(self.name()?), self.column_names()?);
        Ok(Relation::new(RelationKind::Alias { input, name, columns }, at))
    }

    fn table_function(&mut self) -> Result<Relation> {
        let (at, name) = (self.at(), self.name()?.to_lowercase());
        self.expect("(")?;
        let arguments = self.nested(|it| match it.named_arguments(&name)? {
            Some(arguments) => it.expect(")").map(|()| arguments),
            None => it.list_until(")", Self::expression),
        })?;
        Ok(Relation::new(RelationKind::Function { name, arguments }, at))
    }

    fn values(&mut self) -> Result<Relation> {
        let at = self.advance().at;
        let rows = self.list(Self::expression)?.into_iter().map(|row| match *row.kind {
            ExpressionKind::Call(call) if call.name == "struct" => call.arguments,
            kind => vec![Expression::new(kind, row.at)],
        });
        Ok(Relation::new(RelationKind::Values(rows.collect()), at))
    }

    pub(super) fn sample(&mut self, input: Relation) -> Result<Relation> {
        let at = self.at();
        if !self.take("tablesample (") {
            return Ok(input);
        }
        let size = if self.take("bucket") {
            let part: f64 = self.number()?;
            self.expect("out of")?;
            SampleSize::Fraction(part / self.number::<f64>()?)
        } else if self.sees_at(1, "percent") {
            let percent = self.number::<f64>()?;
            self.expect("percent")?;
            SampleSize::Fraction(percent / 100.0)
        } else {
            let rows = self.expression()?;
            self.expect("rows")?;
            SampleSize::Rows(rows)
        };
        self.expect(")")?;
        let seed = self.after("repeatable", |it| it.in_parentheses(Self::number))?;
        let kind = match size {
            SampleSize::Fraction(fraction) => RelationKind::Sample { input, fraction, seed },
            SampleSize::Rows(rows) => {
                RelationKind::Select(Select { limit: Some(rows), ..Select::all_of(input) })
            }
        };
        Ok(Relation::new(kind, at))
    }

    pub(super) fn pivot(&mut self, input: Relation) -> Result<Relation> {
        let at = self.advance().at;
        let pivot = self.in_parentheses(|it| {
            let aggregates = it.list(Self::named_expression)?;
            it.expect("for")?;
            let key = it.postfix()?;
            it.expect("in")?;
            Ok(Pivot {
                group_by: None,
                input,
                aggregates,
                key,
                values: it.in_parentheses(|it| it.list(Self::named_expression))?,
            })
        })?;
        self.table_alias(Relation::new(RelationKind::Pivot(pivot), at))
    }

    pub(super) fn unpivot(&mut self, input: Relation) -> Result<Relation> {
        let at = self.advance().at;
        let includes_nulls = !self.take("exclude nulls") && self.take("include nulls");
        let group = |it: &mut Self| {
            let columns = it.one_or_list(Self::postfix)?;
            let has_label = it.take("as") || it.sees_name_at(0);
            Ok((columns, has_label.then(|| it.name()).transpose()?))
        };
        let unpivot = self.in_parentheses(|it| {
            let value_names = it.one_or_list(Self::name)?;
            it.expect("for")?;
            let label_name = it.name()?;
            it.expect("in")?;
            let groups = it.in_parentheses(|it| it.list(group))?;
            Ok(Unpivot { kept: None, input, includes_nulls, value_names, label_name, groups })
        })?;
        self.table_alias(Relation::new(RelationKind::Unpivot(unpivot), at))
    }
}

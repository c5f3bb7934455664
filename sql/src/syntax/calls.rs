//! Calls, the functions that have a grammar of their own, and windows.

use datafusion::common::Result;
use datafusion::logical_expr::WindowFrameUnits;

use super::parser::Parser;
use crate::plan::{Bound, Call, Expression, ExpressionKind, SortOrder, Window};

/// The units that `timestampadd` and its kin take as a bare word.
const UNITS: [&str; 11] = [
    "year",
    "quarter",
    "month",
    "week",
    "day",
    "dayofyear",
    "hour",
    "minute",
    "second",
    "millisecond",
    "microsecond",
];

const TAKING_UNIT: [&str; 7] =
    ["timestampadd", "timestampdiff", "timediff", "dateadd", "date_add", "datediff", "date_diff"];

const NULL_TREATMENTS: [(&str, bool); 2] = [("ignore nulls", true), ("respect nulls", false)];

const FRAME_UNITS: [(&str, WindowFrameUnits); 3] = [
    ("rows", WindowFrameUnits::Rows),
    ("range", WindowFrameUnits::Range),
    ("groups", WindowFrameUnits::Groups),
];

impl Parser<'_> {
    /// A name and a parenthesis come next.
    pub(super) fn call(&mut self) -> Result<Expression> {
        let (at, name) = (self.at(), self.name()?.to_lowercase());
        if name == "exists"
            && let Some(rows) = self.subquery()?
        {
            return Ok(Expression::new(ExpressionKind::Exists(rows), at));
        }
        self.expect("(")?;
        if name == "cast" || name == "try_cast" {
            let value = self.expression()?;
            self.expect("as")?;
            let cast =
                ExpressionKind::Cast { value, to: self.data_type()?, is_try: name != "cast" };
            return self.expect(")").map(|()| Expression::new(cast, at));
        }
        let python = self.environment.and_then(|it| it.function(&name));
        if python.is_none() && batchctl_functions::Context::is_internal(&name) {
            return Err(at.error(format!("the function {name} is not supported")));
        }
        let mut call = Call { name, python, ..Call::default() };
        self.arguments(&mut call)?;
        self.environment.inspect(|it| it.complete_call(&mut call));
        call.ignores_nulls = self.take_one(&NULL_TREATMENTS);
        call.order_by = self.after("order by", Self::sort_orders)?.unwrap_or_default();
        self.expect(")")?;
        if self.sees("(") {
            return Err(at.error("a call with two lists of arguments is not supported"));
        }
        if self.take("within group") {
            call.within_group =
                self.in_parentheses(|it| it.expect("order by").and_then(|()| it.sort_orders()))?;
        }
        if self.take("filter ( where") {
            call.filter = Some(self.expression()?);
            self.expect(")")?;
        }
        call.ignores_nulls = self.take_one(&NULL_TREATMENTS).or(call.ignores_nulls);
        call.window = self.after("over", Self::window)?;
        Ok(Expression::new(ExpressionKind::Call(call), at))
    }

    /// Keywords stand for the commas in some functions of the standard.
    fn arguments(&mut self, call: &mut Call) -> Result<()> {
        if call.python.is_some() && !self.sees(")") {
            call.arguments = self.list(Self::expression)?;
            return Ok(());
        } else if let Some(arguments) = self.named_arguments(&call.name)? {
            call.arguments = arguments;
            return Ok(());
        }
        let at = self.at();
        let separators: &[&str] = match call.name.as_str() {
            _ if self.sees(")") => return Ok(()),
            "trim" => return self.trim(call),
            "extract" if self.sees_at(1, "from") => {
                let field = if self.sees_string() { self.string()? } else { self.name()? };
                self.expect("from")?;
                call.arguments = vec![Expression::literal(field, at), self.value()?];
                return Ok(());
            }
            "position" => {
                call.arguments.push(self.value()?);
                &["in"]
            }
            "substring" | "substr" => &["from", "for"],
            "overlay" => &["placing", "from", "for"],
            _ => &[],
        };
        if call.arguments.is_empty() {
            call.is_distinct = !self.sees_at(1, ")")
                && self.take_one(&[("distinct", true), ("all", false)]) == Some(true);
            call.arguments.push(self.argument(&call.name)?);
        }
        // Written with keywords, these two have other names.
        match call.name.as_str() {
            "position" if self.sees("in") => call.name = "locate".into(),
            "substr" if self.sees("from") => call.name = "substring".into(),
            _ => {}
        }
        while self.take(",")
            || separators.get(call.arguments.len() - 1).is_some_and(|it| self.take(it))
        {
            call.arguments.push(self.argument(&call.name)?);
        }
        if let [first, _, _] = &mut call.arguments[..]
            && TAKING_UNIT.contains(&call.name.as_str())
            && let Some(unit) =
                first.as_word().map(str::to_lowercase).filter(|it| UNITS.contains(&it.as_str()))
        {
            *first = Expression::literal(unit, at);
        }
        Ok(())
    }

    fn argument(&mut self, function: &str) -> Result<Expression> {
        let (at, mut ahead) = (self.at(), usize::from(self.sees("(")));
        while self.sees("(") && self.sees_name_at(ahead) && self.sees_at(ahead + 1, ",") {
            ahead += 2;
        }
        if self.sees_name_at(ahead)
            && self.sees_at(ahead + 1, if ahead == 0 { "->" } else { ") ->" })
        {
            let parameters = self.one_or_list(Self::name)?;
            self.expect("->")?;
            return Ok(Expression::new(
                ExpressionKind::Lambda { parameters, body: self.expression()? },
                at,
            ));
        }
        if function == "struct" { self.named_expression() } else { self.expression() }
    }

    /// The characters to remove come first, as in Spark's `trim(characters, text)`.
    fn trim(&mut self, call: &mut Call) -> Result<()> {
        let is_keyword = !self.sees_at(1, ")") && !self.sees_at(1, ",");
        let sides = [("both", "trim"), ("leading", "ltrim"), ("trailing", "rtrim")];
        if is_keyword && let Some(name) = self.take_one(&sides) {
            call.name = name.into();
        }
        self.take("from");
        call.arguments.push(self.expression()?);
        if self.take("from") || self.take(",") {
            call.arguments.push(self.expression()?);
        }
        Ok(())
    }

    pub(super) fn sort_orders(&mut self) -> Result<Vec<SortOrder>> {
        self.list(|it| {
            let key = it.expression()?;
            let is_descending = it.take_one(&[("asc", false), ("desc", true)]).unwrap_or(false);
            let nulls_first = it.take_one(&[("nulls first", true), ("nulls last", false)]);
            Ok(SortOrder { key, is_descending, nulls_first })
        })
    }

    pub(super) fn window(&mut self) -> Result<Window> {
        if !self.sees("(") {
            return Ok(Window { base: Some(self.name()?), ..Window::default() });
        }
        self.in_parentheses(|it| {
            let mut window = Window::default();
            if it.sees_name_at(0)
                && !it.sees_at(1, "by")
                && !it.sees_any(&FRAME_UNITS.map(|unit| unit.0))
            {
                window.base = Some(it.name()?);
            }
            if it.take("partition by") || it.take("distribute by") || it.take("cluster by") {
                window.partition_by = it.list(Self::expression)?;
            }
            if it.take("order by") || it.take("sort by") {
                window.order_by = it.sort_orders()?;
            }
            if let Some(units) = it.take_one(&FRAME_UNITS) {
                let (has_end, start) = (it.take("between"), it.bound()?);
                let end = if has_end {
                    it.expect("and").and_then(|()| it.bound())?
                } else {
                    Bound::CurrentRow
                };
                window.frame = Some((units, [start, end]));
            }
            Ok(window)
        })
    }

    fn bound(&mut self) -> Result<Bound> {
        if self.take("current row") {
            return Ok(Bound::CurrentRow);
        }
        let offset = if self.take("unbounded") { None } else { Some(self.value()?) };
        if self.take("preceding") {
            return Ok(Bound::Preceding(offset));
        }
        self.expect("following").map(|()| Bound::Following(offset))
    }
}

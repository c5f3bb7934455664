//! Numbers, strings, parameters, and the literals that start with the name of their type.

use std::str::FromStr;

use batchctl_job::engine::fold_case;
use datafusion::common::{Result, ScalarValue};

use super::environment::text_of;
use super::lexer::TokenKind;
use super::parse_type;
use super::parser::Parser;
use crate::plan::{Expression, ExpressionKind};

const INTERVAL_UNITS: [&str; 9] =
    ["year", "month", "week", "day", "hour", "minute", "second", "millisecond", "microsecond"];

impl Parser<'_> {
    pub(super) fn sees_string(&self) -> bool {
        matches!(self.peek().kind, TokenKind::String(_) | TokenKind::DoubleQuoted(_))
            || self.peek_parameter().is_some_and(|(value, _)| text_of(&value).is_some())
    }

    /// Strings that follow each other are one.
    pub(super) fn string(&mut self) -> Result<String> {
        if self.peek().kind == TokenKind::Parameter {
            return self.parameter_value().map(|(value, _)| value);
        } else if !self.sees_string() {
            return Err(self.unexpected("a string"));
        }
        let mut text = String::new();
        loop {
            if let TokenKind::String(part) | TokenKind::DoubleQuoted(part) = &self.peek().kind {
                text.push_str(part);
                self.next += 1;
            } else if let Some((value, length)) = self.peek_parameter()
                && let Some(part) = text_of(&value)
            {
                text.push_str(part);
                self.next += length;
            } else {
                return Ok(text);
            }
        }
    }

    /// A plain number, such as the precision of a type.
    pub(super) fn number<T: FromStr>(&mut self) -> Result<T> {
        match self.peek().text.parse() {
            Ok(number) if self.peek().kind == TokenKind::Number => {
                self.next += 1;
                Ok(number)
            }
            _ => Err(self.unexpected("a number")),
        }
    }

    /// Its value, and the SQL type that it was declared with.
    fn parameter_value(&mut self) -> Result<(String, Option<&'static str>)> {
        let token = self.advance();
        let name = &token.text[1..];
        let given = self
            .params
            .get(&fold_case(name))
            .and_then(|it| Some((it.value.clone()?, it.sql_type())));
        given.ok_or_else(|| {
            token.at.error(format!(
                "${name} has no value; give one with --param {name}=VALUE, and in a job file declare it under [params]"
            ))
        })
    }

    /// `None` if no literal comes next.
    pub(super) fn literal(&mut self) -> Result<Option<Expression>> {
        let at = self.at();
        if let Some((value, length)) = self.peek_parameter()
            && text_of(&value).is_none()
        {
            self.next += length;
            return Ok(Some(value));
        }
        let words = [("null", ScalarValue::Null), ("true", true.into()), ("false", false.into())];
        let value = match &self.peek().kind {
            TokenKind::Number => self.numeric_literal("")?,
            TokenKind::Symbol if self.sees("-") && self.peek_at(1).kind == TokenKind::Number => {
                self.next += 1;
                self.numeric_literal("-")?
            }
            TokenKind::DoubleQuoted(_) if self.sees_at(1, ".") => return Ok(None),
            TokenKind::DoubleQuoted(_)
                if self.environment.is_none_or(|it| it.script().is_some()) =>
            {
                return Ok(Some(Expression::new(ExpressionKind::DoubleQuoted(self.string()?), at)));
            }
            _ if self.sees_string() => self.string()?.into(),
            TokenKind::Parameter => {
                let (text, sql_type) = self.parameter_value()?;
                let value = Expression::literal(text, at);
                let Some(to) = sql_type.map(parse_type).transpose()? else {
                    return Ok(Some(value));
                };
                return Ok(Some(Expression::new(
                    ExpressionKind::Cast { value, to: to.into(), is_try: false },
                    at,
                )));
            }
            TokenKind::Word if self.sees("interval") => return self.interval(),
            TokenKind::Word => match self.take_one(&words) {
                Some(value) => value,
                None => return self.typed_literal(),
            },
            _ => return Ok(None),
        };
        Ok(Some(Expression::literal(value, at)))
    }

    fn numeric_literal(&mut self, sign: &str) -> Result<ScalarValue> {
        let token = self.advance();
        let text = format!("{sign}{}", token.text.to_lowercase());
        let digits = text.trim_end_matches(char::is_alphabetic);
        let double =
            || digits.parse().ok().filter(|it: &f64| it.is_finite()).map(ScalarValue::from);
        let value = match &text[digits.len()..] {
            "y" => digits.parse::<i8>().ok().map(Into::into),
            "s" => digits.parse::<i16>().ok().map(Into::into),
            "l" => digits.parse::<i64>().ok().map(Into::into),
            "f" => digits.parse().ok().filter(|it: &f32| it.is_finite()).map(Into::into),
            "d" => double(),
            "bd" => decimal(digits),
            _ if digits.contains('e') => double(),
            _ => (digits.parse::<i32>().map(Into::into).ok())
                .or_else(|| digits.parse::<i64>().map(Into::into).ok())
                .or_else(|| decimal(digits)),
        };
        value.ok_or_else(|| token.at.error(format!("the number {text:.60} does not fit its type")))
    }

    fn typed_literal(&mut self) -> Result<Option<Expression>> {
        let (at, word) = (self.at(), self.peek().text.to_lowercase());
        let is_typed = matches!(
            self.peek_at(1).kind,
            TokenKind::String(_) | TokenKind::DoubleQuoted(_) | TokenKind::Parameter
        );
        let function = match word.as_str() {
            _ if !is_typed => return Ok(None),
            "date" => "date_literal",
            "timestamp" | "timestamp_ltz" | "timestamptz" => "timestamp_literal",
            "timestamp_ntz" => "timestamp_ntz_literal",
            "time" => "time_literal",
            // After a space, text in double quotes is the alias of a column `x`.
            "x" if self.peek_at(1).offset == self.peek().offset + 1
                || matches!(self.peek_at(1).kind, TokenKind::String(_)) =>
            {
                self.next += 1;
                let bytes = hexadecimal(&self.string()?)
                    .ok_or_else(|| at.error("this is not hexadecimal"))?;
                return Ok(Some(Expression::literal(ScalarValue::Binary(Some(bytes)), at)));
            }
            _ => return Ok(None),
        };
        self.next += 1;
        Ok(Some(Expression::call(function, [Expression::literal(self.string()?, at)], at)))
    }

    /// `None` if the word `interval` is a column's name.
    fn interval(&mut self) -> Result<Option<Expression>> {
        let (start, at) = (self.next, self.at());
        let call = |name, parts: Vec<String>| {
            Expression::call(
                name,
                Vec::from_iter(parts.into_iter().map(|it| Expression::literal(it, at))),
                at,
            )
        };
        self.next += 1;
        let Some((is_negative, value)) = self.interval_value()? else {
            self.next = start;
            return Ok(None);
        };
        let signed =
            |whole| if is_negative { Expression::call("unary_minus", [whole], at) } else { whole };
        if self.sees_at(1, "to")
            && let Some((first, last)) = self.interval_fields()?
        {
            let parts =
                vec![with_sign(is_negative, value), first.name().into(), last.name().into()];
            return Ok(Some(call("interval_range_literal", parts)));
        }
        let (mut parts, mut next, mut end) =
            (Vec::new(), Some((is_negative, value.clone())), self.next);
        while let Some((is_negative, value)) = next
            && let Some(unit) = self.interval_unit()
        {
            parts.extend([with_sign(is_negative, value), unit.into()]);
            (end, next) = (self.next, self.interval_value()?);
        }
        self.next = end;
        if !parts.is_empty() {
            return Ok(Some(call("interval_units_literal", parts)));
        }
        self.next -= 1;
        let is_number = self.advance().kind == TokenKind::Number;
        self.next = if is_number { start } else { end };
        Ok((!is_number).then(|| signed(call("interval_literal", vec![value]))))
    }

    fn interval_value(&mut self) -> Result<Option<(bool, String)>> {
        let is_negative = self.take_one(&[("-", true), ("+", false)]).unwrap_or(false);
        if let Some((value, length)) = self.peek_parameter()
            && let ExpressionKind::Literal(number) = &*value.kind
            && number.data_type().is_integer()
        {
            self.next += length;
            return Ok(Some((is_negative, number.to_string())));
        }
        Ok(match self.peek().kind {
            TokenKind::Number => Some((is_negative, self.advance().text.into())),
            _ if self.sees_string() || self.peek().kind == TokenKind::Parameter => {
                Some((is_negative, self.string()?))
            }
            _ => None,
        })
    }

    fn interval_unit(&mut self) -> Option<&'static str> {
        INTERVAL_UNITS.into_iter().find(|unit| self.take(unit) || self.take(&format!("{unit}s")))
    }
}

/// The text of an interval's value, with the sign that stands before its quotes.
fn with_sign(is_negative: bool, value: String) -> String {
    match (is_negative, value.trim().strip_prefix('-')) {
        (false, _) => value,
        (true, Some(magnitude)) => magnitude.into(),
        (true, None) => format!("-{}", value.trim().trim_start_matches('+')),
    }
}

/// It has just the digits that it is written with.
fn decimal(text: &str) -> Option<ScalarValue> {
    let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let scale = (fraction.len() as i64).checked_sub(exponent.parse().ok()?)?;
    let factor = 10_i128.checked_pow(u32::try_from(-scale.min(0)).ok()?)?;
    let unscaled = format!("{whole}{fraction}").parse::<i128>().ok()?.checked_mul(factor)?;
    let digits = unscaled.unsigned_abs().checked_ilog10().unwrap_or(0) + 1;
    let precision = i64::from(digits).max(scale);
    (precision <= 38)
        .then(|| ScalarValue::Decimal128(Some(unscaled), precision as u8, scale.max(0) as i8))
}

/// An odd number of digits has a zero in front.
fn hexadecimal(text: &str) -> Option<Vec<u8>> {
    let digits: Vec<_> = text.chars().map(|it| it.to_digit(16)).collect::<Option<_>>()?;
    Some(
        digits
            .rchunks(2)
            .rev()
            .map(|pair| pair.iter().fold(0, |high, low| high << 4 | *low as u8))
            .collect(),
    )
}

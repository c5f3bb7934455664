//! `schema_of_json`.

use std::fmt::{self, Display};

use datafusion::common::{Result, plan_datafusion_err, plan_err};

use super::copying::significant_digits;
use super::reading::{SYNTAX_OPTIONS, leniency};
use super::tokens::{Token, Tokens};
use crate::binding::{Call, Registry, Value};
use crate::formats::options::Options;
use crate::formats::{constant_string, identifier};
use crate::types::MAX_PRECISION;

/// The digits of the decimal that holds every `BIGINT`.
const BIGINT_DIGITS: usize = 20;

pub(super) fn register(registry: &mut Registry) {
    registry.function("schema_of_json", bind);
}

fn bind(call: &mut Call) -> Result<Value> {
    let options = Options::take(call, 1, &[SYNTAX_OPTIONS, "primitivesAsString"])?;
    let [json] = call.take()?;
    let text = constant_string(call, &json)?;
    let mut tokens = Tokens::new(leniency(&options)?);
    tokens.start(&text).map_err(malformed)?;
    let shape = infer(&mut tokens, options.flag("primitivesAsString", false)?)?;
    let if_empty = match &shape {
        Shape::Struct(_) => "STRUCT<>",
        Shape::Array(element) if matches!(**element, Shape::Struct(_)) => "ARRAY<STRUCT<>>",
        _ => "STRING",
    };
    Ok(Value::literal(shape.pruned().map_or(if_empty.to_owned(), |it| it.to_string())))
}

fn malformed<E>(_: E) -> datafusion::common::DataFusionError {
    plan_datafusion_err!("schema_of_json is given malformed JSON")
}

#[derive(Default)]
pub(super) enum Shape {
    #[default]
    Unknown,
    Boolean,
    Integer,
    /// An integer of so many digits, which no `BIGINT` holds.
    Decimal(usize),
    Double,
    Text,
    Array(Box<Shape>),
    /// The fields are in the order of their names.
    Struct(Vec<(String, Shape)>),
}

pub(super) fn infer(tokens: &mut Tokens, has_only_strings: bool) -> Result<Shape> {
    Ok(match tokens.current() {
        Token::StartObject => {
            let mut fields = Vec::new();
            while tokens.advance().map_err(malformed)? == Token::Name {
                let name = tokens.name().unwrap_or_default().decoded().into_owned();
                tokens.advance().map_err(malformed)?;
                fields.push((name, infer(tokens, has_only_strings)?));
            }
            Shape::of_fields(fields)
        }
        Token::StartArray => {
            let mut element = Shape::Unknown;
            while tokens.advance().map_err(malformed)? != Token::EndArray {
                element = element.merge(infer(tokens, has_only_strings)?)?;
            }
            Shape::Array(element.into())
        }
        Token::Text if tokens.text().map_err(malformed)?.raw.is_empty() => Shape::Unknown,
        Token::Null | Token::Nothing => Shape::Unknown,
        _ if has_only_strings => Shape::Text,
        Token::Boolean(_) => Shape::Boolean,
        Token::Integer(text) => match significant_digits(text).len() {
            _ if text.parse::<i64>().is_ok() => Shape::Integer,
            digits if digits <= MAX_PRECISION.into() => Shape::Decimal(digits),
            _ => Shape::Double,
        },
        Token::Float(_) => Shape::Double,
        _ => Shape::Text,
    })
}

impl Shape {
    fn of_fields(mut fields: Vec<(String, Self)>) -> Self {
        fields.sort_by(|left, right| left.0.encode_utf16().cmp(right.0.encode_utf16()));
        Self::Struct(fields)
    }

    pub(super) fn merge(self, other: Self) -> Result<Self> {
        use Shape::*;
        Ok(match (self, other) {
            (Unknown, only) | (only, Unknown) => only,
            (Boolean, Boolean) => Boolean,
            (Integer, Integer) => Integer,
            (Decimal(left), Decimal(right)) => Decimal(left.max(right)),
            (Decimal(it), Integer) | (Integer, Decimal(it)) => Decimal(it.max(BIGINT_DIGITS)),
            (Integer | Decimal(_) | Double, Integer | Decimal(_) | Double) => Double,
            (Array(left), Array(right)) => Array(left.merge(*right)?.into()),
            (Struct(mut fields), Struct(others)) => {
                for (name, shape) in others {
                    let folded = name.to_lowercase();
                    let shape = match fields.iter().position(|it| it.0.to_lowercase() == folded) {
                        Some(same) if fields[same].0 == name => {
                            fields.remove(same).1.merge(shape)?
                        }
                        Some(similar) => {
                            return plan_err!(
                                "schema_of_json cannot merge the fields {:.100} and {name:.100}, \
                                 which differ only in case",
                                fields[similar].0
                            );
                        }
                        None => shape,
                    };
                    fields.push((name, shape));
                }
                Self::of_fields(fields)
            }
            _ => Text,
        })
    }

    /// Without the fields that have no name, and the structs that have no fields.
    pub(super) fn pruned(self) -> Option<Self> {
        match self {
            Self::Array(element) => Some(Self::Array(element.pruned()?.into())),
            Self::Struct(fields) => {
                let named = fields.into_iter().filter(|it| !it.0.is_empty());
                let kept =
                    Vec::from_iter(named.filter_map(|(name, it)| Some((name, it.pruned()?))));
                (!kept.is_empty()).then_some(Self::Struct(kept))
            }
            other => Some(other),
        }
    }
}

impl Display for Shape {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unknown | Self::Text => write!(out, "STRING"),
            Self::Boolean => write!(out, "BOOLEAN"),
            Self::Integer => write!(out, "BIGINT"),
            Self::Decimal(digits) => write!(out, "DECIMAL({digits},0)"),
            Self::Double => write!(out, "DOUBLE"),
            Self::Array(element) => write!(out, "ARRAY<{element}>"),
            Self::Struct(fields) => {
                let fields = fields.iter().map(|(name, it)| format!("{}: {it}", identifier(name)));
                write!(out, "STRUCT<{}>", Vec::from_iter(fields).join(", "))
            }
        }
    }
}

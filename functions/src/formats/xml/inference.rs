//! `schema_of_xml`.

use std::fmt::{self, Display};

use datafusion::common::Result;
use roxmltree::Node;

use super::dialect::{self, Dialect, is_same_name};
use super::document::{parse_record, visible_text};
use crate::binding::{Call, Registry, Value};
use crate::datetime::Parser;
use crate::formats::options::Options;
use crate::formats::times::{DATE_PATTERN, TimeReader};
use crate::formats::{constant_string, identifier};

pub(super) fn register(registry: &mut Registry) {
    registry.function("schema_of_xml", bind);
}

fn bind(call: &mut Call) -> Result<Value> {
    let known = [dialect::OPTIONS, dialect::READING_OPTIONS, "dateFormat timestampFormat"];
    let options = Options::take(call, 1, &known)?;
    let [xml] = call.take()?;
    let text = constant_string(call, &xml)?;
    let inference = Inference {
        dialect: Dialect::new(&options)?,
        dates: Parser::new(options.get("dateFormat").unwrap_or(DATE_PATTERN))?,
        times: TimeReader::new(&options, &call.zone)?,
    };
    let fields = match parse_record(&text)? {
        Some(document) => inference.fields(document.root_element())?,
        None => vec![("_corrupt_record".into(), Shape::Plain("STRING"))],
    };
    Ok(Value::literal(Shape::Struct(fields).to_string()))
}

#[derive(Default)]
enum Shape {
    #[default]
    Unknown,
    Plain(&'static str),
    Array(Box<Shape>),
    Struct(Vec<(String, Shape)>),
}

struct Inference {
    dialect: Dialect,
    dates: Parser,
    times: TimeReader,
}

impl Inference {
    /// A name that comes twice is an array.
    fn fields(&self, element: Node) -> Result<Vec<(String, Shape)>> {
        let mut fields = Vec::new();
        let mut add = |name: &str, shape| {
            self.add(&mut fields, name, shape, |earlier| Shape::Array(earlier.into()));
        };
        for (name, text) in self.dialect.attributes(element) {
            add(&name, self.plain(text)?);
        }
        for child in element.children() {
            if let Some(text) = visible_text(child) {
                add(&self.dialect.value_tag, self.plain(text)?);
            } else if child.is_element() {
                add(self.dialect.field(child), self.element(child)?);
            }
        }
        Ok(fields)
    }

    fn add(
        &self,
        fields: &mut Vec<(String, Shape)>,
        name: &str,
        shape: Shape,
        repeated: fn(Shape) -> Shape,
    ) {
        match fields.iter_mut().find(|it| is_same_name(&it.0, name)) {
            Some((_, earlier)) => {
                *earlier = match self.merge(std::mem::take(earlier), shape) {
                    array @ Shape::Array(_) => array,
                    other => repeated(other),
                };
            }
            None => fields.push((name.to_owned(), shape)),
        }
    }

    fn element(&self, element: Node) -> Result<Shape> {
        let has_children = element.children().any(|it| it.is_element());
        match has_children || !self.dialect.attributes(element).is_empty() {
            true => self.fields(element).map(Shape::Struct),
            false => self.plain(&String::from_iter(element.children().filter_map(visible_text))),
        }
    }

    fn plain(&self, text: &str) -> Result<Shape> {
        let Some(text) = self.dialect.value(text).filter(|it| !it.is_empty()) else {
            return Ok(Shape::Unknown);
        };
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let is_numeric = unsigned.starts_with(|it: char| it.is_ascii_digit() || it == '.');
        Ok(Shape::Plain(if is_numeric && unsigned.parse::<i64>().is_ok() {
            "BIGINT"
        } else if is_numeric && unsigned.parse::<f64>().is_ok() {
            "DOUBLE"
        } else if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
            "BOOLEAN"
        } else if self.dates.date(text)?.is_some() {
            "DATE"
        } else if self.times.instant(text)?.is_some() {
            "TIMESTAMP"
        } else {
            "STRING"
        }))
    }

    fn merge(&self, one: Shape, other: Shape) -> Shape {
        use Shape::{Array, Plain, Struct, Unknown};
        let value_tag = &self.dialect.value_tag;
        match (one, other) {
            (Unknown, only) | (only, Unknown) => only,
            (Plain(one), Plain(other)) => Plain(match (one.min(other), one.max(other)) {
                _ if one == other => one,
                ("BIGINT", wider @ "DOUBLE") | ("DATE", wider @ "TIMESTAMP") => wider,
                _ => "STRING",
            }),
            (Array(one), Array(other)) => Array(self.merge(*one, *other).into()),
            (Array(one), other) => Array(self.merge(*one, other).into()),
            (one, Array(other)) => Array(self.merge(one, *other).into()),
            (Struct(mut fields), Struct(others)) => {
                for (name, shape) in others {
                    self.add(&mut fields, &name, shape, |same| same);
                }
                Struct(fields)
            }
            (Struct(mut fields), plain) | (plain, Struct(mut fields)) => {
                if !fields.iter().any(|it| it.0 == *value_tag) {
                    return Plain("STRING");
                }
                self.add(&mut fields, value_tag, plain, |same| same);
                Struct(fields)
            }
        }
    }
}

impl Display for Shape {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unknown => write!(out, "STRING"),
            Self::Plain(name) => write!(out, "{name}"),
            Self::Array(element) => write!(out, "ARRAY<{element}>"),
            Self::Struct(fields) => {
                let mut fields = Vec::from_iter(fields);
                fields.sort_by(|left, right| left.0.encode_utf16().cmp(right.0.encode_utf16()));
                let fields = fields.iter().map(|(name, it)| format!("{}: {it}", identifier(name)));
                write!(out, "STRUCT<{}>", Vec::from_iter(fields).join(", "))
            }
        }
    }
}

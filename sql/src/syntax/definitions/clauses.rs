//! The parts that several statements about tables have.

use batchctl_functions::types::name_of;
use batchctl_job::engine::{PartitionField, Transform};
use datafusion::common::Result;
use serde_json::{Value, json};

use crate::plan::Expression;
use crate::syntax::lexer::TokenKind;
use crate::syntax::parser::Parser;

/// Where Spark's JSON keeps the `varchar(n)` or `char(n)` of a field whose type is `string`.
const DECLARED_TEXT: &str = "__CHAR_VARCHAR_TYPE_STRING";

/// What Spark allows after a column's type, and we lack.
const COLUMN_CLAUSES: [&str; 7] =
    ["default", "generated", "primary key", "references", "unique", "check", "constraint"];

/// An earlier state of a table, as a statement names it.
#[derive(Debug, Clone)]
pub enum Travel {
    Version(i64),
    /// A branch or a tag.
    Reference(String),
    Timestamp(Expression),
}

impl Travel {
    /// Text that is no number names a branch or a tag.
    pub fn version(text: &str) -> Self {
        text.parse().map_or_else(|_| Self::Reference(text.into()), Self::Version)
    }
}

impl Parser<'_> {
    /// `VERSION AS OF` or `TIMESTAMP AS OF`, if one comes next.
    pub(in crate::syntax) fn travel(&mut self) -> Result<Option<Travel>> {
        let kinds = [
            ("version", true),
            ("system_version", true),
            ("timestamp", false),
            ("system_time", false),
        ];
        let ahead = usize::from(self.sees("for"));
        let is_next = |word| self.sees_at(ahead, word) && self.sees_at(ahead + 1, "as of");
        let Some((_, is_version)) = kinds.into_iter().find(|it| is_next(it.0)) else {
            return Ok(None);
        };
        self.next += ahead + 3;
        if !is_version {
            return Ok(Some(Travel::Timestamp(self.expression()?)));
        } else if let Some((value, length)) = self.peek_parameter()
            && let crate::plan::ExpressionKind::Literal(literal) = &*value.kind
        {
            self.next += length;
            return Ok(Some(Travel::version(&literal.to_string())));
        }
        Ok(Some(match self.peek().kind {
            TokenKind::Number => Travel::Version(self.number()?),
            _ => Travel::version(&self.string()?),
        }))
    }

    /// A column, or a transform of one such as `days(at)` or `bucket(16, id)`.
    pub(in crate::syntax) fn partition_field(&mut self) -> Result<PartitionField> {
        if !self.sees_at(1, "(") {
            let column = self.qualified_name()?;
            return Ok(PartitionField { column, transform: Transform::Identity });
        }
        let (at, name) = (self.at(), self.name()?.to_lowercase());
        let (column, size) = self.in_parentheses(|it| {
            if it.peek().kind != TokenKind::Number {
                return Ok((it.qualified_name()?, it.after(",", Self::number)?));
            }
            let size = it.number()?;
            it.expect(",")?;
            Ok((it.qualified_name()?, Some(size)))
        })?;
        match transform_named(&name, size) {
            Some(transform) => Ok(PartitionField { column, transform }),
            None => Err(at.error(format!(
                "this partition transform {name} is not supported; there are years(c), months(c), \
                 days(c), hours(c), bucket(n, c) and truncate(n, c)"
            ))),
        }
    }

    /// A list such as `('a' = 'b', c.d = 1)`.
    pub(in crate::syntax) fn properties(&mut self) -> Result<Vec<(String, String)>> {
        let property = |it: &mut Self| {
            // Two strings in a row are a key and its value here.
            let key = match it.peek().kind.clone() {
                TokenKind::String(key) => {
                    it.next += 1;
                    key
                }
                _ => it.qualified_name()?.join("."),
            };
            it.take("=");
            let is_bare = it.peek().kind == TokenKind::Number || it.sees_any(&["true", "false"]);
            Ok((key, if is_bare { it.advance().text.to_lowercase() } else { it.string()? }))
        };
        self.expect("(")?;
        self.list_until(")", property)
    }

    /// A type as Spark's JSON, with the comments and the `NOT NULL` of its fields.
    pub(in crate::syntax) fn stored_type(&mut self) -> Result<Value> {
        if self.take("array <") {
            let element = self.nested(Self::stored_type)?;
            self.expect(">")?;
            return Ok(json!({"type": "array", "elementType": element, "containsNull": true}));
        } else if self.take("map <") {
            let key = self.nested(Self::stored_type)?;
            self.expect(",")?;
            let value = self.nested(Self::stored_type)?;
            self.expect(">")?;
            return Ok(
                json!({"type": "map", "keyType": key, "valueType": value, "valueContainsNull": true}),
            );
        } else if self.take("struct <") {
            let fields = self.nested(|it| it.list_until(">", Self::stored_field))?;
            return Ok(json!({"type": "struct", "fields": fields}));
        }
        let (at, of_type) = (self.at(), self.data_type()?);
        let data_type = &of_type.data_type;
        if data_type.is_nested() && !batchctl_functions::types::is_variant(data_type) {
            return Err(
                at.error("in a table, write such a type as ARRAY<...>, MAP<...> or STRUCT<...>")
            );
        } else if data_type.is_unsigned_integer() {
            return Err(at.error("a table's column cannot be UNSIGNED"));
        }
        Ok(json_type_name(&name_of(data_type, of_type.interval_fields)).into())
    }

    /// A column or a struct's field, as Spark's JSON.
    pub(in crate::syntax) fn stored_field(&mut self) -> Result<Value> {
        let (name, mut metadata, mut is_nullable) = (self.name()?, json!({}), true);
        self.take(":");
        if self.sees_any(&["varchar (", "char (", "character ("]) {
            let kind = if self.sees("varchar") { "varchar" } else { "char" };
            metadata[DECLARED_TEXT] = format!("{kind}({})", self.peek_at(2).text).into();
        }
        let of_type = self.stored_type()?;
        loop {
            if self.take("not null") {
                is_nullable = false;
            } else if let Some(comment) = self.after("comment", Self::string)? {
                metadata["comment"] = comment.into();
            } else if let Some(clause) = COLUMN_CLAUSES.iter().find(|it| self.sees(it)) {
                let clause = clause.to_uppercase();
                return Err(self.at().error(format!("{clause} of a column is not supported")));
            } else {
                return Ok(
                    json!({"name": name, "type": of_type, "nullable": is_nullable, "metadata": metadata}),
                );
            }
        }
    }
}

/// `size` is the number that `bucket` and `truncate` take.
pub fn transform_named(name: &str, size: Option<u32>) -> Option<Transform> {
    Some(match (name, size) {
        ("identity", None) => Transform::Identity,
        ("years" | "year", None) => Transform::Years,
        ("months" | "month", None) => Transform::Months,
        ("days" | "day" | "date", None) => Transform::Days,
        ("hours" | "hour" | "date_hour", None) => Transform::Hours,
        ("bucket", Some(count @ 1..)) => Transform::Bucket(count),
        ("truncate", Some(width @ 1..)) => Transform::Truncate(width),
        _ => return None,
    })
}

/// What Spark's JSON calls the type that `DESCRIBE` calls `name`.
pub fn json_type_name(name: &str) -> &str {
    match name {
        "tinyint" => "byte",
        "smallint" => "short",
        "int" => "integer",
        "bigint" => "long",
        other => other,
    }
}

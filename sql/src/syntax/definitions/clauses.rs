//! The parts that several statements about tables have.

use std::collections::BTreeMap;

use batchctl_functions::types::{is_variant, name_of};
use batchctl_job::engine::{PartitionField, Transform};
use datafusion::common::Result;
use serde_json::{Value, json};

use crate::plan::{Expression, ExpressionKind, Position};
use crate::syntax::lexer::TokenKind;
use crate::syntax::parser::Parser;

/// Where Spark's JSON keeps the `varchar(n)` or `char(n)` of a field whose type is `string`.
pub const DECLARED_TEXT: &str = "__CHAR_VARCHAR_TYPE_STRING";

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

    /// What follows the `@` in Delta's names and paths.
    pub fn of_suffix(text: &str) -> Option<Self> {
        let is_number = |it: &str| it.bytes().all(|it| it.is_ascii_digit());
        if let Some(version) = text.strip_prefix(['v', 'V']).filter(|it| is_number(it)) {
            return version.parse().ok().map(Self::Version);
        } else if text.len() != 17 || !is_number(text) {
            return None;
        }
        let [year, month, day, hour, minute, second, part] =
            [0..4, 4..6, 6..8, 8..10, 10..12, 12..14, 14..17].map(|it| &text[it]);
        Some(Self::timestamp(&format!("{year}-{month}-{day} {hour}:{minute}:{second}.{part}")))
    }

    pub fn timestamp(text: &str) -> Self {
        Self::Timestamp(Expression::literal(text, Position::NOWHERE))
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
            && let ExpressionKind::Literal(literal) = &*value.kind
        {
            self.next += length;
            return Ok(Some(Travel::version(&literal.to_string())));
        }
        Ok(Some(match self.peek().kind {
            TokenKind::Number => Travel::Version(self.number()?),
            _ => Travel::version(&self.string()?),
        }))
    }

    /// What follows a table's name: a clause, or Delta's `@v1` or `@20260131120000000`.
    pub(in crate::syntax) fn travel_after_table(&mut self) -> Result<Option<Travel>> {
        if !self.take("@") {
            return self.travel();
        }
        let (at, text) = (self.at(), self.advance().text);
        let travel = Travel::of_suffix(text).map(Some);
        travel.ok_or_else(|| {
            at.error("after @ comes a version such as v1, or a time as yyyyMMddHHmmssSSS")
        })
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
            let key = it.property_key()?;
            it.take("=");
            let is_bare = it.peek().kind == TokenKind::Number || it.sees_any(&["true", "false"]);
            Ok((key, if is_bare { it.advance().text.to_lowercase() } else { it.string()? }))
        };
        self.expect("(")?;
        self.list_until(")", property)
    }

    pub(super) fn distinct_properties(&mut self) -> Result<BTreeMap<String, String>> {
        let (at, mut all) = (self.at(), BTreeMap::new());
        for (key, value) in self.properties()? {
            if all.insert(key.clone(), value).is_some() {
                return Err(at.error(format!("the key {key} is there twice")));
            }
        }
        Ok(all)
    }

    /// Two strings in a row are a key and its value, and are not joined.
    pub(super) fn property_key(&mut self) -> Result<String> {
        let TokenKind::String(key) = self.peek().kind.clone() else {
            return Ok(self.qualified_name()?.join("."));
        };
        self.next += 1;
        Ok(key)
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
        } else if self.sees_any(&["varchar (", "char (", "character ("]) {
            let name = self.peek().text.to_uppercase();
            return Err(self.at().error(format!("{name}(n) is not supported here; use STRING")));
        }
        let (at, of_type) = (self.at(), self.data_type()?);
        let data_type = &of_type.data_type;
        if data_type.is_nested() && !is_variant(data_type) {
            return Err(
                at.error("in a table, write such a type as ARRAY<...>, MAP<...> or STRUCT<...>")
            );
        } else if data_type.is_unsigned_integer() {
            return Err(at.error("a table's column cannot be UNSIGNED"));
        }
        Ok(json_type_name(&name_of(data_type, of_type.interval_fields)).into())
    }

    /// A table's column, as Spark's JSON. Unlike a struct's field, it may be `VARCHAR(n)`.
    pub(super) fn stored_column(&mut self) -> Result<Value> {
        if !self.sees_at(1, "varchar (") {
            return self.stored_field();
        }
        let name = self.name()?;
        self.expect("varchar")?;
        let length: u32 = self.in_parentheses(Self::number)?;
        self.field_clauses(
            name,
            "string".into(),
            json!({DECLARED_TEXT: format!("varchar({length})")}),
        )
    }

    fn stored_field(&mut self) -> Result<Value> {
        let name = self.name()?;
        self.take(":");
        let of_type = self.stored_type()?;
        self.field_clauses(name, of_type, json!({}))
    }

    fn field_clauses(
        &mut self,
        name: String,
        of_type: Value,
        mut metadata: Value,
    ) -> Result<Value> {
        let mut is_nullable = true;
        loop {
            if self.take("not null") {
                is_nullable = false;
            } else if let Some(comment) = self.after("comment", Self::string)? {
                metadata["comment"] = comment.into();
            } else if self.take("collate utf8_binary") {
                // It is the only collation, and Spark's `SHOW CREATE TABLE` spells it out.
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

//! Whatever has a value.

use std::sync::Arc;

use arrow::datatypes::DataType;
use batchctl_functions::types::IntervalFields;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Operator, WindowFrameUnits};
use serde::{Deserialize, Serialize};

use super::{FrameId, Position, PythonFunction, Relation, encoding};

const WITH_METADATA: &str = "frame.with_metadata";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Expression {
    #[serde(with = "encoding::deep")]
    pub kind: Box<ExpressionKind>,
    pub at: Position,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ExpressionKind {
    Literal(#[serde(with = "encoding::literal")] ScalarValue),
    /// Text in double quotes. It is a string, but its author may have meant a name.
    DoubleQuoted(String),
    /// A column, perhaps with its table before it and fields after it.
    Name(Vec<String>),
    /// A name among the columns of one DataFrame, as in `df.price`.
    FrameColumn(FrameId, Vec<String>),
    /// The input's column in this place, from 0.
    Ordinal(usize),
    Star(Star),
    /// Only a generator has several names.
    Alias(Expression, Vec<String>),
    Call(Call),
    Cast {
        value: Expression,
        to: Type,
        is_try: bool,
    },
    Lambda {
        parameters: Vec<String>,
        body: Expression,
    },
    ScalarSubquery(Relation),
    Exists(Relation),
    InSubquery(Expression, Relation),
    /// `value operator ANY (rows)`, or `ALL`.
    Quantified {
        value: Expression,
        #[serde(with = "encoding::comparison")]
        operator: Operator,
        is_all: bool,
        rows: Relation,
    },
}

/// All the columns in scope, or of one table, or all the fields of a struct.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Star {
    pub qualifier: Vec<String>,
    /// Only the columns of this DataFrame, as in `df["*"]`.
    pub frame: Option<FrameId>,
    pub except: Vec<Expression>,
    /// Each has the alias of the column that it replaces.
    pub replace: Vec<Expression>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Call {
    /// In lower case.
    pub name: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub arguments: Vec<Expression>,
    /// It is called in place of any built-in function.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub python: Option<Arc<PythonFunction>>,
    /// A `struct` that is written as values in parentheses. Its column has another name.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_tuple: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_distinct: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<Expression>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ignores_nulls: Option<bool>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub order_by: Vec<SortOrder>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub within_group: Vec<SortOrder>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<Window>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Type {
    #[serde(with = "encoding::data_type")]
    pub data_type: DataType,
    pub interval_fields: Option<IntervalFields>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SortOrder {
    pub key: Expression,
    pub is_descending: bool,
    pub nulls_first: Option<bool>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Window {
    /// The named window whose clauses it has, unless it gives its own.
    pub base: Option<String>,
    pub partition_by: Vec<Expression>,
    pub order_by: Vec<SortOrder>,
    #[serde(with = "encoding::frame")]
    pub frame: Option<(WindowFrameUnits, [Bound; 2])>,
}

/// One end of a frame. With no offset it is unbounded.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Bound {
    Preceding(Option<Expression>),
    CurrentRow,
    Following(Option<Expression>),
}

impl Expression {
    pub fn new(kind: ExpressionKind, at: Position) -> Self {
        Self { kind: Box::new(kind), at }
    }

    pub fn literal(value: impl Into<ScalarValue>, at: Position) -> Self {
        Self::new(ExpressionKind::Literal(value.into()), at)
    }

    pub fn call(name: &str, arguments: impl Into<Vec<Self>>, at: Position) -> Self {
        let call = Call { name: name.into(), arguments: arguments.into(), ..Call::default() };
        Self::new(ExpressionKind::Call(call), at)
    }

    pub fn tuple(arguments: Vec<Self>, at: Position) -> Self {
        let call = Call { name: "struct".into(), arguments, is_tuple: true, ..Call::default() };
        Self::new(ExpressionKind::Call(call), at)
    }

    pub fn star(at: Position) -> Self {
        Self::new(ExpressionKind::Star(Star::default()), at)
    }

    /// The expression without its aliases, and those.
    pub fn unaliased(&self) -> (&Self, &[String]) {
        match &*self.kind {
            ExpressionKind::Alias(value, names) => (value, names),
            _ => (self, &[]),
        }
    }

    /// The same value, whose column has this JSON as its metadata.
    pub fn with_metadata(self, json: &str) -> Self {
        let at = self.at;
        Self::call(WITH_METADATA, [self, Self::literal(json, at)], at)
    }

    /// The expression without the metadata that it has been given, and that.
    pub fn without_metadata(&self) -> (&Self, Option<&str>) {
        if let ExpressionKind::Call(call) = &*self.kind
            && call.name == WITH_METADATA
            && let [value, json] = &call.arguments[..]
            && let ExpressionKind::Literal(ScalarValue::Utf8(json)) = &*json.kind
        {
            return (value, json.as_deref());
        }
        (self, None)
    }

    /// If it is a name of one part.
    pub fn as_word(&self) -> Option<&str> {
        match &*self.kind {
            ExpressionKind::Name(parts) if parts.len() == 1 => Some(&parts[0]),
            _ => None,
        }
    }
}

/// Two are equal if they are written alike, wherever that is.
impl PartialEq for Expression {
    #[recursive::recursive]
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind
    }
}

impl From<DataType> for Type {
    fn from(data_type: DataType) -> Self {
        Self { data_type, interval_fields: None }
    }
}

//! One value that a table gives to every row of a file, in a form that JSON keeps exactly.

use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use serde::{Deserialize, Serialize};

/// Its type is that of its column.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Constant {
    /// Also a date or a time, as the number that stores it.
    Integer(i64),
    /// The bits of a double.
    Float(u64),
    /// Also a decimal or a truth value.
    Text(String),
    Bytes(Vec<u8>),
}

impl Constant {
    /// `None` for NULL, and for a nested value.
    pub(crate) fn of(value: &ScalarValue) -> Option<Self> {
        let carrier = match value.data_type() {
            it if it.is_integer() || it.is_temporal() => DataType::Int64,
            it if it.is_floating() => DataType::Float64,
            it if it.is_binary() => DataType::Binary,
            it if it.is_nested() => return None,
            _ => DataType::Utf8,
        };
        match value.cast_to(&carrier).ok()? {
            ScalarValue::Int64(it) => it.map(Self::Integer),
            ScalarValue::Float64(it) => it.map(f64::to_bits).map(Self::Float),
            ScalarValue::Binary(it) => it.map(Self::Bytes),
            ScalarValue::Utf8(it) => it.map(Self::Text),
            _ => None,
        }
    }

    pub(crate) fn value(&self, data_type: &DataType) -> Result<ScalarValue> {
        let carried = match self {
            Self::Integer(it) => ScalarValue::from(*it),
            Self::Float(bits) => f64::from_bits(*bits).into(),
            Self::Text(it) => it.as_str().into(),
            Self::Bytes(it) => ScalarValue::Binary(Some(it.clone())),
        };
        carried.cast_to(data_type)
    }
}

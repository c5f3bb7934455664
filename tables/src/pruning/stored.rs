//! The types and the values in a pruner, as JSON. Writing one fails unless it reads back the same.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::files::constant::Constant;

pub(super) trait Storable: Sized + PartialEq {
    type Stored: Serialize + DeserializeOwned;

    fn stored(&self) -> Option<Self::Stored>;

    fn restored(stored: &Self::Stored) -> Option<Self>;
}

impl Storable for DataType {
    type Stored = String;

    fn stored(&self) -> Option<String> {
        Some(self.to_string())
    }

    fn restored(text: &String) -> Option<Self> {
        text.parse().ok()
    }
}

impl Storable for ScalarValue {
    type Stored = (String, Constant);

    fn stored(&self) -> Option<Self::Stored> {
        self.data_type().stored().zip(Constant::of(self))
    }

    fn restored((data_type, value): &Self::Stored) -> Option<Self> {
        value.value(&DataType::restored(data_type)?).ok()
    }
}

impl<T: Storable> Storable for Vec<T> {
    type Stored = Vec<T::Stored>;

    fn stored(&self) -> Option<Self::Stored> {
        self.iter().map(T::stored).collect()
    }

    fn restored(items: &Self::Stored) -> Option<Self> {
        items.iter().map(T::restored).collect()
    }
}

pub(super) fn serialize<T: Storable, S: Serializer>(value: &T, to: S) -> Result<S::Ok, S::Error> {
    match value.stored().filter(|it| T::restored(it).as_ref() == Some(value)) {
        Some(stored) => stored.serialize(to),
        None => Err(ser::Error::custom("a filter's value cannot be stored")),
    }
}

pub(super) fn deserialize<'de, T: Storable, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
    let stored = <T::Stored as Deserialize>::deserialize(from)?;
    T::restored(&stored).ok_or_else(|| de::Error::custom("a filter's value cannot be read"))
}

//! A file's schema and values, with the types that Spark gives them.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int32Array, ListArray, MapArray, StructArray, UnionArray,
    new_empty_array, new_null_array,
};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{CastOptions, cast_with_options, is_not_null, min, take};
use arrow::datatypes::{
    DataType, Date32Type, Field, Fields, TimeUnit, TimestampMicrosecondType, UnionFields,
};
use arrow::error::ArrowError;
use arrow_avro::reader::{Decoder, DecoderMode, ReaderBuilder};
use arrow_avro::schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SchemaStore};
use serde_json::Value as Json;

use super::container::{Container, damaged};
use crate::files::parquet::in_utc;
use crate::files::text::{BATCH_ROWS, ReadError};

/// A value of any other logical type is read as the type that stores it.
const LOGICAL_TYPES: [&str; 6] = [
    "decimal",
    "date",
    "timestamp-millis",
    "timestamp-micros",
    "local-timestamp-millis",
    "local-timestamp-micros",
];

/// Spark's old calendar agrees with today's from 1582-10-15 for dates, and from 1900 for instants.
const FIRST_SURE_DAY: i32 = -141_427;
const FIRST_SURE_INSTANT: i64 = -2_208_988_800_000_000;

pub(super) struct FileSchema {
    avro: AvroSchema,
    has_old_calendar: bool,
}

impl FileSchema {
    pub(super) fn of(file: &Container) -> Result<Self, ReadError> {
        let text = file.property("avro.schema").ok_or_else(|| damaged("it has no schema"))?;
        let mut json: Json = serde_json::from_slice(text).map_err(damaged)?;
        if json["type"] != "record" {
            return Err(ReadError::File(
                "Avro values that are no records are not supported".into(),
            ));
        }
        simplify(&mut json);
        let has_old_calendar = file.property("org.apache.spark.legacyDateTime").is_some()
            || file.property("org.apache.spark.version").is_some_and(|it| it.starts_with(b"2."));
        Ok(Self { avro: AvroSchema::new(json.to_string()), has_old_calendar })
    }

    pub(super) fn columns(&self) -> Result<Fields, ReadError> {
        let column = |field: &Arc<Field>| {
            let none = self.values(&new_empty_array(field.data_type()))?;
            Ok(Field::new(field.name(), none.data_type().clone(), true))
        };
        self.decoder(None)?.schema().fields().iter().map(column).collect()
    }

    /// It takes one record at a time, and gives the columns at these places, or else all.
    pub(super) fn decoder(&self, places: Option<Vec<usize>>) -> Result<Decoder, ReadError> {
        let unsupported =
            |error| ReadError::File(format!("its Avro schema is not supported: {error}"));
        let mut schemas = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
        schemas.set(Fingerprint::Id(0), self.avro.clone()).map_err(unsupported)?;
        let mut builder = ReaderBuilder::new()
            .with_batch_size(BATCH_ROWS)
            .with_decoder_mode(DecoderMode::UnframedDatum)
            .with_writer_schema_store(schemas);
        if let Some(places) = places {
            builder = builder.with_projection(places);
        }
        builder.build_decoder().map_err(unsupported)
    }

    /// What the decoder gave, as Spark's types. Every part may be NULL, but for a map's keys.
    pub(super) fn values(&self, decoded: &ArrayRef) -> Result<ArrayRef, ReadError> {
        let nulls = decoded.nulls().cloned();
        let values: ArrayRef = match decoded.data_type() {
            DataType::Struct(fields) => {
                let parts = fields.iter().zip(decoded.as_struct().columns());
                let parts = parts.map(|(field, it)| Ok((field.name().clone(), self.values(it)?)));
                let (fields, parts) = named(parts.collect::<Result<_, ReadError>>()?);
                Arc::new(StructArray::try_new_with_length(fields, parts, nulls, decoded.len())?)
            }
            DataType::List(_) => {
                let lists = decoded.as_list::<i32>();
                let items = self.values(lists.values())?;
                let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
                Arc::new(ListArray::try_new(item, lists.offsets().clone(), items, nulls)?)
            }
            DataType::Map(..) => {
                let maps = decoded.as_map();
                let (keys, items) = (self.values(maps.keys())?, self.values(maps.values())?);
                let pair = Fields::from(vec![
                    Field::new("key", keys.data_type().clone(), false),
                    Field::new("value", items.data_type().clone(), true),
                ]);
                let entry = Arc::new(Field::new_struct("entries", pair.clone(), false));
                let entries = StructArray::try_new(pair, vec![keys, items], None)?;
                Arc::new(MapArray::try_new(entry, maps.offsets().clone(), entries, nulls, false)?)
            }
            DataType::Union(branches, _) => self.union(decoded.as_union(), branches)?,
            DataType::Utf8 | DataType::Dictionary(..) => cast(decoded, &DataType::Utf8View)?,
            DataType::FixedSizeBinary(_) => cast(decoded, &DataType::Binary)?,
            DataType::Timestamp(_, zone) => {
                cast(decoded, &in_utc(&DataType::Timestamp(TimeUnit::Microsecond, zone.clone())))?
            }
            _ => decoded.clone(),
        };
        if self.has_old_calendar && is_ancient(&values) {
            return Err(ReadError::File(
                "dates before 1582-10-15 and timestamps before 1900 in Spark's legacy calendar are not supported in Avro".into(),
            ));
        }
        Ok(values)
    }

    /// `int` with `long` is the wider, and so is `float` with `double`. Any other choice between
    /// types is a struct with a member for each, of which one is set.
    fn union(&self, union: &UnionArray, branches: &UnionFields) -> Result<ArrayRef, ReadError> {
        use DataType::{Float32, Float64, Int32, Int64};
        let (mut members, mut is_set) = (Vec::new(), vec![false; union.len()]);
        for (id, _) in branches.iter().filter(|it| !it.1.data_type().is_null()) {
            let place = |row| (union.type_id(row) == id).then(|| union.value_offset(row) as i32);
            let places = Int32Array::from_iter((0..union.len()).map(place));
            is_set.iter_mut().zip(&places).for_each(|(set, place)| *set |= place.is_some());
            members.push(take(&self.values(union.child(id))?, &places, None)?);
        }
        let types = Vec::from_iter(members.iter().map(|it| it.data_type().clone()));
        let wider = match types[..] {
            [] => return Ok(new_null_array(&DataType::Null, union.len())),
            [_] => return Ok(members.remove(0)),
            [Int32, Int64] | [Int64, Int32] => Int64,
            [Float32, Float64] | [Float64, Float32] => Float64,
            _ => {
                let (fields, parts) =
                    named((0..).map(|it| format!("member{it}")).zip(members).collect());
                return Ok(Arc::new(StructArray::try_new(fields, parts, Some(is_set.into()))?));
            }
        };
        let (first, second) = (cast(&members[0], &wider)?, cast(&members[1], &wider)?);
        Ok(zip(&is_not_null(&first)?, &first, &second)?)
    }
}

fn named(parts: Vec<(String, ArrayRef)>) -> (Fields, Vec<ArrayRef>) {
    let fields = parts.iter().map(|(name, it)| Field::new(name, it.data_type().clone(), true));
    (fields.collect(), parts.into_iter().map(|it| it.1).collect())
}

fn cast(values: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(values, to, &CastOptions { safe: false, ..CastOptions::default() })
}

fn is_ancient(values: &dyn Array) -> bool {
    match values.data_type() {
        DataType::Date32 => {
            min(values.as_primitive::<Date32Type>()).is_some_and(|it| it < FIRST_SURE_DAY)
        }
        DataType::Timestamp(_, Some(_)) => min(values.as_primitive::<TimestampMicrosecondType>())
            .is_some_and(|it| it < FIRST_SURE_INSTANT),
        _ => false,
    }
}

fn simplify(schema: &mut Json) {
    match schema {
        Json::Array(parts) => parts.iter_mut().for_each(simplify),
        Json::Object(members) => {
            members.retain(|key, it| {
                key != "logicalType" || LOGICAL_TYPES.iter().any(|own| it == own)
            });
            // A record is read with its own schema, so no default is ever used. Many are invalid.
            members.remove("default");
            members.values_mut().for_each(simplify);
        }
        _ => {}
    }
}

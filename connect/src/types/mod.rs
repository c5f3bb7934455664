//! Spark's types as messages. The metadata of a field within a column is not kept.
//!
//! - `text`: a type as JSON or as DDL.

mod text;

use arrow::datatypes::{DataType, IntervalUnit};
use batchctl_functions::Nullability;
use batchctl_functions::types::{self, IntervalField};
use batchctl_sql::plan::{Column, Description, Type};

pub(crate) use self::text::{parse, to_ddl, type_as_ddl};
use crate::error::{Error, Exception, Result, required};
use crate::proto;
use crate::proto::data_type::{self as kinds, Kind};

const DEFAULT_COLLATION: &str = "UTF8_BINARY";

/// The digits of a second that a `TIME` has.
const TIME_PRECISION: i32 = 6;

/// Spark numbers the units of each kind of interval from 0.
const YEAR_MONTH_UNITS: &[IntervalField] = IntervalField::ALL.split_at(2).0;
const DAY_TIME_UNITS: &[IntervalField] = IntervalField::ALL.split_at(2).1;

/// The type is canonical. The nullability is that of its parts.
#[recursive::recursive]
pub(crate) fn decode(message: &proto::DataType) -> Result<(Type, Nullability)> {
    let mut parts = Vec::new();
    let mut part = |message: &proto::DataType, is_nullable: bool| {
        let (of_type, nullability) = decode(message)?;
        if of_type.interval_fields.is_some() {
            let name = types::column_type_name(&of_type.data_type, of_type.interval_fields);
            return Err(Error::unsupported(format!("{name} inside an array, a map or a struct")));
        }
        parts.push(Nullability { is_never_null: !is_nullable, ..nullability });
        Ok(of_type.data_type)
    };
    let data_type = match required(&message.kind, "type")? {
        Kind::Null(_) => DataType::Null,
        Kind::Binary(_) => types::BINARY,
        Kind::Boolean(_) => types::BOOLEAN,
        Kind::Byte(_) => types::TINYINT,
        Kind::Short(_) => types::SMALLINT,
        Kind::Integer(_) => types::INT,
        Kind::Long(_) => types::BIGINT,
        Kind::Float(_) => types::FLOAT,
        Kind::Double(_) => types::DOUBLE,
        Kind::Decimal(it) => decimal(it.precision.unwrap_or(10), it.scale.unwrap_or(0))?,
        Kind::String(kinds::String { collation, .. })
            if !collation.is_empty() && !collation.eq_ignore_ascii_case(DEFAULT_COLLATION) =>
        {
            return Err(Error::unsupported(format!("the collation {collation}")));
        }
        Kind::String(_) | Kind::Char(_) | Kind::VarChar(_) => types::STRING,
        Kind::Date(_) => types::DATE,
        Kind::Timestamp(_) => types::timestamp(),
        Kind::TimestampNtz(_) => types::TIMESTAMP_NTZ,
        Kind::Time(it) => match it.precision.unwrap_or(TIME_PRECISION) {
            TIME_PRECISION => types::TIME,
            other => return Err(Error::unsupported(format!("the type TIME({other})"))),
        },
        Kind::CalendarInterval(_) => types::CALENDAR_INTERVAL,
        Kind::YearMonthInterval(it) => {
            return interval(types::YEAR_MONTH, YEAR_MONTH_UNITS, it.start_field, it.end_field);
        }
        Kind::DayTimeInterval(it) => {
            return interval(types::DAY_TIME, DAY_TIME_UNITS, it.start_field, it.end_field);
        }
        Kind::Variant(_) => types::variant(),
        Kind::Array(it) => {
            types::array_of(part(required(&it.element_type, "element type")?, it.contains_null)?)
        }
        Kind::Map(it) => types::map_of(
            part(required(&it.key_type, "key type")?, false)?,
            part(required(&it.value_type, "value type")?, it.value_contains_null)?,
        ),
        Kind::Struct(whole) => {
            let fields = whole.fields.iter().map(|it| {
                Ok((&it.name, part(required(&it.data_type, "field type")?, it.nullable)?))
            });
            types::struct_of(fields.collect::<Result<Vec<_>>>()?)
        }
        Kind::Unparsed(it) => return decode(&parse(&it.data_type_string)?),
        Kind::Udt(_) => return Err(Error::unsupported("a user-defined type")),
        Kind::Geometry(_) => return Err(Error::unsupported("the type GEOMETRY")),
        Kind::Geography(_) => return Err(Error::unsupported("the type GEOGRAPHY")),
        Kind::TimestampNtzNanos(_) | Kind::TimestampLtzNanos(_) => {
            return Err(Error::unsupported("a timestamp with nanoseconds"));
        }
    };
    Ok((data_type.into(), Nullability { is_never_null: false, parts }))
}

pub(crate) fn decimal(precision: i32, scale: i32) -> Result<DataType> {
    if !(1..=types::MAX_PRECISION.into()).contains(&precision) || !(0..=precision).contains(&scale)
    {
        return Err(Exception::Analysis.because(format!(
            "DECIMAL({precision},{scale}) needs a precision from 1 to 38, and a scale up to that"
        )));
    }
    Ok(DataType::Decimal128(precision as u8, scale as i8))
}

fn interval(
    data_type: DataType,
    units: &[IntervalField],
    start: Option<i32>,
    end: Option<i32>,
) -> Result<(Type, Nullability)> {
    let (first, last) = (start.unwrap_or(0), end.or(start).unwrap_or(units.len() as i32 - 1));
    let own = units.get(first as usize..=last as usize).unwrap_or_default();
    let Some((first, last)) = own.first().zip(own.last()) else {
        return Err(Exception::Analysis.because("an interval type has units that do not exist"));
    };
    let interval_fields = (own != units).then_some((*first, *last));
    Ok((Type { data_type, interval_fields }, Nullability::default()))
}

/// The fields of a struct.
pub(crate) fn decode_schema(message: &proto::DataType) -> Result<Vec<Column>> {
    let column = |field: &kinds::StructField| {
        let (of_type, parts) = decode(required(&field.data_type, "field type")?)?;
        let nullability = Nullability { is_never_null: !field.nullable, ..parts };
        Ok(Column { name: field.name.clone(), of_type, nullability })
    };
    match required(&message.kind, "type")? {
        Kind::Struct(whole) => whole.fields.iter().map(column).collect(),
        Kind::Unparsed(it) => decode_schema(&parse(&it.data_type_string)?),
        _ => Err(Exception::Analysis.because(format!(
            "a schema is a struct or a list of columns, and this is {}",
            types::sql_name(&decode(message)?.0.data_type)
        ))),
    }
}

pub(crate) fn encode_schema(columns: &[Column]) -> Result<proto::DataType> {
    let fields = columns.iter().map(|it| field(&it.name, &it.of_type, &it.nullability));
    Ok(struct_of(fields.collect::<Result<_>>()?))
}

pub(crate) fn encode_description(rows: &Description) -> Result<proto::DataType> {
    let fields = rows.columns.iter().zip(&rows.metadata).map(|(it, json)| {
        let metadata = json.as_deref().map(Into::into);
        Ok(kinds::StructField { metadata, ..field(&it.name, &it.of_type, &it.nullability)? })
    });
    Ok(struct_of(fields.collect::<Result<_>>()?))
}

fn struct_of(fields: Vec<kinds::StructField>) -> proto::DataType {
    proto::DataType { kind: Some(Kind::Struct(kinds::Struct { fields, ..Default::default() })) }
}

fn field(name: &str, of_type: &Type, nullability: &Nullability) -> Result<kinds::StructField> {
    Ok(kinds::StructField {
        name: name.into(),
        data_type: Some(encode(of_type, nullability)?),
        nullable: !nullability.is_never_null,
        metadata: None,
    })
}

/// The type need not be canonical.
#[recursive::recursive]
pub(crate) fn encode(of_type: &Type, nullability: &Nullability) -> Result<proto::DataType> {
    let data_type = &types::canonical(&of_type.data_type);
    let part = |place, it: &DataType| {
        encode(&it.clone().into(), &nullability.part(place)).map(|it| Some(Box::new(it)))
    };
    let kind = if let Some(element) = types::element_of(data_type) {
        Kind::Array(Box::new(kinds::Array {
            element_type: part(0, element)?,
            contains_null: !nullability.part(0).is_never_null,
            ..Default::default()
        }))
    } else if let Some((key, value)) = types::entry_of(data_type) {
        Kind::Map(Box::new(kinds::Map {
            key_type: part(0, key)?,
            value_type: part(1, value)?,
            value_contains_null: !nullability.part(1).is_never_null,
            ..Default::default()
        }))
    } else if let Some(fields) = types::fields_of(data_type) {
        let fields = fields.iter().enumerate().map(|(place, it)| {
            field(it.name(), &it.data_type().clone().into(), &nullability.part(place))
        });
        return Ok(struct_of(fields.collect::<Result<_>>()?));
    } else {
        atomic_kind(data_type, of_type.interval_fields)?
    };
    Ok(proto::DataType { kind: Some(kind) })
}

fn atomic_kind(data_type: &DataType, fields: Option<types::IntervalFields>) -> Result<Kind> {
    let numbers = |units: &[IntervalField]| {
        let (first, last) = fields.unwrap_or((units[0], units[units.len() - 1]));
        [first, last].map(|it| Some(it as i32 - units[0] as i32))
    };
    Ok(match data_type {
        DataType::Null => Kind::Null(Default::default()),
        DataType::Binary => Kind::Binary(Default::default()),
        DataType::Boolean => Kind::Boolean(Default::default()),
        DataType::Int8 => Kind::Byte(Default::default()),
        DataType::Int16 => Kind::Short(Default::default()),
        DataType::Int32 => Kind::Integer(Default::default()),
        DataType::Int64 => Kind::Long(Default::default()),
        DataType::Float32 => Kind::Float(Default::default()),
        DataType::Float64 => Kind::Double(Default::default()),
        DataType::Decimal128(precision, scale) => Kind::Decimal(kinds::Decimal {
            precision: Some((*precision).into()),
            scale: Some((*scale).into()),
            ..Default::default()
        }),
        DataType::Utf8View => Kind::String(kinds::String {
            collation: DEFAULT_COLLATION.into(),
            ..Default::default()
        }),
        DataType::Date32 => Kind::Date(Default::default()),
        DataType::Timestamp(_, Some(_)) => Kind::Timestamp(Default::default()),
        DataType::Timestamp(_, None) => Kind::TimestampNtz(Default::default()),
        DataType::Time32(_) | DataType::Time64(_) => {
            Kind::Time(kinds::Time { precision: Some(TIME_PRECISION), ..Default::default() })
        }
        DataType::Interval(IntervalUnit::YearMonth) => {
            let [start_field, end_field] = numbers(YEAR_MONTH_UNITS);
            let units = kinds::YearMonthInterval { start_field, end_field, ..Default::default() };
            Kind::YearMonthInterval(units)
        }
        DataType::Duration(_) => {
            let [start_field, end_field] = numbers(DAY_TIME_UNITS);
            let units = kinds::DayTimeInterval { start_field, end_field, ..Default::default() };
            Kind::DayTimeInterval(units)
        }
        DataType::Interval(_) => Kind::CalendarInterval(Default::default()),
        _ if types::is_variant(data_type) => Kind::Variant(Default::default()),
        _ => {
            let name = types::sql_name(data_type);
            return Err(Error::unsupported(format!("a DataFrame with a column of type {name}")));
        }
    })
}

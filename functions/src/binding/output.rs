//! What a kernel may give for one row: a value, an `Option` of one, or a `Result` of either.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, BinaryBuilder, BooleanBuilder, NullBufferBuilder, StringViewBuilder,
    make_array,
};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, IntervalMonthDayNano, i256};
use datafusion::common::{Result, exec_err};

use crate::Condition;

/// Why one row has no value. In [`Mode::Try`](super::Mode::Try) it is NULL for either reason.
#[derive(Debug)]
pub(crate) enum RowError {
    /// It fails the job in ANSI mode, and is NULL otherwise.
    Ansi(String),
    /// It fails the job whether ANSI mode is on or off.
    Always(String),
    /// One of those, which Spark has a name for.
    Named(Condition, Box<RowError>),
}

impl RowError {
    pub(crate) fn of(self, condition: Condition) -> Self {
        Self::Named(condition, Box::new(self))
    }

    /// Whether it fails the job with ANSI mode off.
    pub(super) fn is_always(&self) -> bool {
        match self {
            Self::Ansi(_) => false,
            Self::Always(_) => true,
            Self::Named(_, error) => error.is_always(),
        }
    }

    pub(super) fn into_message(self) -> String {
        match self {
            Self::Ansi(message) | Self::Always(message) => message,
            Self::Named(_, error) => error.into_message(),
        }
    }
}

pub(crate) trait Output {
    type Builder;

    fn builder(rows: usize) -> Self::Builder;

    /// Adds nothing if it fails.
    fn append(self, builder: &mut Self::Builder) -> Result<(), RowError>;

    fn append_null(builder: &mut Self::Builder);

    fn finish(builder: Self::Builder, data_type: &DataType) -> Result<ArrayRef>;
}

macro_rules! output_natives {
    ($($native:ty),*) => {$(
        impl Output for $native {
            type Builder = (Vec<Self>, NullBufferBuilder);

            fn builder(rows: usize) -> Self::Builder {
                (Vec::with_capacity(rows), NullBufferBuilder::new(rows))
            }

            #[inline]
            fn append(self, (values, nulls): &mut Self::Builder) -> Result<(), RowError> {
                values.push(self);
                nulls.append_non_null();
                Ok(())
            }

            fn append_null((values, nulls): &mut Self::Builder) {
                values.push(Self::default());
                nulls.append_null();
            }

            fn finish((values, mut nulls): Self::Builder, data_type: &DataType) -> Result<ArrayRef> {
                if data_type.primitive_width() != Some(size_of::<Self>()) {
                    return exec_err!("a kernel gave {} for {data_type}", stringify!($native));
                }
                let data = ArrayData::builder(data_type.clone()).len(values.len()).nulls(nulls.finish());
                Ok(make_array(data.add_buffer(Buffer::from_vec(values)).build()?))
            }
        }
    )*};
}

output_natives!(i8, i16, i32, i64, i128, i256, f32, f64, IntervalMonthDayNano);

macro_rules! output_with {
    ($builder:ty = $new:expr; $($value:ty),*) => {$(
        impl Output for $value {
            type Builder = $builder;

            fn builder(rows: usize) -> Self::Builder {
                $new(rows)
            }

            #[inline]
            fn append(self, builder: &mut Self::Builder) -> Result<(), RowError> {
                builder.append_value(self);
                Ok(())
            }

            fn append_null(builder: &mut Self::Builder) {
                builder.append_null();
            }

            fn finish(mut builder: Self::Builder, _: &DataType) -> Result<ArrayRef> {
                Ok(Arc::new(builder.finish()))
            }
        }
    )*};
}

output_with!(BooleanBuilder = BooleanBuilder::with_capacity; bool);
output_with!(StringViewBuilder = StringViewBuilder::with_capacity; &str, String, Cow<'_, str>);
output_with!(BinaryBuilder = |rows| BinaryBuilder::with_capacity(rows, 0); &[u8], Vec<u8>);

macro_rules! output_wrapped {
    ($($wrapper:ty: |$value:ident, $builder:ident| $append:expr;)*) => {$(
        impl<T: Output> Output for $wrapper {
            type Builder = T::Builder;

            fn builder(rows: usize) -> Self::Builder {
                T::builder(rows)
            }

            #[inline]
            fn append(self, $builder: &mut Self::Builder) -> Result<(), RowError> {
                let $value = self;
                $append
            }

            fn append_null(builder: &mut Self::Builder) {
                T::append_null(builder);
            }

            fn finish(builder: Self::Builder, data_type: &DataType) -> Result<ArrayRef> {
                T::finish(builder, data_type)
            }
        }
    )*};
}

output_wrapped! {
    Option<T>: |value, builder| match value {
        Some(value) => value.append(builder),
        None => {
            T::append_null(builder);
            Ok(())
        }
    };
    Result<T, RowError>: |value, builder| value?.append(builder);
}

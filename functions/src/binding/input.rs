//! What a kernel reads: its arguments for one batch, each a column or a constant.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Datum, StringViewArray, UInt32Array,
};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Field, IntervalMonthDayNano, i256};
use datafusion::common::{Result, exec_err, internal_datafusion_err};
use datafusion::logical_expr::{ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF};

use super::Mode;
use super::output::{Output, RowError};
use crate::Zone;

pub(crate) struct Input<'a> {
    /// How many values to give. It is never 0.
    pub rows: usize,
    pub result: &'a DataType,
    pub mode: Mode,
    pub zone: &'a Zone,
    pub arguments: Vec<Argument>,
}

pub(crate) struct Argument {
    /// A constant has one.
    pub values: ArrayRef,
    pub is_constant: bool,
}

impl Datum for Argument {
    fn get(&self) -> (&dyn Array, bool) {
        (&self.values, self.is_constant)
    }
}

/// A Rust type in which a kernel can read an argument's values. Dates and year-month intervals are
/// `i32`, timestamps and day-time intervals `i64`, and decimals their unscaled `i128`.
pub(crate) trait Readable<'a>: Sized {
    type Values;

    fn values(array: &'a dyn Array) -> Option<Self::Values>;

    fn at(values: &Self::Values, index: usize) -> Self;
}

macro_rules! read_natives {
    ($($native:ty),*) => {$(
        impl Readable<'_> for $native {
            type Values = ScalarBuffer<Self>;

            fn values(array: &dyn Array) -> Option<Self::Values> {
                let data = array.to_data();
                let fits = data.data_type().primitive_width() == Some(size_of::<Self>());
                fits.then(|| ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len()))
            }

            #[inline]
            fn at(values: &Self::Values, index: usize) -> Self {
                values[index]
            }
        }
    )*};
}

read_natives!(i8, i16, i32, i64, i128, i256, f32, f64, IntervalMonthDayNano);

macro_rules! read_arrays {
    ($($value:ty: $array:ty = $downcast:ident),*) => {$(
        impl<'a> Readable<'a> for $value {
            type Values = &'a $array;

            fn values(array: &'a dyn Array) -> Option<Self::Values> {
                array.$downcast()
            }

            #[inline]
            fn at(values: &Self::Values, index: usize) -> Self {
                values.value(index)
            }
        }
    )*};
}

read_arrays!(
    bool: BooleanArray = as_boolean_opt,
    &'a str: StringViewArray = as_string_view_opt,
    &'a [u8]: BinaryArray = as_binary_opt
);

/// One argument, read row by row.
pub(crate) struct Column<'a, T: Readable<'a>> {
    values: T::Values,
    nulls: Option<&'a NullBuffer>,
    /// No bit is set for a constant, so that every row reads its one value.
    mask: usize,
}

impl<'a, T: Readable<'a>> Column<'a, T> {
    #[inline]
    pub(crate) fn get(&self, row: usize) -> Option<T> {
        let index = row & self.mask;
        self.nulls.is_none_or(|it| it.is_valid(index)).then(|| T::at(&self.values, index))
    }
}

macro_rules! maps {
    ($($method:ident($($column:ident: $type:ident = $position:literal),*);)*) => {$(
        /// Calls `compute` for each row that has no NULL among these first arguments. The others are NULL.
        pub(crate) fn $method<'s, $($type: Readable<'s>,)* O: Output>(
            &'s self,
            mut compute: impl FnMut($($type),*) -> O,
        ) -> Result<ArrayRef> {
            $(let $column = self.column::<$type>($position)?;)*
            self.build(|row| Some(compute($($column.get(row)?),*)))
        }
    )*};
}

impl<'a> Input<'a> {
    pub(super) fn new(
        arguments: &[ColumnarValue],
        rows: usize,
        result: &'a DataType,
        mode: Mode,
        zone: &'a Zone,
    ) -> Result<Self> {
        let argument = |it: &ColumnarValue| {
            let is_constant = matches!(it, ColumnarValue::Scalar(_));
            Ok(Argument { values: it.to_array(1)?, is_constant })
        };
        let arguments = arguments.iter().map(argument).collect::<Result<_>>()?;
        Ok(Self { rows, result, mode, zone, arguments })
    }

    /// An input in the same mode and zone, whose only argument is `values`.
    pub(crate) fn over<'b>(&'b self, values: &ArrayRef, result: &'b DataType) -> Input<'b> {
        let arguments = vec![Argument { values: values.clone(), is_constant: false }];
        Input { rows: values.len(), result, mode: self.mode, zone: self.zone, arguments }
    }

    /// An argument with one value for each row, even if it is a constant.
    pub(crate) fn array(&self, position: usize) -> Result<ArrayRef> {
        let Argument { values, is_constant } = &self.arguments[position];
        match *is_constant && self.rows > 1 {
            true => Ok(take(values, &UInt32Array::from_value(0, self.rows), None)?),
            false => Ok(values.clone()),
        }
    }

    pub(crate) fn column<'s, T: Readable<'s>>(&'s self, position: usize) -> Result<Column<'s, T>> {
        let Argument { values, is_constant } = &self.arguments[position];
        let misfit = || internal_datafusion_err!("argument {position} is {}", values.data_type());
        let mask = if *is_constant { 0 } else { usize::MAX };
        Ok(Column { values: T::values(values).ok_or_else(misfit)?, nulls: values.nulls(), mask })
    }

    /// The result, from what `compute` gives for each row.
    pub(crate) fn build<O: Output>(&self, mut compute: impl FnMut(usize) -> O) -> Result<ArrayRef> {
        let mut builder = O::builder(self.rows);
        for row in 0..self.rows {
            if let Err(error) = compute(row).append(&mut builder) {
                self.tolerate(error)?;
                O::append_null(&mut builder);
            }
        }
        O::finish(builder, self.result)
    }

    /// Fails the job, unless this mode makes a NULL of the error.
    pub(crate) fn tolerate(&self, error: RowError) -> Result<()> {
        match (error, self.mode) {
            (_, Mode::Try) => Ok(()),
            (error, Mode::Legacy) if !error.is_always() => Ok(()),
            (RowError::Named(condition, error), _) => Err(condition.error(error.into_message())),
            (error, _) => exec_err!("{}", error.into_message()),
        }
    }

    maps! {
        map(a: A = 0);
        map2(a: A = 0, b: B = 1);
        map3(a: A = 0, b: B = 1, c: C = 2);
        map4(a: A = 0, b: B = 1, c: C = 2, d: D = 3);
    }

    /// Has one of DataFusion's functions compute the result from the same arguments.
    pub(crate) fn delegate(&self, function: &ScalarUDF) -> Result<ArrayRef> {
        let argument = |it: &Argument| match it.is_constant {
            true => datafusion::common::ScalarValue::try_from_array(&it.values, 0)
                .map(ColumnarValue::Scalar),
            false => Ok(ColumnarValue::Array(it.values.clone())),
        };
        let args = self.arguments.iter().map(argument).collect::<Result<Vec<_>>>()?;
        let arg_fields: Vec<_> =
            args.iter().map(|it| Arc::new(Field::new("", it.data_type(), true))).collect();
        let scalar_arguments = &Vec::from_iter(args.iter().map(|it| match it {
            ColumnarValue::Scalar(value) => Some(value),
            ColumnarValue::Array(_) => None,
        }));
        let return_field = function.return_field_from_args(ReturnFieldArgs {
            arg_fields: &arg_fields,
            scalar_arguments,
        })?;
        let (number_rows, config_options) = (self.rows, Arc::default());
        let call =
            ScalarFunctionArgs { args, arg_fields, number_rows, return_field, config_options };
        Ok(cast(&function.invoke_with_args(call)?.into_array(self.rows)?, self.result)?)
    }
}

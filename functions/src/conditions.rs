//! Spark's names for errors, by which a program tells one from another.

use std::fmt::Display;

use datafusion::common::DataFusionError;

/// The class of the exception that Spark raises.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExceptionClass {
    Analysis,
    Arithmetic,
    ArrayIndex,
    DateTime,
    IllegalArgument,
    NumberFormat,
    /// `SparkRuntimeException`.
    Runtime,
    /// `SparkException`.
    Spark,
}

macro_rules! conditions {
    ($($class:ident { $($condition:ident = $name:literal, $state:literal;)* })*) => {
        /// One of Spark's error conditions, in one class of exception.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Condition {
            $($($condition,)*)*
        }

        impl Condition {
            /// What stands for it in a job's failure. Journals keep it, so it must not change.
            pub fn code(self) -> &'static str {
                match self {
                    $($(Self::$condition => stringify!($condition),)*)*
                }
            }

            pub fn from_code(code: &str) -> Option<Self> {
                match code {
                    $($(stringify!($condition) => Some(Self::$condition),)*)*
                    _ => None,
                }
            }

            /// Its class, and Spark's name for it.
            pub fn in_spark(self) -> (ExceptionClass, &'static str) {
                match self {
                    $($(Self::$condition => (ExceptionClass::$class, $name),)*)*
                }
            }

            /// The SQLSTATE of the conditions that Spark gives this name.
            pub fn sql_state_of(name: &str) -> Option<&'static str> {
                let all = [$($(($name, $state),)*)*];
                all.into_iter().find(|(own, _)| *own == name).map(|(_, state)| state)
            }
        }
    };
}

conditions! {
    Analysis {
        AmbiguousColumn = "AMBIGUOUS_COLUMN_REFERENCE", "42702";
        AmbiguousName = "AMBIGUOUS_REFERENCE", "42704";
        ColumnCountsDiffer = "NUM_COLUMNS_MISMATCH", "42826";
        ColumnOfOtherFrame = "CANNOT_RESOLVE_DATAFRAME_COLUMN", "42704";
        ColumnTypesDiffer = "INCOMPATIBLE_COLUMN_TYPE", "42825";
        ImpossibleCast = "DATATYPE_MISMATCH.CAST_WITHOUT_SUGGESTION", "42K09";
        MissingAggregation = "MISSING_AGGREGATION", "42803";
        MissingGroupBy = "MISSING_GROUP_BY", "42803";
        MissingOver = "WINDOW_FUNCTION_WITHOUT_OVER_CLAUSE", "42601";
        NestedAggregate = "NESTED_AGGREGATE_FUNCTION", "42607";
        NoFields = "INVALID_EXTRACT_BASE_FIELD_TYPE", "42000";
        NotBoolean = "DATATYPE_MISMATCH.FILTER_NOT_BOOLEAN", "42K09";
        OperandTypesDiffer = "DATATYPE_MISMATCH.BINARY_OP_DIFF_TYPES", "42K09";
        TypesDiffer = "DATATYPE_MISMATCH.DATA_DIFF_TYPES", "42K09";
        UnknownColumn = "UNRESOLVED_COLUMN.WITH_SUGGESTION", "42703";
        UnknownField = "FIELD_NOT_FOUND", "42704";
        UnknownFunction = "UNRESOLVED_ROUTINE", "42883";
        UnknownJoinColumn = "UNRESOLVED_USING_COLUMN_FOR_JOIN", "42703";
        WrongArgumentCount = "WRONG_NUM_ARGS.WITHOUT_SUGGESTION", "42605";
        WrongType = "DATATYPE_MISMATCH.UNEXPECTED_INPUT_TYPE", "42K09";
    }
    Arithmetic {
        CastOverflow = "CAST_OVERFLOW", "22003";
        DatetimeOverflow = "DATETIME_OVERFLOW", "22008";
        DecimalOverflow = "NUMERIC_VALUE_OUT_OF_RANGE.WITH_SUGGESTION", "22003";
        DivideByZero = "DIVIDE_BY_ZERO", "22012";
        IntervalDividedByZero = "INTERVAL_DIVIDED_BY_ZERO", "22012";
        Overflow = "ARITHMETIC_OVERFLOW", "22003";
        RemainderByZero = "REMAINDER_BY_ZERO", "22012";
        SmallOverflow = "BINARY_ARITHMETIC_OVERFLOW", "22003";
    }
    ArrayIndex {
        InvalidIndex = "INVALID_ARRAY_INDEX", "22003";
        InvalidElementIndex = "INVALID_ARRAY_INDEX_IN_ELEMENT_AT", "22003";
    }
    DateTime {
        FieldOutOfBounds = "DATETIME_FIELD_OUT_OF_BOUNDS.WITHOUT_SUGGESTION", "22023";
        InvalidDatetime = "CAST_INVALID_INPUT", "22018";
        InvalidZone = "INVALID_TIMEZONE", "22009";
        UnparsedTimestamp = "CANNOT_PARSE_TIMESTAMP", "22007";
    }
    IllegalArgument {
        InvalidDayOfWeek = "ILLEGAL_DAY_OF_WEEK", "22009";
        InvalidEncodedText = "CONVERSION_INVALID_INPUT", "22018";
        InvalidInterval = "INVALID_INTERVAL_FORMAT.UNMATCHED_FORMAT_STRING", "22006";
        InvalidUrl = "INVALID_URL", "22P02";
        NumberUnlikeFormat = "INVALID_FORMAT.MISMATCH_INPUT", "42601";
        UndecodableUrl = "CANNOT_DECODE_URL", "22546";
    }
    NumberFormat {
        InvalidNumber = "CAST_INVALID_INPUT", "22018";
    }
    Runtime {
        DuplicatedMapKey = "DUPLICATED_MAP_KEY", "23505";
        IndexOfZero = "INVALID_INDEX_OF_ZERO", "22003";
        InvalidBoolean = "CAST_INVALID_INPUT", "22018";
        InvalidVariantCast = "INVALID_VARIANT_CAST", "22023";
        MergeCardinality = "MERGE_CARDINALITY_VIOLATION", "23K01";
        NullMapKey = "NULL_MAP_KEY", "2200E";
        UserRaised = "USER_RAISED_EXCEPTION", "P0001";
    }
    Spark {
        MalformedRecord = "MALFORMED_RECORD_IN_PARSING.WITHOUT_SUGGESTION", "22023";
    }
}

/// An error that has a condition, as it travels within a [`DataFusionError`].
#[derive(Debug)]
pub struct Raised {
    pub condition: Condition,
    pub message: String,
}

impl Display for Raised {
    fn fmt(&self, to: &mut std::fmt::Formatter) -> std::fmt::Result {
        to.write_str(&self.message)
    }
}

impl std::error::Error for Raised {}

impl Raised {
    pub fn within(error: &DataFusionError) -> Option<&Self> {
        let first: &(dyn std::error::Error + 'static) = error;
        std::iter::successors(Some(first), |it| (*it).source()).find_map(|it| it.downcast_ref())
    }
}

impl Condition {
    pub fn error(self, message: impl Display) -> DataFusionError {
        DataFusionError::External(Box::new(Raised {
            condition: self,
            message: message.to_string(),
        }))
    }

    /// `error`, with this condition if it has the condition `old`.
    pub fn in_place_of(self, old: Self, error: DataFusionError) -> DataFusionError {
        match Raised::within(&error) {
            Some(raised) if raised.condition == old => self.error(raised),
            _ => error,
        }
    }
}

/// As `plan_err!` and `exec_err!`, with the name of a [`Condition`] first.
#[macro_export]
macro_rules! raise {
    ($condition:ident, $($message:tt)*) => {
        Err($crate::Condition::$condition.error(format!($($message)*)))
    };
}

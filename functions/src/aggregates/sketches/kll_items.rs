//! The three types of item that a KLL sketch may have.

use arrow::datatypes::DataType;
use datasketches::kll::{KllFloat, KllValue};

use crate::aggregates::fold::Reader;
use crate::binding::{Output, Readable};
use crate::cast::{double_text, float_text};
use crate::types::{BIGINT, DOUBLE, FLOAT};

/// The type of a sketch's items.
pub(super) trait Item: KllValue + Ord + Send + Sync + 'static {
    const WORD: &str;
    const FOLD: &str;
    const KERNELS: [&str; 5];
    const TYPE: DataType;
    /// What Java calls the items.
    const JAVA: &str;
    type Native: Output + for<'a> Readable<'a>;

    /// `None` for NaN.
    fn new(value: Self::Native) -> Option<Self>;
    /// From a `BIGINT` or a `DOUBLE`.
    fn of_row(row: Reader) -> Option<Self>;
    fn native(&self) -> Self::Native;
    fn text(&self) -> String;
}

macro_rules! item {
    ($own:ty, $native:ty, $word:literal, $type:ident, $java:expr, $read:ident, $new:expr, $text:expr) => {
        impl Item for $own {
            const WORD: &str = $word;
            const FOLD: &str = concat!("batchctl_kll_sketch_", $word);
            const KERNELS: [&str; 5] = [
                concat!("kll_sketch_get_n_", $word),
                concat!("kll_sketch_to_string_", $word),
                concat!("kll_sketch_merge_", $word),
                concat!("kll_sketch_get_quantile_", $word),
                concat!("kll_sketch_get_rank_", $word),
            ];
            const TYPE: DataType = $type;
            const JAVA: &str = $java;
            type Native = $native;

            fn new(value: $native) -> Option<Self> {
                $new(value)
            }

            fn of_row(mut row: Reader) -> Option<Self> {
                $new(row.$read() as $native)
            }

            fn native(&self) -> $native {
                let value: &$native = self;
                *value
            }

            fn text(&self) -> String {
                $text(self.native())
            }
        }
    };
}

item!(i64, i64, "bigint", BIGINT, "Longs", integer, Some, |it: i64| it.to_string());
item!(
    KllFloat<f32>,
    f32,
    "float",
    FLOAT,
    "Floats",
    double,
    |it| KllFloat::<f32>::new(it).ok(),
    float_text
);
item!(
    KllFloat<f64>,
    f64,
    "double",
    DOUBLE,
    "Doubles",
    double,
    |it| KllFloat::<f64>::new(it).ok(),
    double_text
);

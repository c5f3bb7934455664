//! Each function's rule, by name.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::facts::Facts;
use super::{Nullability, collections, scalars};

pub(crate) type Rule = fn(&Facts) -> Nullability;

const NEVER_NULL: &str = "<=> equal_null isnull isnotnull isnan is_variant_null typeof collation \
    hash xxhash64 e pi rand randn random uuid monotonically_increasing_id spark_partition_id \
    curdate current_date current_time current_timestamp current_timezone localtime localtimestamp \
    now #current_catalog #current_schema current_catalog current_database current_path current_schema current_user session_user \
    user version schema_of_csv schema_of_json schema_of_xml \
    count count_if count_min_sketch approx_count_distinct regr_count bitmap_and_agg bitmap_construct_agg \
    bitmap_or_agg schema_of_variant_agg \
    row_number rank dense_rank percent_rank cume_dist ntile";

/// These are NULL only where an argument is. Many others are too, but Spark does not say so.
const STRICT: &str = "and or not ! in & | ^ ~ << >> >>> bitwise_not shiftleft shiftright \
    shiftrightunsigned bit_count bit_get getbit abs negative positive unary_minus atan2 hypot pow \
    power nanvl bin hex uniform randstr bitmap_bit_position bitmap_bucket_number bitmap_count \
    ascii base64 bit_length btrim char char_length character_length chr crc32 \
    find_in_set from_base32 ilike initcap instr lcase left len length levenshtein like lower lpad \
    ltrim md5 octet_length overlay regexp regexp_count regexp_extract regexp_extract_all \
    regexp_instr regexp_like regexp_replace repeat replace rlike rpad rtrim sha sha1 soundex space \
    str_to_map substr substring substring_index to_base32 to_char to_number to_varchar \
    translate trim ucase unbase64 upper \
    date_literal time_literal timestamp_literal timestamp_ntz_literal interval_literal \
    interval_range_literal interval_units_literal \
    add_months convert_timezone date_add date_diff date_format date_from_unix_date date_part \
    date_sub dateadd datediff datepart day dayname dayofmonth dayofweek dayofyear extract \
    from_utc_timestamp hour last_day make_dt_interval make_ym_interval minute month monthname \
    months_between quarter second time_bucket timediff timestamp_micros timestamp_millis \
    timestampadd timestampdiff to_utc_timestamp unix_date unix_micros unix_millis unix_seconds \
    weekday weekofyear year \
    array_join array_position array_size from_csv is_valid_variant parse_json schema_of_variant \
    to_variant_object variant_array_append variant_insert variant_set variant_strip_nulls";

/// With ANSI mode off, these give NULL where they would fail.
const STRICT_IF_ANSI: &str = "make_date make_interval make_timestamp make_timestamp_ltz \
    make_timestamp_ntz to_unix_timestamp unix_timestamp";

/// Each of these is one cast, or one call of another function, whose rule therefore holds.
const MADE_OF_OTHERS: &str = "case decode nvl2 zeroifnull nullifzero bigint binary boolean date \
    decimal double float int smallint string timestamp tinyint";

const SHARED: [(&str, Rule); 5] = [
    (NEVER_NULL, |_| Nullability::NEVER),
    (STRICT, |it| it.strict()),
    (STRICT_IF_ANSI, |it| it.strict().provided(it.is_ansi)),
    (MADE_OF_OTHERS, as_bound),
    ("time_windows", as_bound),
];

static RULES: LazyLock<HashMap<&str, Rule>> = LazyLock::new(|| {
    let mut rules = HashMap::new();
    for (names, rule) in SHARED.iter().chain(scalars::RULES).chain(collections::RULES) {
        for name in names.split(' ') {
            assert!(rules.insert(name, *rule).is_none(), "{name} has two rules of nullability");
        }
    }
    rules
});

/// `None` for a function that may give NULL anywhere.
pub(crate) fn rule_of(name: &str) -> Option<Rule> {
    match name.split_once('_').map(|it| it.0) {
        // The binders of DataFrames' own functions say where these give NULL.
        _ if name.starts_with("frame.") => Some(as_bound),
        Some("hll" | "kll" | "theta" | "tuple") => match name.contains("_agg") {
            true => Some(|_| Nullability::NEVER),
            false => Some(of_sketches),
        },
        _ => RULES.get(name).copied(),
    }
}

/// An array of quantiles or of ranks holds no NULL.
fn of_sketches(facts: &Facts) -> Nullability {
    facts.strict().with_parts(facts.result.data_type.is_nested().then_some(Nullability::NEVER))
}

fn as_bound(facts: &Facts) -> Nullability {
    facts.result.nullability.clone()
}

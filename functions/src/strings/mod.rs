//! Functions of strings and binaries.
//!
//! - `slicing`: lengths, substrings and trimming. `joining`: concatenation, padding and repetition.
//! - `searching`: finding and replacing plain text. `characters`: case, masks and checksums.
//! - `like`: SQL's patterns. `regexp`: the functions of regular expressions.
//! - `java_regex`: Java's regular expressions.
//! - `distances`: how alike two strings are.
//! - `encodings`: character sets, Base64, Base32 and hex. `ciphers`: AES and HMAC. `urls`: URLs.
//! - `printf`, `format_number` and `number_pictures`: three kinds of format. `digits`: rounding for them.
//! - `session`: the user, the version and the path.
//! - `sequence`: what strings and binaries have in common. `writing`: building results.

mod characters;
mod ciphers;
mod digits;
mod distances;
mod encodings;
mod format_number;
mod java_regex;
mod joining;
mod like;
mod number_pictures;
mod printf;
mod regexp;
mod searching;
mod sequence;
mod session;
mod slicing;
mod urls;
mod writing;

use crate::binding::{Registry, Value};

pub(crate) fn register(registry: &mut Registry) {
    characters::register(registry);
    ciphers::register(registry);
    distances::register(registry);
    encodings::register(registry);
    format_number::register(registry);
    joining::register(registry);
    like::register(registry);
    number_pictures::register(registry);
    printf::register(registry);
    regexp::register(registry);
    searching::register(registry);
    session::register(registry);
    slicing::register(registry);
    urls::register(registry);
    registry.function("current_catalog", |call| {
        call.expect_count(0..=0)?;
        Ok(Value::literal("spark_catalog"))
    });
    // A session gives these the names that `USE` has chosen.
    registry.function("#current_catalog", |call| {
        let [name] = call.take()?;
        Ok(name.named("current_catalog()"))
    });
    registry.function("#current_schema", |call| {
        let [name] = call.take()?;
        Ok(name.named("current_schema()"))
    });
    registry.function("current_database current_schema", |call| {
        call.expect_count(0..=0)?;
        Ok(Value::literal("default").named("current_schema()"))
    });
}

/// The text of a string that is the same for every row, and not NULL.
fn constant_text(value: &Value) -> Option<String> {
    Some(value.constant()?.try_as_str()??.to_owned())
}

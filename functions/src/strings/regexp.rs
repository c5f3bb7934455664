//! The functions of regular expressions.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListBuilder, StringViewBuilder};
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::functions::regex as datafusion_regex;

use super::constant_text;
use super::java_regex::{Pattern, Patterns, Replacement};
use super::sequence::Sequence;
use super::writing::{Budget, Latest, write_strings};
use crate::binding::{Call, Input, Registry, RowError, Value};
use crate::types::{BIGINT, BOOLEAN, INT, STRING, array_of};

pub(super) fn register(registry: &mut Registry) {
    registry.function("rlike regexp regexp_like", |call| {
        if call.name == "regexp_like" && call.arguments.len() == 3 {
            return bind_datafusion(call, "regexp_like_with_flags", &[STRING; 3], BOOLEAN);
        }
        let name = format!("{}({})", call.name.to_uppercase(), call.argument_names.join(", "));
        Ok(bind(call, "rlike", &[], BOOLEAN)?.named(name))
    });
    registry.function("regexp_replace", bind_replace);
    registry.function("regexp_extract", |call| {
        call.default(2, 1);
        bind(call, "regexp_extract", &[INT], STRING)
    });
    registry.function("regexp_extract_all", |call| {
        call.default(2, 1);
        bind(call, "regexp_extract_all", &[INT], array_of(STRING))
    });
    registry.function("regexp_substr", |call| bind(call, "regexp_substr", &[], STRING));
    registry.function("regexp_count", |call| match call.arguments.len() {
        ..=2 => bind(call, "regexp_count", &[], INT),
        _ => bind_datafusion(call, "regexp_count_from", &[STRING, STRING, BIGINT, STRING], BIGINT),
    });
    registry.function("regexp_instr", |call| {
        if call.arguments.len() > 3 {
            let parameters = [STRING, STRING, BIGINT, BIGINT, STRING, BIGINT];
            return bind_datafusion(call, "regexp_instr_from", &parameters, BIGINT);
        }
        call.default(2, 0);
        bind(call, "regexp_instr", &[INT], INT)
    });
    registry.function("split", |call| {
        call.default(2, -1);
        bind(call, "split", &[INT], array_of(STRING))
    });
    register_kernels(registry);
}

fn register_kernels(registry: &mut Registry) {
    registry.kernel("rlike", |input| {
        let mut patterns = Patterns::default();
        input.map2(|text, pattern| patterns.get(pattern)?.is_match(text))
    });
    registry.kernel("regexp_replace", replace);
    registry.kernel("regexp_extract", |input| {
        let mut patterns = Patterns::default();
        input.map3(|text, pattern, group| {
            let first = extract(patterns.get(pattern)?, text, group).next();
            first.unwrap_or(Ok(""))
        })
    });
    registry.kernel("regexp_extract_all", |input| {
        build_lists(input, |pattern, text, group, found| {
            extract(pattern, text, group).try_for_each(|it| it.map(|it| found.push(it)))
        })
    });
    registry.kernel("regexp_substr", |input| {
        let mut patterns = Patterns::default();
        input.map2(|text, pattern| {
            let first = extract(patterns.get(pattern)?, text, 0).next().transpose();
            first.map(|it| it.filter(|it| !it.is_empty()))
        })
    });
    registry.kernel("regexp_count", |input| {
        let mut patterns = Patterns::default();
        input.map2(|text, pattern| {
            extract(patterns.get(pattern)?, text, 0).try_fold(0, |count, it| it.map(|_| count + 1))
        })
    });
    // Spark gives the start of the whole match, whichever group is asked for.
    registry.kernel("regexp_instr", |input| {
        let mut patterns = Patterns::default();
        input.map3(|text: &str, pattern, _: i32| {
            let first = patterns.get(pattern)?.search(text, false).advance();
            first.map(|it| it.map_or(0, |it| text[..it.start].units() as i32 + 1))
        })
    });
    registry.kernel("split", |input| build_lists(input, split));
    registry.kernel("regexp_like_with_flags", |it| it.delegate(&datafusion_regex::regexp_like()));
    registry.kernel("regexp_count_from", |it| it.delegate(&datafusion_regex::regexp_count()));
    registry.kernel("regexp_instr_from", |it| it.delegate(&datafusion_regex::regexp_instr()));
    registry.kernel("regexp_replace_with_flags", |input| {
        input.delegate(&datafusion_regex::regexp_replace())
    });
}

/// The arguments are a text, a pattern and then `others`.
fn bind(call: &mut Call, kernel: &str, others: &[DataType], result: DataType) -> Result<Value> {
    let arguments = call.take_as(&[&[STRING, STRING], others].concat())?;
    if let Some(pattern) = constant_text(&arguments[1]) {
        Pattern::new(&pattern).map_err(|message| plan_datafusion_err!("{message}"))?;
    }
    call.kernel(kernel, arguments, result)
}

/// A form that only DataFusion has. It keeps DataFusion's meaning and its syntax of patterns.
fn bind_datafusion(
    call: &mut Call,
    kernel: &str,
    parameters: &[DataType],
    result: DataType,
) -> Result<Value> {
    let arguments = call.take_as(parameters.get(..call.arguments.len()).unwrap_or(parameters))?;
    call.kernel(kernel, arguments, result)
}

fn bind_replace(call: &mut Call) -> Result<Value> {
    call.expect_count(3..=4)?;
    call.default(3, 1);
    if constant_text(&call.arguments[3]).is_some_and(|it| it.chars().all(char::is_alphabetic)) {
        return bind_datafusion(call, "regexp_replace_with_flags", &[STRING; 4], STRING);
    }
    let position = call.coerce(call.arguments[3].clone(), &INT)?;
    if let ScalarValue::Int32(Some(position @ ..=0)) = call.constant(&position)? {
        return plan_err!("regexp_replace needs a position of 1 or more, and is given {position}");
    }
    bind(call, "regexp_replace", &[STRING, INT], STRING)
}

fn replace(input: &Input) -> Result<ArrayRef> {
    let (texts, sources) = (input.column::<&str>(0)?, input.column::<&str>(1)?);
    let (templates, positions) = (input.column::<&str>(2)?, input.column::<i32>(3)?);
    let (mut patterns, mut replacement) = (Patterns::default(), Latest::new());
    write_strings(input, |row, result| {
        let (text, source, template) = (texts.get(row)?, sources.get(row)?, templates.get(row)?);
        let (kept, rest) = text.split_at(text.offset(positions.get(row)?.max(1) as usize - 1));
        result.push_str(kept);
        Some(patterns.get(source).and_then(|pattern| {
            if rest.is_empty() && positions.get(row) != Some(1) {
                return Ok(());
            }
            let parse = |_| Replacement::new(template, pattern);
            // An empty text points at no page, which makes `memcmp` take a hundred nanoseconds.
            let key = (source, Some(template).filter(|it| !it.is_empty()));
            replace_all(pattern, rest, replacement.get(key, parse), result)
        }))
    })
}

/// A bad replacement is an error only where there is a match.
fn replace_all(
    pattern: &Pattern,
    text: &str,
    replacement: &Result<Replacement, String>,
    result: &mut String,
) -> Result<(), RowError> {
    let mut search = pattern.search(text, replacement.as_ref().is_ok_and(Replacement::has_groups));
    let mut copied = 0;
    while let Some(found) = search.advance()? {
        result.push_str(&text[copied..found.start]);
        replacement.as_ref().map_err(|it| RowError::Always(it.clone()))?.write(&search, result);
        Budget::default().spend(result.len())?;
        copied = found.end;
    }
    result.push_str(&text[copied..]);
    Ok(())
}

/// One group of each match. It is empty if it took no part in the match.
fn extract<'a>(
    pattern: &Pattern,
    text: &'a str,
    group: i32,
) -> impl Iterator<Item = Result<&'a str, RowError>> {
    let (mut search, count) = (pattern.search(text, group != 0), pattern.groups());
    std::iter::from_fn(move || {
        Some(search.advance().transpose()?.and_then(|_| match usize::try_from(group) {
            Ok(group) if group <= count => Ok(search.group(group)),
            _ => Err(RowError::Always(format!(
                "there is no group {group}: the pattern has {count}, and 0 is the whole match"
            ))),
        }))
    })
}

/// A `limit` above 0 is the most pieces. The last then has all the rest.
fn split<'a>(
    pattern: &Pattern,
    text: &'a str,
    limit: i32,
    pieces: &mut Vec<&'a str>,
) -> Result<(), RowError> {
    let (mut search, mut start) = (pattern.search(text, false), 0);
    while (limit <= 0 || pieces.len() + 1 < limit as usize)
        && let Some(found) = search.advance()?
    {
        // An empty match gives no empty first piece, and an empty pattern no empty last one.
        if found.end > 0 && !(pattern.is_empty() && found.end == text.len()) {
            pieces.push(&text[start..found.start]);
            start = found.end;
        }
    }
    pieces.push(&text[start..]);
    Ok(())
}

/// For a function of a text, a pattern and a number, whose `find` gives a row's strings.
fn build_lists(
    input: &Input,
    find: impl for<'a> Fn(&Pattern, &'a str, i32, &mut Vec<&'a str>) -> Result<(), RowError>,
) -> Result<ArrayRef> {
    let (texts, sources, numbers) = (input.column(0)?, input.column(1)?, input.column(2)?);
    let (mut patterns, mut found, mut budget) =
        (Patterns::default(), Vec::new(), Budget::default());
    let mut lists = ListBuilder::with_capacity(StringViewBuilder::new(), input.rows);
    for row in 0..input.rows {
        let arguments = texts.get(row).zip(sources.get(row)).zip(numbers.get(row));
        let outcome = arguments.map(|((text, source), number)| {
            found.clear();
            find(patterns.get(source)?, text, number, &mut found)?;
            budget.spend(found.len())
        });
        match outcome {
            Some(Ok(())) => lists.append_value(found.iter().map(Some)),
            Some(Err(error)) => {
                input.tolerate(error)?;
                lists.append_null();
            }
            None => lists.append_null(),
        }
    }
    Ok(Arc::new(lists.finish()))
}

//! Aggregates that give one of their values: the least, the first, the commonest, and so on.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::functions_aggregate::bool_and_or::{bool_and_udaf, bool_or_udaf};
use datafusion::functions_aggregate::first_last::{first_value_udaf, last_value_udaf};
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_window::nth_value::{first_value_udwf, last_value_udwf};

use super::bytes::{expect_order, from_bytes, normalised, row_bytes, to_bytes, with_one_nan};
use super::clauses::{Clauses, Takes};
use super::fold::{Fold, Reader, Writer, settings};
use super::windows::value_of_row;
use crate::binding::{Call, Registry, Value};

pub(super) fn register(registry: &mut Registry) {
    registry.aggregate("min max", &[], extreme);
    registry.aggregate(
        "first first_value any_value last last_value",
        &[Takes::IgnoreNulls],
        at_end,
    );
    registry.aggregate("min_by max_by", &[], |call, clauses| {
        call.expect_count(2..=3)?;
        if call.arguments.len() == 3 {
            return super::top::bind(call, clauses);
        }
        let [value, key] = call.take()?;
        let key = row_bytes(call, vec![key], call.name == "min_by")?;
        clauses.is_distinct = false;
        let chosen = clauses.fold::<Greatest>([to_bytes(call, value.clone(), true)?, key])?;
        from_bytes(call, chosen, &value)
    });
    registry.aggregate("mode", &[Takes::WithinGroup], mode);
}

fn extreme(call: &mut Call, clauses: &mut Clauses) -> Result<Value> {
    let [value] = call.take()?;
    expect_order(call, &value)?;
    clauses.is_distinct = false;
    // DataFusion's min and max of booleans allocate an accumulator for each group.
    let function = match (call.name, value.data_type == DataType::Boolean && clauses.over.is_none())
    {
        ("min", true) => bool_and_udaf(),
        ("min", false) => min_udaf(),
        (_, true) => bool_or_udaf(),
        (_, false) => max_udaf(),
    };
    let comparable = with_one_nan(call, value.clone())?;
    if value.data_type.is_nested() || value.data_type.is_null() {
        let chosen = clauses.apply(function, [to_bytes(call, comparable, false)?])?;
        return from_bytes(call, chosen, &value);
    }
    Ok(value.with_expr(clauses.apply(function, [comparable])?.expr))
}

/// The value of an argument that must be `true` or `false`.
fn flag(call: &Call, value: &Value) -> Result<bool> {
    match call.constant(value)? {
        ScalarValue::Boolean(Some(flag)) => Ok(flag),
        _ => call.wrong_type(value, "true or false"),
    }
}

fn at_end(call: &mut Call, clauses: &mut Clauses) -> Result<Value> {
    call.expect_count(1..=2)?;
    if let Some(ignores_nulls) = call.arguments.get(1) {
        clauses.ignores_nulls |= flag(call, ignores_nulls)?;
    }
    call.argument_names.truncate(1);
    clauses.is_distinct = false;
    let (value, is_last) = (call.arguments.remove(0), call.name.starts_with("last"));
    if !clauses.order_by.is_empty() {
        let function = if is_last { last_value_udaf() } else { first_value_udaf() };
        return Ok(value.with_expr(clauses.apply_in_order(call, function, [value.clone()])?.expr));
    } else if let (Some(over), None) = (&clauses.over, &clauses.filter) {
        let function = if is_last { last_value_udwf() } else { first_value_udwf() };
        return Ok(value_of_row(over, function, &value, [], clauses.ignores_nulls));
    }
    let bytes = [to_bytes(call, value.clone(), !clauses.ignores_nulls)?];
    let chosen = if is_last { clauses.fold::<Last>(bytes) } else { clauses.fold::<First>(bytes) };
    from_bytes(call, chosen?, &value)
}

/// Of several that are equally common it gives the least, unless the order is descending.
fn mode(call: &mut Call, clauses: &mut Clauses) -> Result<Value> {
    let (value, prefers_greatest) = match (&call.arguments[..], &clauses.order_by[..]) {
        ([value], []) => (value.clone(), false),
        ([value, is_deterministic], []) => {
            let name = format!("mode() WITHIN GROUP (ORDER BY {} DESC)", value.name);
            let own = flag(call, is_deterministic)?.then_some(name);
            clauses.name = own.or(Some(format!("mode({})", value.name)));
            (value.clone(), false)
        }
        ([], [key]) => {
            let direction = if key.is_descending { "" } else { " DESC" };
            let name = format!("mode() WITHIN GROUP (ORDER BY {}{direction})", key.value.name);
            clauses.name = Some(name);
            (call.canonical(key.value.clone())?, key.is_descending)
        }
        _ => return plan_err!("mode takes a value, or WITHIN GROUP (ORDER BY value) in its place"),
    };
    expect_order(call, &value)?;
    let bytes = to_bytes(call, normalised(call, value.clone())?, false)?;
    let preference = settings(vec![1; prefers_greatest.into()]);
    from_bytes(call, clauses.fold::<Commonest>([bytes, preference])?, &value)
}

/// No value's bytes are empty, so empty bytes stand for no row.
#[derive(Debug, Clone, Default)]
pub(super) struct AtEnd<const IS_LAST: bool>(Vec<u8>);

pub(super) type First = AtEnd<false>;
pub(super) type Last = AtEnd<true>;

impl<const IS_LAST: bool> Fold for AtEnd<IS_LAST> {
    const NAME: &str = if IS_LAST { "batchctl_last" } else { "batchctl_first" };

    fn add(&mut self, value: &[u8], _: &[u8]) {
        if IS_LAST || self.0.is_empty() {
            value.clone_into(&mut self.0);
        }
    }

    fn merge(&mut self, state: Reader) {
        self.add(state.0, &[]);
    }

    fn save(&self, state: &mut Vec<u8>) {
        state.extend(&self.0);
    }

    fn heap_bytes(&self) -> usize {
        self.0.capacity()
    }
}

/// The value of the last row that has the greatest key.
#[derive(Debug, Clone, Default)]
pub(super) struct Greatest {
    value: Vec<u8>,
    key: Vec<u8>,
}

impl Fold for Greatest {
    const NAME: &str = "batchctl_max_by";
    const ARGUMENTS: usize = 2;

    fn add(&mut self, value: &[u8], key: &[u8]) {
        if *key >= *self.key {
            value.clone_into(&mut self.value);
            key.clone_into(&mut self.key);
        }
    }

    fn merge(&mut self, mut state: Reader) {
        self.add(state.chunk(), state.0);
    }

    fn save(&self, state: &mut Vec<u8>) {
        if !self.key.is_empty() {
            state.chunk(&self.value);
            state.extend(&self.key);
        }
    }

    fn finish(&self, _: Reader, result: &mut Vec<u8>) -> Result<()> {
        result.extend(&self.value);
        Ok(())
    }

    fn heap_bytes(&self) -> usize {
        self.value.capacity() + self.key.capacity()
    }
}

/// It has settings only if the greatest value wins a tie.
#[derive(Debug, Clone, Default)]
pub(super) struct Commonest {
    counts: HashMap<Box<[u8]>, i64>,
    bytes: usize,
}

impl Commonest {
    fn count(&mut self, value: &[u8], times: i64) {
        if let Some(count) = self.counts.get_mut(value) {
            *count += times;
        } else {
            self.counts.insert(value.into(), times);
            self.bytes += value.len();
        }
    }
}

impl Fold for Commonest {
    const NAME: &str = "batchctl_mode";
    const GROWS: bool = true;

    fn add(&mut self, value: &[u8], _: &[u8]) {
        self.count(value, 1);
    }

    fn merge(&mut self, mut state: Reader) {
        while state.has_more() {
            self.count(state.chunk(), state.integer());
        }
    }

    fn save(&self, state: &mut Vec<u8>) {
        for (value, count) in &self.counts {
            state.chunk(value);
            state.integer(*count);
        }
    }

    fn finish(&self, settings: Reader, result: &mut Vec<u8>) -> Result<()> {
        let most = self.counts.values().max();
        let tied = self.counts.iter().filter(|(_, count)| Some(*count) == most).map(|it| it.0);
        result.extend(
            if settings.has_more() { tied.max() } else { tied.min() }.into_iter().flatten(),
        );
        Ok(())
    }

    fn heap_bytes(&self) -> usize {
        self.bytes + self.counts.capacity() * size_of::<(Box<[u8]>, i64)>()
    }
}

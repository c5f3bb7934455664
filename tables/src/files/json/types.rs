//! What tasks learn of the values under each key, and the types that follow from it.

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::ops::Range;

use arrow::datatypes::{DataType, Field, Fields};
use batchctl_job::engine::fold_case;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::gaps::KeyId;
use super::keys::{KeyCache, find_key};
use super::reader::Reader;
use super::shape::{Shape, Shapes};
use super::tape::{Kind, NON_FINITE, Tokens};
use crate::PinnedFile;
use crate::files::text::{Column, Declarations, NumberDigits, ReadError, Reporter, is_placeholder};

/// No struct is inferred with more fields than this, or deeper than this. That keeps a summary
/// small where objects serve as maps.
const MAX_FIELDS: usize = 10_000;
const MAX_DEPTH: usize = 50;

/// A summary of some consecutive pieces of a table's files.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Summary(Keys);

/// A tally for each key, in the order in which the keys first came.
type Keys = IndexMap<String, Values>;

/// A tally of the values in one place: a column, a field of it, or the items of its arrays.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Values {
    /// Then nothing is inferred.
    #[serde(skip)]
    is_declared: bool,
    /// That of their key, on the tape that is being read.
    #[serde(skip)]
    key_id: KeyId,
    /// How many had each form, in the order in which the forms first came.
    forms: Vec<(Form, u64)>,
    has_boolean: bool,
    has_number: bool,
    /// A string other than a placeholder and the likes of `"NaN"`, which are numbers among numbers.
    has_text: bool,
    /// The first string that stands for no value, as `"n/a"` and `""` do.
    placeholder: Option<String>,
    has_quoted_non_finite: bool,
    digits: NumberDigits,
    items: Option<Box<Values>>,
    keys: Keys,
    /// It is past [`MAX_FIELDS`] or [`MAX_DEPTH`], so what is inside it is not tallied.
    is_too_complex: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Form {
    Scalar,
    Array,
    Object,
}

impl Summary {
    /// Adds the lines of a piece that have these shapes, or nothing if the piece cannot be read.
    pub(crate) fn add_piece(
        &mut self,
        (file, bytes): (&PinnedFile, Range<u64>),
        shapes: &Shapes,
        reporter: &mut Reporter,
    ) -> Result<(), ReadError> {
        let mut reader = Reader::open(file, bytes)?;
        let (mut keys, mut column_shapes) = (Keys::new(), KeyCache::new());
        let mut see_line = |tokens: Tokens, object| {
            for (key, value) in tokens.members(object).take_while(|_| !shapes.is_empty()) {
                let shape = column_shapes.get(tokens, key, |key| shapes.of_column(key));
                let checked = shape.check(tokens, value);
                checked.map_err(|error| format!("column {:.100}{error}", tokens.text(key)))?;
            }
            see_members(&mut keys, tokens, object, 0, |key| shapes.is_declared(key));
            Ok(0)
        };
        while let Some((batch, _)) = reader.next_batch(&mut see_line)? {
            reporter.add_batch(&batch)?;
        }
        reporter.report.line_breaks = reader.line_breaks();
        self.merge(Self(keys));
        Ok(())
    }

    /// Adds the pieces that come after these in the table.
    pub(crate) fn merge(&mut self, later: Self) {
        merge_keys(&mut self.0, later.0);
    }

    /// If the values in some place differ in form: `shapes`, with the form that most have there.
    /// Only then is it known which lines are the bad ones, so the table is summarised again.
    pub(crate) fn with_commonest_shapes(&self, shapes: &Shapes) -> Option<Shapes> {
        let mut shapes = shapes.clone();
        shapes.commonest = mixed_shapes(&self.0);
        (!shapes.commonest.is_empty()).then_some(shapes)
    }

    /// With `defers_doubt`, placeholders among numbers are left for the scans that meet them to report.
    pub(crate) fn columns(&self, declared: &Declarations, defers_doubt: bool) -> Vec<Column> {
        let column = |(key, values): (&String, &Values)| {
            if let Some(declared) = declared.get(key) {
                return Column::declared(key, declared);
            }
            let mut doubts = Doubts { defers: defers_doubt, ..Doubts::default() };
            let data_type = match values.data_type(key, &mut doubts) {
                DataType::Null | DataType::Utf8 => DataType::Utf8View,
                other => other,
            };
            let Doubts { doubt, deferred_doubt, .. } = doubts;
            Column { doubt, deferred_doubt, ..Column::inferred(key, data_type) }
        };
        // A declared key matches in any case, so all its spellings are one column.
        let mut seen = BTreeSet::new();
        let is_first = |(key, _): &(&String, &Values)| {
            declared.get(key).is_none() || seen.insert(fold_case(key))
        };
        self.0.iter().filter(is_first).map(column).collect()
    }
}

#[inline]
fn see_members(
    keys: &mut Keys,
    tokens: Tokens,
    object: u32,
    depth: usize,
    is_declared: impl Fn(&str) -> bool,
) {
    let mut expected = 0;
    for (key, value) in tokens.members(object) {
        let found = find_key(keys, (tokens, key), &mut expected, |it| &mut it.key_id);
        let index = found.unwrap_or_else(|| {
            let key = tokens.text(key);
            let values = Values { is_declared: is_declared(&key), ..Values::default() };
            keys.insert_full(key.to_string(), values).0
        });
        keys[index].see(tokens, value, depth);
    }
}

fn merge_keys(keys: &mut Keys, later: Keys) {
    for (key, values) in later {
        keys.entry(key).or_default().merge(values);
    }
}

fn mixed_shapes(keys: &Keys) -> BTreeMap<String, Shape> {
    let mixed = keys.iter().filter(|(_, values)| values.is_mixed());
    mixed.map(|(key, values)| (key.clone(), values.commonest_shape())).collect()
}

/// The first reason of each kind why a column's type is not clear.
#[derive(Default)]
struct Doubts {
    defers: bool,
    doubt: Option<String>,
    deferred_doubt: Option<String>,
}

impl Values {
    #[inline(always)]
    fn see(&mut self, tokens: Tokens, value: u32, depth: usize) {
        let mut form = Form::Scalar;
        match tokens.kind(value) {
            _ if self.is_declared => return,
            Kind::Null => return,
            Kind::Array | Kind::Object => form = self.see_nested(tokens, value, depth + 1),
            // No other scalar can change the type of text.
            _ if self.has_text => {}
            Kind::Boolean => self.has_boolean = true,
            Kind::Number => {
                self.has_number = true;
                self.digits.see(tokens.raw(value));
            }
            Kind::NonFinite => {
                self.has_number = true;
                self.digits.see_non_finite();
            }
            Kind::String | Kind::Escaped => self.see_string(tokens.raw(value)),
        }
        self.count(form, 1);
    }

    fn see_string(&mut self, raw: &str) {
        if NON_FINITE.contains(&raw) {
            self.has_quoted_non_finite = true;
            self.digits.see_non_finite();
        } else if raw.is_empty() || is_placeholder(raw) {
            self.placeholder.get_or_insert_with(|| format!("{raw:.100}"));
        } else {
            self.has_text = true;
        }
    }

    /// `depth` is that of what is inside the value.
    #[inline(never)]
    fn see_nested(&mut self, tokens: Tokens, value: u32, depth: usize) -> Form {
        let form = if tokens.kind(value) == Kind::Array { Form::Array } else { Form::Object };
        self.is_too_complex |= depth > MAX_DEPTH;
        if self.is_too_complex {
            return form;
        }
        if form == Form::Array {
            let items = self.items.get_or_insert_default();
            tokens.items(value).for_each(|item| items.see(tokens, item, depth));
        } else {
            see_members(&mut self.keys, tokens, value, depth, |_| false);
            self.limit_fields();
        }
        form
    }

    fn limit_fields(&mut self) {
        if self.is_too_complex || self.keys.len() > MAX_FIELDS {
            (self.is_too_complex, self.keys, self.items) = (true, Keys::new(), None);
        }
    }

    #[inline]
    fn count(&mut self, form: Form, more: u64) {
        match self.forms.iter_mut().find(|(known, _)| *known == form) {
            Some((_, count)) => *count += more,
            None => self.forms.push((form, more)),
        }
    }

    fn merge(&mut self, later: Self) {
        later.forms.into_iter().for_each(|(form, count)| self.count(form, count));
        self.has_boolean |= later.has_boolean;
        self.has_number |= later.has_number;
        self.has_text |= later.has_text;
        self.placeholder = self.placeholder.take().or(later.placeholder);
        self.has_quoted_non_finite |= later.has_quoted_non_finite;
        self.digits.merge(later.digits);
        if let Some(items) = later.items {
            self.items.get_or_insert_default().merge(*items);
        }
        merge_keys(&mut self.keys, later.keys);
        self.is_too_complex |= later.is_too_complex;
        self.limit_fields();
    }

    /// Whether the values here, or somewhere inside, differ in form, so that no type holds them all.
    fn is_mixed(&self) -> bool {
        self.forms.len() > 1 || self.keys.values().chain(self.items.as_deref()).any(Self::is_mixed)
    }

    /// Of two that are as common, the one that came first.
    fn commonest_form(&self) -> Option<Form> {
        self.forms.iter().rev().max_by_key(|(_, count)| *count).map(|(form, _)| *form)
    }

    fn commonest_shape(&self) -> Shape {
        match self.commonest_form() {
            Some(Form::Scalar) => Shape::Scalar,
            Some(Form::Array) => {
                Shape::List(self.items.as_deref().map_or(Shape::Any, Self::commonest_shape).into())
            }
            Some(Form::Object) => Shape::Struct(mixed_shapes(&self.keys)),
            None => Shape::Any,
        }
    }

    fn data_type(&self, path: &str, doubts: &mut Doubts) -> DataType {
        match (self.commonest_form(), &self.items) {
            (None, _) => DataType::Null,
            _ if self.is_too_complex => {
                doubts.doubt.get_or_insert(format!(
                    "{path} has over {MAX_FIELDS} different keys, or is nested over {MAX_DEPTH} deep; give the column's type in the source's `schema`, such as map(varchar, varchar)"
                ));
                DataType::Null
            }
            (Some(Form::Array), Some(items)) => {
                DataType::new_list(items.data_type(&format!("{path}[]"), doubts), true)
            }
            (Some(Form::Object), _) => {
                let fields = self.keys.iter().map(|(key, values)| {
                    Field::new(key, values.data_type(&format!("{path}.{key}"), doubts), true)
                });
                DataType::Struct(fields.collect::<Fields>())
            }
            _ => self.scalar_type(path, doubts),
        }
    }

    fn scalar_type(&self, path: &str, doubts: &mut Doubts) -> DataType {
        let has_numbers = self.has_number || self.has_quoted_non_finite;
        if self.has_text || self.has_boolean && (has_numbers || self.placeholder.is_some()) {
            return DataType::Utf8;
        } else if !self.has_number {
            return if self.has_boolean { DataType::Boolean } else { DataType::Utf8 };
        }
        if let Some(placeholder) = &self.placeholder {
            let doubt = format!(
                "{path} has {placeholder:?} among numbers, which as text would sort 9 after 10; declare it varchar in the source's `schema` and use try_cast, or declare it a number and set a quarantine"
            );
            if !doubts.defers {
                doubts.doubt.get_or_insert(doubt);
                return DataType::Utf8;
            }
            doubts.deferred_doubt.get_or_insert(doubt);
        }
        if self.digits.are_bigints() {
            return DataType::Int64;
        }
        self.digits.data_type().unwrap_or_else(|reason| {
            doubts.doubt.get_or_insert(format!("in {path}, {reason}"));
            DataType::Float64
        })
    }
}

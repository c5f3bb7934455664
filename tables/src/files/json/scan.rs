//! Parsing the columns of a split of a JSON Lines file.

use std::collections::BTreeSet;
use std::ops::Range;

use arrow::array::ArrayRef;
use batchctl_job::engine::fold_case;
use serde::{Deserialize, Serialize};

use super::arrays::ArrayBuilder;
use super::keys::{FieldMatch, FieldNames, KeyCache};
use super::reader::Reader;
use super::shape::{Shape, Shapes};
use super::tape::MISSING;
use crate::PinnedFile;
use crate::files::text::{Batch, Column, ReadError};

/// What planning has learnt of a table's files, besides their columns.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ScanRules {
    pub(crate) shapes: Shapes,
    /// If the `schema` is taken to be full: the folded names of all of the table's columns.
    pub(crate) known_keys: Option<BTreeSet<String>>,
}

/// What a scan does with one key of a line.
struct KeyRule {
    shape: Shape,
    column: Option<FieldMatch>,
    /// No column has it, although the job is to have all of the table's data.
    is_lost: bool,
}

/// Reads one split.
pub(crate) struct Scanner {
    reader: Reader,
    rules: ScanRules,
    names: FieldNames,
    keys: KeyCache<KeyRule>,
    /// For each row of the last batch, the token of its value in each column.
    values: Vec<u32>,
}

impl Scanner {
    /// With `needs_all_columns`, it fails at a key that the `schema` lacks. Otherwise it skips it.
    pub(crate) fn open(
        rules: &ScanRules,
        (columns, needs_all_columns): (&[Column], bool),
        (file, split): (&PinnedFile, Range<u64>),
    ) -> Result<Self, ReadError> {
        let known_keys = rules.known_keys.clone().filter(|_| needs_all_columns);
        Ok(Self {
            reader: Reader::open(file, split)?,
            rules: ScanRules { shapes: rules.shapes.clone(), known_keys },
            names: FieldNames::new(columns.iter().map(|it| (&it.name, it.is_declared))),
            keys: KeyCache::new(),
            values: Vec::new(),
        })
    }

    /// Once all batches have been read, how many line breaks the split has.
    pub(crate) fn line_breaks(&self) -> u64 {
        self.reader.line_breaks()
    }

    /// Takes the same columns as [`open`](Self::open).
    pub(crate) fn next_batch(
        &mut self,
        columns: &[Column],
    ) -> Result<Option<(Batch<'_>, Vec<ArrayRef>)>, ReadError> {
        let Self { reader, rules, names, keys, values } = self;
        let has_work = !columns.is_empty() || !rules.shapes.is_empty();
        let (mut good_rows, mut lost) = (0, None);
        values.clear();
        let batch = reader.next_batch(|tokens, object| {
            let (first_value, mut lost_key) = (values.len(), None);
            values.resize(first_value + columns.len(), MISSING);
            for (key_token, value) in tokens.members(object).take_while(|_| has_work) {
                let rule = keys.get(tokens, key_token, |key| KeyRule {
                    shape: rules.shapes.of_column(key),
                    column: names.find(key),
                    is_lost: rules
                        .known_keys
                        .as_ref()
                        .is_some_and(|it| !it.contains(&fold_case(key))),
                });
                let checked = rule.shape.check(tokens, value);
                checked
                    .map_err(|error| format!("column {:.100}{error}", tokens.text(key_token)))?;
                if let Some(column) = rule.column {
                    column.assign(&mut values[first_value..], value);
                } else if rule.is_lost {
                    lost_key = Some(key_token);
                }
            }
            if let (None, Some(key)) = (&lost, lost_key) {
                lost = Some((good_rows, tokens.text(key).into_owned()));
            }
            good_rows += 1;
            Ok(first_value)
        })?;
        let Some((mut batch, tape)) = batch else { return Ok(None) };
        if let Some((row, key)) = lost {
            let message = format!(
                "it has a key {key:.100}, which the source's `schema` does not name, though it names all keys of the first lines; declare that key too, or select the columns by name"
            );
            return Err(batch.error_at(batch.rows[row].span.start, message));
        }
        let arrays = batch.parse_columns(columns, |batch, index| {
            let Column { data_type, is_declared, .. } = &columns[index];
            let builder =
                ArrayBuilder { tokens: tape.over(&batch.text), is_declared: *is_declared };
            let column: Vec<_> =
                batch.rows.iter().map(|it| values[it.first_value + index]).collect();
            Ok(builder.build(&column, data_type)?)
        })?;
        Ok(Some((batch, arrays)))
    }
}

//! Which delete files apply to a data file.
//!
//! Positions apply to files of their own commit and older ones, and keys only to older ones. Both
//! apply within their partition, except that keys of no partition apply everywhere. A deletion
//! vector takes the place of all other positions for its file.

use std::collections::HashMap;
use std::sync::Arc;

use iceberg::spec::PrimitiveLiteral;

use super::files::{Content, LoggedFile};
use crate::files::delete_files::FILE_PATH_ID;

/// The id of a spec, and a value for each of its fields.
type Partition = (i32, Vec<Option<PrimitiveLiteral>>);

/// A delete file is given by its index in `files`.
pub(super) struct DeleteIndex<'a> {
    files: &'a [Arc<LoggedFile>],
    by_data_file: HashMap<&'a str, Vec<usize>>,
    by_partition: HashMap<Partition, Vec<usize>>,
    global: Vec<usize>,
}

impl<'a> DeleteIndex<'a> {
    pub(super) fn new(files: &'a [Arc<LoggedFile>]) -> Self {
        let (by_data_file, by_partition) = (HashMap::new(), HashMap::new());
        let mut index = Self { files, by_data_file, by_partition, global: Vec::new() };
        for (place, file) in files.iter().enumerate() {
            match only_data_file(file) {
                Some(location) => index.by_data_file.entry(location).or_default().push(place),
                None if is_global(file) => index.global.push(place),
                None => index.by_partition.entry(partition(file)).or_default().push(place),
            }
        }
        index
    }

    /// Those that may delete rows of `data`.
    pub(super) fn applying_to(&self, data: &LoggedFile) -> Vec<usize> {
        let own = self.by_data_file.get(data.location.as_str());
        let candidates = own.into_iter().chain(self.by_partition.get(&partition(data))).flatten();
        let mut found: Vec<_> = candidates.chain(&self.global).copied().collect();
        found.retain(|it| may_apply(&self.files[*it], data));
        if found.iter().any(|it| matches!(self.files[*it].content, Content::Vector { .. })) {
            found.retain(|it| !matches!(self.files[*it].content, Content::Positions { .. }));
        }
        found
    }

    /// A number that the delete files of one partition share, or `None` for a global one.
    pub(super) fn scope(&self, file: &LoggedFile) -> Option<usize> {
        self.by_partition.get(&partition(file)).filter(|_| !is_global(file))?.first().copied()
    }
}

fn is_global(file: &LoggedFile) -> bool {
    matches!(file.content, Content::Keys { .. }) && file.spec.is_unpartitioned()
}

/// Equal for two files of one partition, even if its column was promoted between them.
fn partition(file: &LoggedFile) -> Partition {
    let widened = |value: &Option<PrimitiveLiteral>| match value {
        Some(PrimitiveLiteral::Int(it)) => Some(PrimitiveLiteral::Long((*it).into())),
        Some(PrimitiveLiteral::Float(it)) => Some(PrimitiveLiteral::Double(f64::from(it.0).into())),
        other => other.clone(),
    };
    (file.spec.spec_id(), file.partition.iter().map(widened).collect())
}

fn only_data_file(file: &LoggedFile) -> Option<&str> {
    match &file.content {
        Content::Vector { data_file, .. } | Content::Positions { data_file: Some(data_file) } => {
            Some(data_file)
        }
        Content::Positions { data_file: None } => {
            named_files(file).filter(|(first, last)| first == last).map(|(first, _)| first)
        }
        Content::Rows | Content::Keys { .. } => None,
    }
}

/// The bounds of the locations that a file of positions has.
fn named_files(file: &LoggedFile) -> Option<(&str, &str)> {
    let paths = file.metrics(FILE_PATH_ID)?;
    match (&paths.lower, &paths.upper) {
        (Some(PrimitiveLiteral::String(first)), Some(PrimitiveLiteral::String(last))) => {
            Some((first, last))
        }
        _ => None,
    }
}

fn may_apply(deletes: &LoggedFile, data: &LoggedFile) -> bool {
    let Content::Keys { ids } = &deletes.content else {
        let is_named = |(first, last)| (first..=last).contains(&data.location.as_str());
        return data.sequence_number <= deletes.sequence_number
            && named_files(deletes).is_none_or(is_named);
    };
    let may_share_a_value = |id: &i32| {
        let Some((keys, values)) = deletes.metrics(*id).zip(data.metrics(*id)) else { return true };
        keys.nulls != Some(0) && values.nulls != Some(0)
            || !keys.is_below(values) && !values.is_below(keys)
    };
    data.sequence_number < deletes.sequence_number && ids.iter().all(may_share_a_value)
}

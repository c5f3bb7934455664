//! Which metadata file is a table's current one.

use std::path::Path;

use super::metadata::{Metadata, is_metadata_file};
use crate::Result;

pub(super) fn is_at(path: &Path) -> Result<bool> {
    Ok(is_metadata_file(path))
}

pub(super) fn current(path: &Path) -> Result<Option<Metadata>> {
    is_metadata_file(path).then(|| Metadata::read(path)).transpose()
}

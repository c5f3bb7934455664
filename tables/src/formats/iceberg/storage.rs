//! The locations in a table's metadata, as paths. They look like URLs, but nothing is escaped.

use std::path::{Path, PathBuf};

use batchctl_job::engine::absolute;

use crate::{Result, storage};

pub(super) fn path_of(location: &str) -> Result<PathBuf> {
    let path = Path::new(location);
    if !location.contains(":/") && !path.is_absolute() {
        return Err(format!("the table's metadata has the relative path {location}").into());
    }
    Ok(absolute(path)?)
}

pub(super) fn location_of(path: &Path) -> String {
    let scheme = if storage::is_remote(path) { "" } else { "file://" };
    format!("{scheme}{}", path.display())
}

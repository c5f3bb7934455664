//! Where a job's files wait: a hidden folder beside the destination, on the same file system.

use std::path::{Path, PathBuf};

use batchctl_bus::JobId;

/// The folders of one job for one destination.
pub(crate) struct Staging {
    pub destination: PathBuf,
    pub root: PathBuf,
}

impl Staging {
    pub(crate) fn new(job: JobId, destination: &str) -> Self {
        // A rename would replace a symbolic link, and not fill the folder that it points to.
        let destination = Path::new(destination);
        let destination = destination.canonicalize().unwrap_or_else(|_| destination.into());
        let name = destination.file_name().unwrap_or_default().to_string_lossy();
        // A checksum keeps the name short, and apart from the job's other destinations.
        let hidden = format!(".batchctl-{job}-{:08x}", crc32fast::hash(name.as_bytes()));
        Self { root: destination.with_file_name(hidden), destination }
    }

    /// Holds every attempt's file, under a name that no glob for Parquet finds.
    pub(crate) fn attempts(&self) -> PathBuf {
        self.root.join("attempts")
    }

    /// For the accepted files, to be renamed to the destination. Each try at a commit has its own.
    pub(crate) fn new_assembly(&self) -> PathBuf {
        self.root.join(uuid::Uuid::now_v7().to_string())
    }
}

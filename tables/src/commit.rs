//! Publishing a folder with one rename, so that a reader sees all of it or none.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use batchctl_bus::{FailurePoint, JobId};
use batchctl_runtime::{Committer, ErrorClass, Failure, Staged};
use serde::{Deserialize, Serialize};

use crate::staging::Staging;

const MANIFEST_VERSION: u32 = 1;
const MANIFEST_DIR: &str = "_batchctl";
const FIRST_MANIFEST: &str = "0000000000.json";

/// The record of a commit. It is a stored format: fields may be added, never changed.
#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    job: String,
    adds: Vec<Add>,
    deletes: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Add {
    path: String,
    rows: u64,
    bytes: u64,
}

/// Publishes to local folders that do not exist yet, or are empty.
pub struct FolderCommitter;

impl Committer for FolderCommitter {
    fn begin(&self, job: JobId, destinations: &[String]) -> Result<(), Failure> {
        let stagings: Vec<_> = destinations.iter().map(|path| Staging::new(job, path)).collect();
        let check = |staging: &Staging| {
            if is_published(job, staging) { Ok(()) } else { check_free(staging) }
        };
        stagings.iter().try_for_each(check).map_err(|taken| ErrorClass::Invalid.because(taken))?;
        for staging in stagings {
            let made = fs::create_dir_all(staging.attempts());
            made.map_err(|error| ErrorClass::Invalid.because(cannot_write(&staging, error)))?;
        }
        Ok(())
    }

    fn commit(&self, job: JobId, staged: &[Staged]) -> Result<(), Failure> {
        // An earlier leader may have published some.
        let failed = |message: String| {
            let paths = staged.iter().map(|staged| &staged.destination);
            let published = paths.filter(|path| is_published(job, &Staging::new(job, path)));
            let published = published.map(|path| format!("; {path} was published"));
            ErrorClass::User.because(message + &published.collect::<String>())
        };
        // Whatever can fail is done for every destination before the first is published.
        let mut ready = Vec::new();
        for staged in staged {
            let staging = Staging::new(job, &staged.destination);
            let assembled = check_free(&staging).and_then(|()| {
                assemble(job, &staging, staged).map_err(|e| cannot_write(&staging, e))
            });
            match assembled {
                _ if is_published(job, &staging) => {}
                assembled => ready.push((assembled.map_err(failed)?, staging)),
            }
        }
        for (index, (assembled, staging)) in ready.iter().enumerate() {
            FailurePoint::pass("commit", index).block();
            publish(job, assembled, staging).map_err(|e| failed(cannot_write(staging, e)))?;
        }
        FailurePoint::pass("commit", ready.len()).block();
        Ok(())
    }

    fn clean_up(&self, job: JobId, destinations: &[String]) {
        for destination in destinations {
            let root = Staging::new(job, destination).root;
            // Moved away first, so that a replaced leader cannot publish a half-removed folder.
            let doomed = root.with_extension("removed");
            fs::rename(&root, &doomed).ok();
            fs::remove_dir_all(&doomed).ok();
            let removed = !root.exists() && !doomed.exists();
            if !removed {
                tracing::warn!(folder = %root.display(), "could not remove staged files");
            }
        }
    }
}

fn cannot_write(staging: &Staging, error: io::Error) -> String {
    format!("cannot write {}: {error}", staging.destination.display())
}

fn check_free(staging: &Staging) -> Result<(), String> {
    let path = &staging.destination;
    let is_empty = || fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none());
    if path.symlink_metadata().is_err() || is_empty() {
        return Ok(());
    }
    Err(format!("{} already exists; remove it, or choose another output", path.display()))
}

fn is_published(job: JobId, staging: &Staging) -> bool {
    let manifest = fs::read(staging.destination.join(MANIFEST_DIR).join(FIRST_MANIFEST));
    let manifest = manifest.ok().and_then(|json| serde_json::from_slice::<Manifest>(&json).ok());
    manifest.is_some_and(|manifest| manifest.job == job.to_string())
}

/// Leaves the staged files as they are, so that another leader can commit them too.
fn assemble(job: JobId, staging: &Staging, staged: &Staged) -> io::Result<PathBuf> {
    let folder = staging.new_assembly();
    fs::create_dir(&folder)?;
    fs::create_dir(folder.join(MANIFEST_DIR))?;
    // Every name is as long as the last, so that order by name is task order.
    let digits = staged.files.len().to_string().len().max(5);
    let mut adds = Vec::new();
    for (index, file) in staged.files.iter().enumerate() {
        let name = format!("part-{index:0digits$}.parquet");
        let (from, to) = (staging.attempts().join(&file.name), folder.join(&name));
        // Some network file systems have no links.
        fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).and_then(|_| sync(&to)))?;
        if fs::metadata(&to)?.len() != file.bytes {
            return Err(io::Error::other(format!("{} is not whole", from.display())));
        }
        adds.push(Add { path: name, rows: file.rows, bytes: file.bytes });
    }
    let manifest =
        Manifest { version: MANIFEST_VERSION, job: job.to_string(), adds, deletes: Vec::new() };
    let mut file = File::create(folder.join(MANIFEST_DIR).join(FIRST_MANIFEST))?;
    file.write_all(&serde_json::to_vec_pretty(&manifest)?)?;
    file.sync_all()?;
    File::create(folder.join("_SUCCESS"))?;
    sync(&folder.join(MANIFEST_DIR))?;
    sync(&folder)?;
    Ok(folder)
}

/// A rename never replaces a folder that holds anything, so of two rival jobs one fails.
fn publish(job: JobId, assembled: &Path, staging: &Staging) -> io::Result<()> {
    match fs::rename(assembled, &staging.destination) {
        Err(error) if !is_published(job, staging) => Err(error),
        _ => staging.destination.parent().map_or(Ok(()), sync),
    }
}

fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

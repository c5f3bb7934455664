//! Reading the footers of many files, in place if they are few and otherwise by a stage.

use std::collections::HashMap;
use std::error::Error;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use batchctl_bus::Progress;
use batchctl_runtime::{ErrorClass, Failure};
use parking_lot::Mutex;
use parquet::file::metadata::FileMetaData;
use serde::{Deserialize, Serialize};

use super::columns::FileColumns;
use super::footers::{self, RowGroup};
use super::summary::{Tallies, tally};
use crate::files::metadata::{MetadataRunner, MetadataTask, Work, decode};
use crate::{PinnedFile, storage};

/// The planner reads up to this many footers itself, which is quicker than starting a stage.
pub(super) const MAX_FOOTERS_IN_PLACE: usize = 64;

const MIN_FOOTERS_PER_TASK: usize = 256;
const MAX_FOOTERS_PER_TASK: usize = 2048;

/// What planning needs of one file's footer.
#[derive(Debug, Clone)]
pub(super) struct Footer {
    pub columns: Arc<FileColumns>,
    /// In the order of the file.
    pub row_groups: Vec<RowGroup>,
    /// Empty unless the planner has read the footer itself.
    pub tallies: Tallies,
}

/// Reads the footers of these files.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct FooterTask(Vec<PinnedFile>);

/// Most files have the same columns, so each set of columns is sent once.
#[derive(Serialize, Deserialize)]
pub(crate) struct FooterAnswer {
    schemas: Vec<Arc<FileColumns>>,
    /// For each file, an index into `schemas` and its row groups, or why it cannot be read.
    files: Vec<Result<(usize, Vec<RowGroup>), String>>,
}

/// Each file's footer, or why that file cannot be read. Fails only if storage or a task does.
pub(super) async fn read_footers(
    files: Vec<PinnedFile>,
    runner: &dyn MetadataRunner,
) -> Result<Vec<Result<Footer, String>>, Failure> {
    if files.len() <= MAX_FOOTERS_IN_PLACE {
        return FooterTask(files).read(true);
    }
    let task = |share: &[PinnedFile]| MetadataTask(Work::Footers(FooterTask(share.to_vec())));
    let tasks = shares(&files, runner).map(task).collect();
    let mut footers = Vec::with_capacity(files.len());
    for answer in runner.run("read footers".into(), tasks).await? {
        footers.extend(decode::<FooterAnswer>(&answer)?.into_footers());
    }
    Ok(footers)
}

/// The files of each task. `files` is not empty.
pub(crate) fn shares<'a>(
    files: &'a [PinnedFile],
    runner: &dyn MetadataRunner,
) -> std::slice::Chunks<'a, PinnedFile> {
    let tasks = files.len().div_ceil(MIN_FOOTERS_PER_TASK).min(runner.slots().max(1) as usize);
    let tasks = tasks.max(files.len().div_ceil(MAX_FOOTERS_PER_TASK));
    files.chunks(files.len().div_ceil(tasks))
}

/// Does `work` for each file on several threads. Only the task's own thread can note its progress.
pub(crate) fn for_each_file<T: Send>(
    files: &[PinnedFile],
    work: impl Fn(&PinnedFile) -> Result<T, Failure> + Sync,
) -> Result<Vec<T>, Failure> {
    let mut done = Vec::with_capacity(files.len());
    for batch in files.chunks(MIN_FOOTERS_PER_TASK) {
        done.extend(storage::for_each(&batch[0].path, batch, &work)?);
        Progress::note();
    }
    Ok(done)
}

/// Whether reading the file again might not give this error.
pub(super) fn is_transient(error: &(dyn Error + 'static)) -> bool {
    use ErrorKind::{
        InvalidData, InvalidInput, IsADirectory, NotFound, PermissionDenied, UnexpectedEof,
    };
    let lasting =
        [NotFound, PermissionDenied, IsADirectory, UnexpectedEof, InvalidData, InvalidInput];
    error.downcast_ref::<io::Error>().is_some_and(|error| !lasting.contains(&error.kind()))
}

impl FooterTask {
    fn read(&self, has_tallies: bool) -> Result<Vec<Result<Footer, String>>, Failure> {
        let latest = Mutex::new(None);
        let read = |file: &PinnedFile| {
            match read_footer(file, &latest, has_tallies) {
                Ok(footer) => Ok(Ok(footer)),
                // The table's columns must not depend on a passing fault of storage.
                Err(error) if is_transient(&*error) => {
                    Err(ErrorClass::Transient.because(error).context(file.path.display()))
                }
                Err(error) => Ok(Err(format!(
                    "{} is not a readable Parquet file: {error}",
                    file.path.display()
                ))),
            }
        };
        for_each_file(&self.0, read)
    }

    pub(crate) fn run(&self) -> Result<FooterAnswer, Failure> {
        let mut answer = FooterAnswer { schemas: Vec::new(), files: Vec::new() };
        let mut indices = HashMap::new();
        for footer in self.read(false)? {
            answer.files.push(footer.map(|Footer { columns, row_groups, .. }| {
                let index = *indices.entry(columns).or_insert_with_key(|columns| {
                    answer.schemas.push(columns.clone());
                    answer.schemas.len() - 1
                });
                (index, row_groups)
            }));
        }
        Ok(answer)
    }
}

type DecodedFooter = (FileMetaData, Arc<FileColumns>);

/// Most files are like the `latest` one, and comparing footers costs less than converting them.
fn read_footer(
    file: &PinnedFile,
    latest: &Mutex<Option<Arc<DecodedFooter>>>,
    has_tallies: bool,
) -> crate::Result<Footer> {
    let footer = footers::read_with(file, has_tallies)?;
    let (own, known) = (footer.file_metadata(), latest.lock().clone());
    let columns = match known.filter(|known| footers::have_same_columns(&known.0, own)) {
        Some(known) => known.1.clone(),
        None => {
            let columns = Arc::new(FileColumns::of(own)?);
            *latest.lock() = Some(Arc::new((own.clone(), columns.clone())));
            columns
        }
    };
    let tallies = if has_tallies { tally(&footer) } else { Tallies::new() };
    Ok(Footer { columns, row_groups: footers::row_groups(&footer, file.size), tallies })
}

impl FooterAnswer {
    fn into_footers(self) -> impl Iterator<Item = Result<Footer, String>> {
        let Self { schemas, files } = self;
        files.into_iter().map(move |file| {
            file.map(|(index, row_groups)| Footer {
                columns: schemas[index].clone(),
                row_groups,
                tallies: Tallies::new(),
            })
        })
    }
}

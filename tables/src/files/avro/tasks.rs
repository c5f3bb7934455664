//! Reading the headers of many files, in place if they are few and otherwise by a stage.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use batchctl_runtime::Failure;
use serde::{Deserialize, Serialize};

use super::container::Container;
use super::types::FileSchema;
use crate::PinnedFile;
use crate::files::GivenColumns;
use crate::files::metadata::{MetadataRunner, MetadataTask, Work, decode};
use crate::files::parquet::{for_each_file, shares};
use crate::files::text::ReadError;

/// The planner reads up to this many headers itself, which is quicker than starting a stage.
const MAX_HEADERS_IN_PLACE: usize = 64;

/// Reads the headers of these files.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct AvroTask(Vec<PinnedFile>);

/// Most files have the same columns, so each set of columns is sent once.
#[derive(Serialize, Deserialize)]
pub(crate) struct AvroAnswer {
    schemas: Vec<GivenColumns>,
    /// For each file, an index into `schemas`, or why it cannot be read.
    files: Vec<Result<usize, String>>,
}

/// Each file's columns, or why that file cannot be read. Fails only if storage or a task does.
pub(super) async fn read_headers(
    files: &[PinnedFile],
    runner: &dyn MetadataRunner,
) -> Result<Vec<Result<SchemaRef, String>>, Failure> {
    if files.len() <= MAX_HEADERS_IN_PLACE {
        return read_in_place(files);
    }
    let task = |share: &[PinnedFile]| MetadataTask(Work::AvroHeaders(AvroTask(share.to_vec())));
    let mut all = Vec::with_capacity(files.len());
    for answer in
        runner.run("read headers".into(), shares(files, runner).map(task).collect()).await?
    {
        let AvroAnswer { schemas, files } = decode(&answer)?;
        all.extend(files.into_iter().map(|file| file.map(|index| schemas[index].0.clone())));
    }
    Ok(all)
}

pub(super) fn read_in_place(
    files: &[PinnedFile],
) -> Result<Vec<Result<SchemaRef, String>>, Failure> {
    for_each_file(files, |file| {
        match Container::open(file, 0..0).and_then(|it| FileSchema::of(&it)?.columns()) {
            Ok(columns) => Ok(Ok(Arc::new(Schema::new(columns)))),
            Err(ReadError::File(reason)) => Ok(Err(format!("{}: {reason}", file.path.display()))),
            // The table's columns must not depend on a passing fault of storage.
            Err(error) => Err(error.into_failure(file, 0, None)),
        }
    })
}

/// Adds up the counts of each file's blocks.
pub(super) fn count_rows(files: &[PinnedFile]) -> Result<Vec<u64>, Failure> {
    let count = |file: &PinnedFile| {
        let (mut container, mut rows) = (Container::open(file, 0..file.size)?, 0_u64);
        while let Some(block) = container.next_block()? {
            rows = rows.saturating_add(block.rows);
        }
        Ok(rows)
    };
    for_each_file(files, |file| match file.size {
        0 => Ok(0),
        _ => count(file).map_err(|error: ReadError| error.into_failure(file, 0, None)),
    })
}

impl AvroTask {
    pub(crate) fn run(&self) -> Result<AvroAnswer, Failure> {
        let (mut schemas, mut indices) = (Vec::new(), HashMap::new());
        let mut index = |schema: SchemaRef| {
            *indices.entry(schema).or_insert_with_key(|schema| {
                schemas.push(GivenColumns(schema.clone()));
                schemas.len() - 1
            })
        };
        let files = read_in_place(&self.0)?.into_iter().map(|it| it.map(&mut index)).collect();
        Ok(AvroAnswer { schemas, files })
    }
}

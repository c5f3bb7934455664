//! What a reader keeps of a manifest entry, which takes several times the memory.

use std::collections::BTreeSet;
use std::mem::discriminant;

use iceberg::spec::{
    DataContentType, DataFile, DataFileFormat, Datum, Literal, PartitionSpecRef, PrimitiveLiteral,
    TableMetadata,
};

use crate::files::deletions::{DeletionVector, Location};
use crate::formats::iceberg::manifests::LiveFile;
use crate::{PinnedFile, Result};

/// The size before a deletion vector, and the checksum after it.
const VECTOR_FRAME_BYTES: i64 = 8;

#[derive(Debug)]
pub(super) struct LoggedFile {
    pub file: PinnedFile,
    /// As the manifest spells it, which is how position deletes name it.
    pub location: String,
    pub content: Content,
    /// Deleted ones included.
    pub rows: u64,
    pub sequence_number: i64,
    pub spec: PartitionSpecRef,
    /// A value for each field of the spec.
    pub partition: Vec<Option<PrimitiveLiteral>>,
    /// In order of id.
    columns: Box<[ColumnMetrics]>,
}

/// A `data_file` is the location of the only file whose rows it deletes.
#[derive(Debug)]
pub(super) enum Content {
    Rows,
    Positions { data_file: Option<String> },
    Vector { data_file: String, vector: DeletionVector },
    Keys { ids: Vec<i32> },
}

/// What a manifest says of one field's values in one file.
#[derive(Debug)]
pub(super) struct ColumnMetrics {
    id: i32,
    pub lower: Option<PrimitiveLiteral>,
    pub upper: Option<PrimitiveLiteral>,
    pub nulls: Option<u64>,
}

impl LoggedFile {
    pub(super) fn new(table: &TableMetadata, live: &LiveFile) -> Result<Self> {
        let (file, shown) = (live.entry.data_file(), live.path.display());
        let content = content(live).map_err(|problem| format!("{shown} {problem}"))?;
        let partition =
            file.partition().iter().map(|it| it.and_then(Literal::as_primitive_literal));
        let spec = table.partition_spec_by_id(live.spec_id);
        let spec = spec.filter(|spec| spec.fields().len() == partition.len());
        let unknown = |what| format!("{shown} has an unknown {what}");
        Ok(Self {
            file: PinnedFile::immutable(live.path.clone(), file.file_size_in_bytes()),
            location: file.file_path().into(),
            content,
            rows: file.record_count(),
            sequence_number: live
                .entry
                .sequence_number
                .ok_or_else(|| unknown("sequence number"))?,
            spec: spec.ok_or_else(|| unknown("partition spec"))?.clone(),
            partition: partition.collect(),
            columns: metrics(file),
        })
    }

    pub(super) fn metrics(&self, id: i32) -> Option<&ColumnMetrics> {
        let place = self.columns.binary_search_by_key(&id, |column| column.id).ok()?;
        Some(&self.columns[place])
    }
}

impl ColumnMetrics {
    /// Whether each of its values, NULL aside, is sure to be below each of the other's.
    pub(super) fn is_below(&self, other: &Self) -> bool {
        use PrimitiveLiteral::{Double, Float, UInt128};
        match (&self.upper, &other.lower) {
            // Bounds leave out NaN, and writers differ on the order of UUIDs.
            (Some(Float(_) | Double(_) | UInt128(_)), _) => false,
            (Some(upper), Some(lower)) => {
                discriminant(upper) == discriminant(lower) && upper < lower
            }
            _ => false,
        }
    }
}

fn content(live: &LiveFile) -> Result<Content, String> {
    let file = live.entry.data_file();
    if file.key_metadata().is_some() {
        return Err("is encrypted, and batchctl cannot read that".into());
    }
    Ok(match (file.content_type(), file.file_format()) {
        (DataContentType::Data, DataFileFormat::Parquet) => Content::Rows,
        (DataContentType::PositionDeletes, DataFileFormat::Parquet) => {
            Content::Positions { data_file: file.referenced_data_file() }
        }
        (DataContentType::PositionDeletes, DataFileFormat::Puffin) => {
            vector(live).ok_or("has a deletion vector that its manifest does not describe")?
        }
        (DataContentType::EqualityDeletes, DataFileFormat::Parquet) => {
            let ids = file.equality_ids().filter(|ids| !ids.is_empty());
            let ids = BTreeSet::from_iter(ids.ok_or("deletes rows by no columns")?);
            Content::Keys { ids: ids.into_iter().collect() }
        }
        (_, other) => {
            let format = other.to_string().to_uppercase();
            return Err(format!(
                "is in {format}, and batchctl reads only Iceberg tables whose files are Parquet"
            ));
        }
    })
}

fn vector(live: &LiveFile) -> Option<Content> {
    let file = live.entry.data_file();
    let offset = file.content_offset()?.try_into().ok()?;
    let size = file.content_size_in_bytes()?.checked_sub(VECTOR_FRAME_BYTES)?;
    let vector = DeletionVector {
        location: Location::File { path: live.path.clone(), offset },
        size_in_bytes: size.try_into().ok()?,
        cardinality: file.record_count(),
    };
    Some(Content::Vector { data_file: file.referenced_data_file()?, vector })
}

fn metrics(file: &DataFile) -> Box<[ColumnMetrics]> {
    let (lower, upper, nulls) =
        (file.lower_bounds(), file.upper_bounds(), file.null_value_counts());
    let column = |id: &i32| ColumnMetrics {
        id: *id,
        lower: lower.get(id).map(Datum::literal).cloned(),
        upper: upper.get(id).map(Datum::literal).cloned(),
        nulls: nulls.get(id).copied(),
    };
    BTreeSet::from_iter(lower.keys().chain(nulls.keys())).into_iter().map(column).collect()
}

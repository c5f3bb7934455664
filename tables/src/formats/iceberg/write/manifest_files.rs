//! Writing one snapshot's manifests and their list.
//!
//! They are named as the Java library names them, since some catalogs' buckets take no other
//! names. The UUID in each is the job's id, by which a vacuum knows whose they are.

use std::io::Write;
use std::path::{Path, PathBuf};

use batchctl_bus::JobId;
use futures::executor::block_on;
use iceberg::io::FileIO;
use iceberg::spec::{
    DataFile, DataFileBuilder, FormatVersion, Literal, ManifestContentType, ManifestEntry,
    ManifestFile, ManifestListWriter, ManifestStatus, ManifestWriterBuilder, PartitionSpec,
    PrimitiveLiteral, PrimitiveType, StructType, TableMetadata, UNASSIGNED_SEQUENCE_NUMBER,
};

use super::partitions::schema_for;
use crate::Result;
use crate::formats::iceberg::pointer::folder::{METADATA, name_of};
use crate::formats::iceberg::storage::path_of;
use crate::storage::{self, Upload};
use crate::transaction::job_in_name;

/// Where the crate writes a file before we store it.
const IN_MEMORY: &str = "memory:///file.avro";

pub(super) struct ManifestFiles<'a> {
    table: &'a TableMetadata,
    job: JobId,
    snapshot_id: i64,
    /// It starts at random, so that two tries of one job do not share a name.
    next_number: u32,
}

/// The job that wrote a file of a table, if its name is one of ours.
pub(super) fn job_of(file: &Path) -> Option<JobId> {
    job_in_name(file).or_else(|| name_of(file).rsplit_once("-m")?.0.parse().ok())
}

impl<'a> ManifestFiles<'a> {
    pub(super) fn new(table: &'a TableMetadata, job: JobId, snapshot_id: i64) -> Self {
        Self { table, job, snapshot_id, next_number: rand::random::<u32>() / 4 }
    }

    /// Each of `entries` is written with its status.
    pub(super) fn manifest(
        &mut self,
        spec_id: i32,
        content: ManifestContentType,
        entries: impl IntoIterator<Item = ManifestEntry>,
    ) -> Result<ManifestFile> {
        let spec = self.table.partition_spec_by_id(spec_id);
        let (spec, schema) =
            spec.and_then(|spec| Some((spec, schema_for(self.table, spec)?))).ok_or_else(|| {
                format!("the table lacks the partition spec {spec_id} or its columns")
            })?;
        let (partition_type, memory) = (spec.partition_type(schema)?, FileIO::new_with_memory());
        let (output, id) = (memory.new_output(IN_MEMORY)?, Some(self.snapshot_id));
        let builder =
            ManifestWriterBuilder::new(output, id, schema.clone(), with_avro_names(spec)?);
        let mut writer = match (self.table.format_version(), content) {
            (FormatVersion::V1, _) => builder.build_v1(),
            (_, ManifestContentType::Data) => builder.build_v2_data(),
            (_, ManifestContentType::Deletes) => builder.build_v2_deletes(),
        };
        for entry in entries {
            let sequence = entry.sequence_number.unwrap_or(0);
            let file_sequence = entry.file_sequence_number.or(Some(sequence));
            match entry.status {
                ManifestStatus::Added => {
                    writer.add_file(entry.data_file, UNASSIGNED_SEQUENCE_NUMBER)
                }
                ManifestStatus::Existing => {
                    let added_by = entry.snapshot_id.unwrap_or(self.snapshot_id);
                    let file = copy(entry.data_file, &partition_type, true)?;
                    writer.add_existing_file(file, added_by, sequence, file_sequence)
                }
                ManifestStatus::Deleted => {
                    let file = copy(entry.data_file, &partition_type, false)?;
                    writer.add_delete_file(file, sequence, file_sequence)
                }
            }?;
        }
        let manifest = block_on(writer.write_manifest_file())?;
        self.next_number += 1;
        let manifest_path =
            self.store(&format!("{}-m{}.avro", self.job, self.next_number), &memory)?;
        Ok(ManifestFile { manifest_path, ..manifest })
    }

    /// Gives the list's location.
    pub(super) fn list(self, parent: Option<i64>, manifests: Vec<ManifestFile>) -> Result<String> {
        let (memory, id) = (FileIO::new_with_memory(), self.snapshot_id);
        let output = block_on(memory.new_output(IN_MEMORY)?.writer())?;
        let mut writer = match self.table.format_version() {
            FormatVersion::V1 => ManifestListWriter::v1(output, id, parent),
            _ => ManifestListWriter::v2(output, id, parent, self.table.next_sequence_number()),
        };
        writer.add_manifests(manifests.into_iter())?;
        block_on(writer.close())?;
        let location = self.store(&format!("snap-{id}-1-{}.avro", self.job), &memory)?;
        storage::sync(&self.folder()?)?;
        Ok(location)
    }

    fn folder(&self) -> Result<PathBuf> {
        Ok(path_of(self.table.location())?.join(METADATA))
    }

    fn store(&self, name: &str, memory: &FileIO) -> Result<String> {
        let folder = self.folder()?;
        let (path, bytes) = (folder.join(name), block_on(memory.new_input(IN_MEMORY)?.read())?);
        let write = || {
            if !storage::is_remote(&folder) {
                std::fs::create_dir_all(&folder)?;
            }
            let mut upload = Upload::new(&path)?;
            upload.write_all(&bytes)?;
            upload.finish()
        };
        write().map_err(storage::cannot("write", &path))?;
        Ok(format!("{}/{METADATA}/{name}", self.table.location()))
    }
}

/// Avro allows fewer names than Iceberg, and readers find partition fields by their ids.
fn with_avro_names(spec: &PartitionSpec) -> Result<PartitionSpec> {
    let mut fields = spec.fields().to_vec();
    for field in &mut fields {
        let letters = field.name.char_indices().map(|(place, letter)| match letter {
            '0'..='9' if place == 0 => format!("_{letter}"),
            _ if letter.is_ascii_alphanumeric() || letter == '_' => letter.into(),
            _ => format!("_x{:X}", u32::from(letter)),
        });
        field.name = letters.collect();
    }
    Ok(serde_json::from_value(serde_json::json!({"spec-id": spec.spec_id(), "fields": fields}))?)
}

/// The file with its partition in today's types. The entry of a removed file is written without
/// bounds, since those are values of its rows.
fn copy(file: DataFile, partition_type: &StructType, with_metrics: bool) -> Result<DataFile> {
    use PrimitiveLiteral::{Float, Int};
    let values = file.partition().iter().zip(partition_type.fields());
    let values = values.map(|(value, field)| match (value, field.field_type.as_primitive_type()) {
        (Some(Literal::Primitive(Int(it))), Some(PrimitiveType::Long)) => Some(Literal::long(*it)),
        (Some(Literal::Primitive(Float(it))), Some(PrimitiveType::Double)) => {
            Some(Literal::double(it.0))
        }
        (value, _) => value.cloned(),
    });
    let partition = values.collect();
    if with_metrics && partition == *file.partition() {
        return Ok(file);
    }
    let mut copy = DataFileBuilder::default();
    copy.content(file.content_type())
        .file_path(file.file_path().into())
        .file_format(file.file_format())
        .partition(partition)
        .record_count(file.record_count())
        .file_size_in_bytes(file.file_size_in_bytes())
        .equality_ids(file.equality_ids())
        .referenced_data_file(file.referenced_data_file());
    if with_metrics {
        copy.column_sizes(file.column_sizes().clone())
            .value_counts(file.value_counts().clone())
            .null_value_counts(file.null_value_counts().clone())
            .nan_value_counts(file.nan_value_counts().clone())
            .lower_bounds(file.lower_bounds().clone())
            .upper_bounds(file.upper_bounds().clone())
            .split_offsets(file.split_offsets().map(Into::into));
        if let Some(order) = file.sort_order_id() {
            copy.sort_order_id(order);
        }
    }
    Ok(copy.build()?)
}

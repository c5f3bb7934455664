//! Making a snapshot: which of its parent's manifests it keeps, which it writes, and its summary.

use std::collections::{BTreeMap, HashMap, HashSet};

use batchctl_bus::JobId;
use chrono::Utc;
use iceberg::spec::{
    DataContentType, DataFile, MAIN_BRANCH, ManifestContentType, ManifestEntry, ManifestFile,
    ManifestStatus, Operation, Snapshot, SnapshotRef, SnapshotReference, SnapshotRetention,
    Summary, TableMetadata, TableMetadataBuilder,
};

use super::manifest_files::ManifestFiles;
use super::properties::{self, MANIFEST_BYTES, MANIFESTS_TO_MERGE, MERGES_MANIFESTS};
use crate::Result;
use crate::formats::iceberg::manifests::{self, LiveFile};
use crate::formats::iceberg::metadata::Metadata;

/// Keys of a snapshot's summary.
pub(super) const JOB: &str = "batchctl.job";
pub(super) const DEFAULT_SPEC: &str = "batchctl.default-spec-id";
const STATEMENT: &str = "batchctl.operation";

/// These are Iceberg's defaults.
const DEFAULT_MANIFEST_BYTES: usize = 8 << 20;
const DEFAULT_MANIFESTS_TO_MERGE: usize = 100;

/// About what an entry takes in a manifest, and what the metrics of one field add.
const ENTRY_BYTES: usize = 200;
const FIELD_BYTES: usize = 40;

/// The keys of the summary for what was added, what was removed, and the total.
const DATA_FILES: [&str; 3] = ["added-data-files", "deleted-data-files", "total-data-files"];
const RECORDS: [&str; 3] = ["added-records", "deleted-records", "total-records"];
const BYTES: [&str; 3] = ["added-files-size", "removed-files-size", "total-files-size"];
const DELETE_FILES: [&str; 3] =
    ["added-delete-files", "removed-delete-files", "total-delete-files"];
const POSITIONS: [&str; 3] =
    ["added-position-deletes", "removed-position-deletes", "total-position-deletes"];
const KEYS: [&str; 3] =
    ["added-equality-deletes", "removed-equality-deletes", "total-equality-deletes"];

pub(super) struct NewSnapshot<'a> {
    /// With the definition that it has after the commit.
    pub table: &'a TableMetadata,
    pub parent: Option<&'a SnapshotRef>,
    pub job: JobId,
    pub operation: Operation,
    /// What the table's history calls it.
    pub statement: &'a str,
    /// The new files, and the id of their partition spec.
    pub added: (Vec<DataFile>, i32),
    pub removed: Vec<&'a LiveFile>,
    /// The locations of manifests to write again, so that their entries of removed files go.
    pub purged: HashSet<String>,
    /// More for its summary.
    pub figures: Vec<(&'a str, u64)>,
}

/// The files that may share a manifest: those of one partition spec, and all data or all deletes.
type Group = (i32, bool);

impl<'a> NewSnapshot<'a> {
    /// One that has just the files of its parent.
    pub(super) fn unchanged(
        table: &'a TableMetadata,
        parent: Option<&'a SnapshotRef>,
        job: JobId,
        statement: &'a str,
    ) -> Self {
        Self {
            table,
            parent,
            job,
            operation: Operation::Replace,
            statement,
            added: (Vec::new(), table.default_partition_spec_id()),
            removed: Vec::new(),
            purged: HashSet::new(),
            figures: Vec::new(),
        }
    }

    /// Writes its manifests and their list, which count for nothing until it is committed.
    pub(super) fn write(self) -> Result<Snapshot> {
        let (table, summary) = (self.table, self.summary());
        let (id, parent) =
            ((rand::random::<u64>() >> 1) as i64, self.parent.map(|it| it.snapshot_id()));
        let mut files = ManifestFiles::new(table, self.job, id);
        let manifests = self.manifests(&mut files)?;
        // No two snapshots share a time, so that each can be asked for by its own.
        let latest = table.snapshots().map(|it| it.timestamp_ms()).max().unwrap_or(0);
        let manifest_list = files.list(parent, manifests)?;
        Ok(Snapshot::builder()
            .with_snapshot_id(id)
            .with_parent_snapshot_id(parent)
            .with_sequence_number(table.next_sequence_number())
            .with_timestamp_ms(Utc::now().timestamp_millis().max(latest + 1))
            .with_manifest_list(manifest_list)
            .with_summary(summary)
            .with_schema_id(table.current_schema_id())
            .build())
    }

    fn manifests(self, files: &mut ManifestFiles) -> Result<Vec<ManifestFile>> {
        let capacity = self.capacity()?;
        let (rewritten, kept) = self.inherited(capacity)?;
        let mut written = Vec::new();
        let mut write = |(spec_id, is_deletes): Group, entries: &mut Vec<_>, least: usize| {
            let content =
                if is_deletes { ManifestContentType::Deletes } else { ManifestContentType::Data };
            while entries.len() >= least {
                let some = entries.drain(..capacity.min(entries.len()));
                written.push(files.manifest(spec_id, content, some)?);
            }
            Result::<()>::Ok(())
        };
        let new = |data_file| {
            ManifestEntry::builder().status(ManifestStatus::Added).data_file(data_file).build()
        };
        write((self.added.1, false), &mut self.added.0.into_iter().map(new).collect(), 1)?;
        let gone: HashSet<_> = self.removed.iter().map(|file| file.entry.file_path()).collect();
        for (group, manifests) in rewritten {
            let (mut existing, mut deleted) = (Vec::new(), Vec::new());
            for manifest in manifests {
                for entry in manifests::entries(&manifest)?.into_iter().filter(|it| it.is_alive()) {
                    let (entries, status) = match gone.contains(entry.file_path()) {
                        true => (&mut deleted, ManifestStatus::Deleted),
                        false => (&mut existing, ManifestStatus::Existing),
                    };
                    entries.push(ManifestEntry { status, ..entry });
                }
                write(group, &mut existing, capacity)?;
                write(group, &mut deleted, capacity)?;
            }
            write(group, &mut existing, 1)?;
            // They have manifests of their own, which the next snapshot drops without rewriting.
            write(group, &mut deleted, 1)?;
        }
        written.extend(kept);
        Ok(written)
    }

    /// How many entries fill a manifest.
    fn capacity(&self) -> Result<usize> {
        let bytes = properties::get(self.table.properties(), MANIFEST_BYTES)?;
        let fields = self.table.current_schema().field_id_to_fields().len();
        Ok((bytes.unwrap_or(DEFAULT_MANIFEST_BYTES) / (ENTRY_BYTES + FIELD_BYTES * fields)).max(2))
    }

    /// The parent's manifests with live files: those to write again, and those to keep as they are.
    #[expect(clippy::type_complexity)]
    fn inherited(
        &self,
        capacity: usize,
    ) -> Result<(BTreeMap<Group, Vec<ManifestFile>>, Vec<ManifestFile>)> {
        let all = self.parent.map(|it| manifests::manifest_list(self.table, it)).transpose()?;
        let live = all.into_iter().flatten().enumerate();
        let live: Vec<_> =
            live.filter(|(_, it)| it.has_added_files() || it.has_existing_files()).collect();
        let group =
            |it: &ManifestFile| (it.partition_spec_id, it.content == ManifestContentType::Deletes);
        let count =
            |it: &ManifestFile| Some((it.added_files_count? + it.existing_files_count?) as usize);
        let is_small = |it: &ManifestFile| count(it).is_some_and(|count| count < capacity / 2);
        let mut small = HashMap::<Group, usize>::new();
        for (_, manifest) in live.iter().filter(|it| is_small(&it.1)) {
            *small.entry(group(manifest)).or_default() += 1;
        }
        let properties = self.table.properties();
        let merges = properties::get(properties, MERGES_MANIFESTS)?.unwrap_or(true);
        let many =
            properties::get(properties, MANIFESTS_TO_MERGE)?.unwrap_or(DEFAULT_MANIFESTS_TO_MERGE);
        let touched: HashSet<_> = self.removed.iter().map(|file| file.manifest).collect();
        let (mut rewritten, mut kept) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for (index, manifest) in live {
            let is_merged =
                merges && is_small(&manifest) && small[&group(&manifest)] >= many.max(2);
            // A list of version 2 needs the counts that an early writer of version 1 left out.
            let lacks_counts = count(&manifest).is_none() || manifest.added_rows_count.is_none();
            if is_merged
                || lacks_counts
                || touched.contains(&index)
                || self.purged.contains(&manifest.manifest_path)
            {
                rewritten.entry(group(&manifest)).or_default().push(manifest);
            } else {
                kept.push(manifest);
            }
        }
        Ok((rewritten, kept))
    }

    fn summary(&self) -> Summary {
        let mut changes = BTreeMap::from(
            [DATA_FILES, RECORDS, BYTES, DELETE_FILES, POSITIONS, KEYS].map(|keys| (keys, [0, 0])),
        );
        let removed = self.removed.iter().map(|file| (&file.entry.data_file, 1));
        for (file, side) in self.added.0.iter().map(|file| (file, 0)).chain(removed) {
            let (files, rows) = match file.content_type() {
                DataContentType::Data => (DATA_FILES, RECORDS),
                DataContentType::PositionDeletes => (DELETE_FILES, POSITIONS),
                DataContentType::EqualityDeletes => (DELETE_FILES, KEYS),
            };
            for (keys, amount) in
                [(files, 1), (rows, file.record_count()), (BYTES, file.file_size_in_bytes())]
            {
                changes.entry(keys).or_default()[side] += amount;
            }
        }
        let mut figures = self.figures.clone();
        for ([added_key, removed_key, total_key], [added, removed]) in changes {
            figures.extend(
                [(added_key, added), (removed_key, removed)].into_iter().filter(|it| it.1 > 0),
            );
            let before = match self.parent {
                Some(parent) => parent
                    .summary()
                    .additional_properties
                    .get(total_key)
                    .and_then(|it| it.parse().ok()),
                None => Some(0u64),
            };
            figures.extend(
                before.and_then(|it| Some((total_key, (it + added).checked_sub(removed)?))),
            );
        }
        let figures = figures.into_iter().map(|(key, figure)| (key, figure.to_string()));
        let texts = [
            (JOB, self.job.to_string()),
            (STATEMENT, self.statement.into()),
            (DEFAULT_SPEC, self.table.default_partition_spec_id().to_string()),
            ("engine-name", "batchctl".into()),
            ("engine-version", env!("CARGO_PKG_VERSION").into()),
        ];
        let additional_properties =
            figures.chain(texts).map(|(key, text)| (key.into(), text)).collect();
        Summary { operation: self.operation.clone(), additional_properties }
    }
}

/// Makes `snapshot` the current one. The main branch keeps its rules of retention.
pub(super) fn make_current(
    builder: TableMetadataBuilder,
    base: Option<&Metadata>,
    snapshot: Snapshot,
) -> Result<TableMetadataBuilder> {
    let retention = base.and_then(|it| it.refs.get(MAIN_BRANCH)).map(|it| it.retention.clone());
    let retention = retention.unwrap_or(SnapshotRetention::branch(None, None, None));
    let main = SnapshotReference::new(snapshot.snapshot_id(), retention);
    Ok(builder.add_snapshot(snapshot)?.set_ref(MAIN_BRANCH, main)?)
}

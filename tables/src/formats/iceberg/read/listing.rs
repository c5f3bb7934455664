//! A snapshot's data files as a listing, each with its partition and its deletes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use batchctl_job::engine::ObjectUrl;
use iceberg::spec::{
    Literal, ManifestContentType, ManifestFile, NestedField, NestedFieldRef, PartitionSpec,
    PrimitiveLiteral, PrimitiveType, Schema, TableMetadata, Transform, Type,
};

use super::columns::{constant, latest_field};
use super::deletes::DeleteIndex;
use super::files::{Content, LoggedFile};
use crate::Result;
use crate::files::delete_files::{DeleteFile, Deletes};
use crate::files::listing::{Entry, Extras, Listing};
use crate::formats::iceberg::manifests::{LiveFile, LiveFiles, has_live_files};
use crate::formats::iceberg::types::{query_type, scalar};
use crate::formats::iceberg::write::partition_of;
use crate::hive::{self, Folders};

/// It has an entry for each of the data `files`, in their order.
pub(in crate::formats::iceberg) fn listing(
    root: PathBuf,
    table: &TableMetadata,
    schema: &Schema,
    files: &LiveFiles,
) -> Result<Listing> {
    let (data, deletes) = (logged(table, &files.data)?, logged(table, &files.deletes)?);
    list(&root, table, schema, &files.manifests, &data, &deletes)
}

/// For each of the data `files`, the indices of the delete files that may apply to it.
pub(in crate::formats::iceberg) fn deletes_by_file(
    table: &TableMetadata,
    files: &LiveFiles,
) -> Result<Vec<Vec<usize>>> {
    let deletes = logged(table, &files.deletes)?;
    let index = DeleteIndex::new(&deletes);
    files.data.iter().map(|it| Ok(index.applying_to(&LoggedFile::new(table, it)?))).collect()
}

pub(super) fn logged(table: &TableMetadata, files: &[LiveFile]) -> Result<Vec<Arc<LoggedFile>>> {
    files.iter().map(|file| LoggedFile::new(table, file).map(Arc::new)).collect()
}

/// `manifests` are all those of the snapshot, whichever of their files are listed.
pub(super) fn list(
    root: &Path,
    table: &TableMetadata,
    schema: &Schema,
    manifests: &[ManifestFile],
    data: &[Arc<LoggedFile>],
    deletes: &[Arc<LoggedFile>],
) -> Result<Listing> {
    check_one_store(data)?;
    let (keys, index) = (partition_columns(table, schema, manifests), DeleteIndex::new(deletes));
    let for_tasks: Vec<_> = deletes.iter().map(|file| delete_file(file, &index)).collect();
    let entry = |file: &Arc<LoggedFile>| {
        let applying = index.applying_to(file);
        let mut vectors = applying.iter().filter_map(|it| match &deletes[*it].content {
            Content::Vector { vector, .. } => Some(vector.clone()),
            _ => None,
        });
        let deletions = vectors.next();
        if vectors.next().is_some() {
            return Err(format!("{} has several deletion vectors", file.location).into());
        }
        let mut extras = partition_extras(table, file)?;
        extras.partitioning_id = file.spec.spec_id();
        extras.delete_files = applying.iter().filter_map(|it| for_tasks[*it].clone()).collect();
        if !extras.delete_files.is_empty() {
            (extras.location, extras.sequence_number) =
                (file.location.clone(), file.sequence_number);
        }
        let (folders, extras) = (folders(file, &keys)?, Some(Arc::new(extras)));
        Ok(Entry { file: file.file.clone(), folders, deletions, extras })
    };
    Ok(Listing {
        entries: data.iter().map(entry).collect::<Result<_>>()?,
        declared_keys: Some(keys.iter().map(|key| key.name.clone()).collect()),
        ..Listing::new(root, Vec::new(), None)
    })
}

/// A scan reads through one client.
fn check_one_store(data: &[Arc<LoggedFile>]) -> Result<()> {
    fn store(file: &LoggedFile) -> Option<&str> {
        ObjectUrl::of(&file.file.path).map(|url| url.root)
    }
    match data.iter().find(|file| store(file) != store(&data[0])) {
        None => Ok(()),
        Some(other) => {
            let (first, other) = (&data[0].location, &other.location);
            Err(format!("{first} and {other} are in different stores").into())
        }
    }
}

fn delete_file(file: &LoggedFile, index: &DeleteIndex) -> Option<Arc<DeleteFile>> {
    let deletes = match &file.content {
        Content::Rows | Content::Vector { .. } => return None,
        Content::Positions { .. } => Deletes::Positions,
        Content::Keys { ids } => Deletes::Keys {
            ids: ids.clone(),
            sequence_number: file.sequence_number,
            scope: index.scope(file),
        },
    };
    Some(Arc::new(DeleteFile { file: file.file.clone(), deletes }))
}

fn identity_place(spec: &PartitionSpec, id: i32) -> Option<usize> {
    spec.fields().iter().position(|it| it.transform == Transform::Identity && it.source_id == id)
}

/// The columns that have one value in each file, old or new, as Hive's partition columns do.
fn partition_columns<'a>(
    table: &TableMetadata,
    schema: &'a Schema,
    manifests: &[ManifestFile],
) -> Vec<&'a NestedFieldRef> {
    let of_data = manifests.iter().filter(|it| it.content == ManifestContentType::Data);
    let ids =
        BTreeSet::from_iter(of_data.filter(|it| has_live_files(it)).map(|it| it.partition_spec_id));
    let specs = Vec::from_iter(ids.into_iter().filter_map(|id| table.partition_spec_by_id(id)));
    let is_key = |column: &&NestedFieldRef| {
        *column.field_type != Type::Primitive(PrimitiveType::Uuid)
            && hive::can_partition_by(&query_type(&column.field_type))
            && specs.iter().all(|spec| identity_place(spec, column.id).is_some())
    };
    let fields = table.default_partition_spec().fields().iter();
    let identities = fields.filter(|field| field.transform == Transform::Identity);
    identities
        .filter_map(|it| schema.as_struct().field_by_id(it.source_id))
        .filter(is_key)
        .collect()
}

fn folders(file: &LoggedFile, keys: &[&NestedFieldRef]) -> Result<Folders> {
    let folder = |key: &&NestedFieldRef| {
        let value = identity_place(&file.spec, key.id).and_then(|it| file.partition[it].as_ref());
        Ok((key.name.clone(), value.map(|value| text(value, key)).transpose()?))
    };
    keys.iter().map(folder).collect()
}

/// As we spell a partition's value, except that the empty string is not NULL.
fn text(value: &PrimitiveLiteral, column: &NestedField) -> Result<String> {
    let value = column.field_type.as_primitive_type().and_then(|of| scalar(value, of));
    let value = value.ok_or_else(|| format!("a partition's {} is of another type", column.name))?;
    Ok(hive::partition_texts(&value.to_array()?)?.remove(0).unwrap_or_default())
}

fn partition_extras(table: &TableMetadata, file: &LoggedFile) -> Result<Extras> {
    let mut constants = Vec::new();
    for (field, value) in file.spec.fields().iter().zip(&file.partition) {
        if field.transform == Transform::Identity
            && let Some(source) = latest_field(table, field.source_id)
        {
            constants.push((source.id, value.as_ref().map(|it| constant(it, source)).transpose()?));
        }
    }
    let values = file.partition.iter().map(|value| value.clone().map(Literal::Primitive));
    let partition = partition_of(table, file.spec.spec_id(), &values.collect())?;
    Ok(Extras { partition, constants, ..Extras::default() })
}

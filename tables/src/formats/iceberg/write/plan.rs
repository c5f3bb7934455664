//! What is decided about a write before its rows are computed, and what that does to the table's
//! definition when it commits.

use std::collections::{BTreeMap, HashMap};

use arrow::datatypes::Schema as ArrowSchema;
use batchctl_job::engine::{self as job, PartitionField};
use iceberg::spec::{
    FormatVersion, PartitionSpec, Schema, SortOrder, TableMetadata, TableMetadataBuilder, Transform,
};
use serde::{Deserialize, Serialize};

use super::columns::{self, Fields};
use super::partitions::{self, Term};
use super::{alter, properties, refusal, spark_types};
use crate::Result;
use crate::transaction::{Operation, WriteSpec};

/// The key of a [`Plan`] in a write's details.
const PLAN: &str = "iceberg";
const VERSION: u32 = 1;

/// Job journals store it.
#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    version: u32,
    /// The UUID of the table, if there was one.
    table: Option<String>,
    pub location: String,
    /// What the new files have.
    pub schema: Schema,
    pub spec: PartitionSpec,
    /// If the write changes the table's columns: its schema's id and last column id until then.
    evolves: Option<(i32, i32)>,
}

/// The columns that a write's rows must have, or `None` if the rows decide that.
pub(super) fn required_columns(
    table: Option<&TableMetadata>,
    write: &WriteSpec,
    next_id: &mut i32,
) -> Result<Option<Fields>> {
    match table.filter(|_| !write.replaces_definition()) {
        Some(table) => Ok(Some(table.current_schema().as_struct().fields().to_vec())),
        None => {
            let declared = write.definition().and_then(|it| it.columns.as_ref());
            declared.map(|json| spark_types::columns(json, next_id)).transpose()
        }
    }
}

impl Plan {
    /// For rows of `written`. `location` is that of a table that the write creates.
    pub(super) fn new(
        table: Option<&TableMetadata>,
        write: &WriteSpec,
        written: &ArrowSchema,
        location: String,
    ) -> Result<Self> {
        let mut next_id = table.map_or(1, |it| it.last_column_id() + 1);
        let required = required_columns(table, write, &mut next_id)?.unwrap_or_default();
        let fields = columns::extended(&required, written.fields(), &mut next_id)?;
        let Some(table) = table else {
            let schema = columns::schema_of(fields, None)?;
            let spec = partitions::new_spec(None, &schema, &wanted_terms(write, &schema)?)?;
            let mut plan =
                Self { version: VERSION, table: None, location, schema, spec, evolves: None };
            // A new table's fields are numbered afresh, and the files must have those numbers.
            let created = plan.create(write)?.build().map_err(refusal)?.metadata;
            plan.schema = Schema::clone(created.current_schema());
            plan.spec = PartitionSpec::clone(created.default_partition_spec());
            return Ok(plan);
        };
        let current = table.current_schema();
        let (schema, spec) = if write.replaces_definition() {
            let fields = columns::with_ids_of(&fields, current.as_struct().fields());
            let schema = columns::schema_of(fields, None)?;
            let spec = partitions::new_spec(Some(table), &schema, &wanted_terms(write, &schema)?)?;
            (schema, spec)
        } else {
            check_partitioning(table, write)?;
            (
                columns::schema_of(fields, Some(current))?,
                PartitionSpec::clone(table.default_partition_spec()),
            )
        };
        let evolves = write.replaces_definition() || schema.as_struct() != current.as_struct();
        Ok(Self {
            version: VERSION,
            table: Some(table.uuid().to_string()),
            location: table.location().into(),
            schema,
            spec,
            evolves: evolves.then(|| (table.current_schema_id(), table.last_column_id())),
        })
    }

    pub(super) fn store(&self, write: &mut WriteSpec) -> Result<()> {
        write.details.set(PLAN, self)
    }

    pub(super) fn of(write: &WriteSpec) -> Result<Self> {
        let plan = write.details.get::<Self>(PLAN)?.filter(|it| it.version == VERSION);
        Ok(plan.ok_or("a later batchctl planned this commit")?)
    }

    /// The metadata of the new table.
    pub(super) fn create(&self, write: &WriteSpec) -> Result<TableMetadataBuilder> {
        if self.table.is_some() {
            return Err("the table was dropped while the job ran".into());
        }
        let given = given_properties(write);
        let builder = TableMetadataBuilder::new(
            self.schema.clone(),
            self.spec.clone().into_unbound(),
            SortOrder::unsorted_order(),
            self.location.clone(),
            properties::format_version(&given)?.unwrap_or(FormatVersion::V2),
            HashMap::new(),
        );
        properties::set(builder.map_err(refusal)?, &given)
    }

    /// Gives `table`, as it is now, the planned definition. Fails if the files no longer suit it.
    pub(super) fn evolve(
        &self,
        table: &TableMetadata,
        mut builder: TableMetadataBuilder,
        write: &WriteSpec,
    ) -> Result<TableMetadataBuilder> {
        if self.table.as_ref().is_some_and(|uuid| *uuid != table.uuid().to_string()) {
            return Err("the table was dropped and created again while the job ran".into());
        }
        let is_as_planned =
            self.evolves == Some((table.current_schema_id(), table.last_column_id()));
        if is_as_planned {
            builder = builder.add_current_schema(self.schema.clone()).map_err(refusal)?;
        } else {
            // Another job may have made the very change that this one was to make.
            let (planned, current) = (self.schema.as_struct(), table.current_schema().as_struct());
            let gave_ids = self.evolves.is_some() || self.table.is_none();
            let misfit = columns::first_misfit(planned.fields(), current.fields(), gave_ids);
            if misfit.is_some() || write.replaces_definition() && planned != current {
                let column = misfit.map_or("columns".into(), |name| format!("column {name}"));
                return Err(format!(
                    "another job has changed the table's {column}; run this job again"
                )
                .into());
            }
        }
        if write.replaces_definition() {
            let spec =
                partitions::new_spec(Some(table), &self.schema, &partitions::terms(&self.spec))?;
            builder = builder.add_default_partition_spec(spec.into_unbound()).map_err(refusal)?;
            if !table.default_sort_order().is_unsorted() {
                builder = alter::unsorted(builder)?;
            }
            builder = properties::set(builder, &given_properties(write))?;
        }
        Ok(builder)
    }

    /// The spec of `table`, which has the planned definition, by which the files are partitioned.
    pub(super) fn spec_in<'a>(
        &self,
        table: &'a TableMetadata,
        write: &WriteSpec,
    ) -> Result<&'a PartitionSpec> {
        let earlier = table.partition_spec_by_id(self.spec.spec_id());
        let earlier = earlier.filter(|_| write.operation != Operation::OverwritePartitions);
        let mut specs = [table.default_partition_spec()].into_iter().chain(earlier);
        let spec = specs.find(|spec| partitions::terms(spec) == partitions::terms(&self.spec));
        Ok(spec.ok_or("another job has changed the table's partitioning; run this job again")?)
    }
}

fn given_properties(write: &WriteSpec) -> BTreeMap<String, String> {
    let Some(definition) = write.definition() else { return BTreeMap::new() };
    let comment = definition.comment.clone().map(|text| ("comment".into(), text));
    definition.properties.clone().into_iter().chain(comment).collect()
}

/// What the statement or the sink partitions by.
fn wanted_terms(write: &WriteSpec, schema: &Schema) -> Result<Vec<Term>> {
    let declared = write.definition().map(|it| &it.partitioning).filter(|it| !it.is_empty());
    let mut terms = match declared {
        Some(fields) => {
            fields.iter().map(|it| partitions::term(schema, it)).collect::<Result<_>>()?
        }
        None => identity_terms(write, schema)?,
    };
    terms.extend(bucket_term(write, schema)?.filter(|it| !terms.contains(it)));
    Ok(terms)
}

fn identity_terms(write: &WriteSpec, schema: &Schema) -> Result<Vec<Term>> {
    let field = |name: &String| PartitionField {
        column: vec![name.clone()],
        transform: job::Transform::Identity,
    };
    write.partition_by.iter().map(|name| partitions::term(schema, &field(name))).collect()
}

fn bucket_term(write: &WriteSpec, schema: &Schema) -> Result<Option<Term>> {
    let Some(buckets) = &write.buckets else { return Ok(None) };
    if buckets.columns.len() > 1 {
        return Err("an Iceberg table's buckets are of one column".into());
    }
    let transform = job::Transform::Bucket(buckets.count);
    partitions::term(schema, &PartitionField { column: buckets.columns.clone(), transform })
        .map(Some)
}

/// A sink need not say how the table is partitioned, but what it says must be so.
fn check_partitioning(table: &TableMetadata, write: &WriteSpec) -> Result<()> {
    if matches!(write.operation, Operation::Rewrite { .. } | Operation::ChangeRows { .. }) {
        return Ok(());
    }
    let (schema, terms) =
        (table.current_schema(), partitions::terms(table.default_partition_spec()));
    let mut identities = terms.clone();
    identities.retain(|(id, transform)| {
        *transform == Transform::Identity && schema.as_struct().field_by_id(*id).is_some()
    });
    if (write.partition_by.is_empty() || identity_terms(write, schema)? == identities)
        && bucket_term(write, schema)?.is_none_or(|it| terms.contains(&it))
    {
        return Ok(());
    }
    let shown = terms.iter().map(|(id, transform)| {
        let name = schema.name_by_field_id(*id).unwrap_or_default();
        if *transform == Transform::Identity {
            name.into()
        } else {
            format!("{transform} of {name}")
        }
    });
    let layout = match shown.collect::<Vec<_>>().join(", ") {
        fields if fields.is_empty() => "not partitioned".into(),
        fields => format!("partitioned by {fields}"),
    };
    Err(format!("the table is {layout}; leave out the sink's `partition_by` and `bucket_by`")
        .into())
}

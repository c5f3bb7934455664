//! One table of a catalog, which need not exist yet.

use std::path::Path;
use std::sync::Arc;

use iceberg::spec::TableMetadata;
use iceberg::{TableCreation, TableRequirement, TableUpdate};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Address, Client, Method};
use crate::Result;
use crate::transaction::CommitResult;

pub(crate) struct RestTable {
    client: Arc<Client>,
    namespace: Vec<String>,
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Loaded {
    metadata_location: Option<String>,
    metadata: Box<RawValue>,
}

impl RestTable {
    /// `None` unless `path` is a locator.
    pub(crate) fn at(path: &Path) -> Result<Option<Self>> {
        let Some((address, namespace, name)) = Address::of_locator(path)? else { return Ok(None) };
        Ok(Some(Self { client: Client::of(&address)?, namespace, name }))
    }

    /// The location of its current metadata file, and the JSON that it holds.
    pub(crate) fn load(&self) -> Result<Option<(String, String)>> {
        let loaded = self.client.send(Method::Get, &self.route()?)?.found::<Loaded>()?;
        Ok(loaded.map(|it| (it.metadata_location.unwrap_or_default(), it.metadata.get().into())))
    }

    /// The metadata that the catalog would give a new table. Only a commit creates it.
    pub(crate) fn stage(&self, creation: TableCreation) -> Result<TableMetadata> {
        let TableCreation { location, schema, partition_spec, sort_order, mut properties, .. } =
            creation;
        properties.insert("format-version".into(), (creation.format_version as u8).to_string());
        let mut body = json!({
            "name": self.name,
            "location": location,
            "schema": schema,
            "partition-spec": partition_spec,
            "write-order": sort_order,
            "properties": properties,
            "stage-create": true,
        });
        body.as_object_mut()
            .into_iter()
            .for_each(|it| it.retain(|_, value| !Value::is_null(value)));
        let route = format!("namespaces/{}/tables", self.client.namespace(&self.namespace)?);
        let staged: Loaded = self.client.send(Method::Post(&body), &route)?.json()?;
        Ok(serde_json::from_str(staged.metadata.get())?)
    }

    /// After an error the commit may have been made, or may yet be.
    pub(crate) fn commit(
        &self,
        requirements: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> Result<CommitResult> {
        let identifier = json!({"namespace": self.namespace, "name": self.name});
        let body =
            json!({"identifier": identifier, "requirements": requirements, "updates": updates});
        let is_made = self.client.send(Method::Post(&body), &self.route()?)?.unless(409)?;
        Ok(if is_made { CommitResult::Committed } else { CommitResult::Stale })
    }

    fn route(&self) -> Result<String> {
        self.client.table_route(&self.namespace, &self.name)
    }
}

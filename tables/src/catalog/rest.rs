//! An Iceberg REST catalog. Its names are case-sensitive, as they are to Spark.

use std::path::PathBuf;
use std::sync::Arc;

use batchctl_runtime::{ErrorClass, Failure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{Catalog, CatalogEntry, TableName};
use crate::Result;
use crate::formats::IN_CATALOGS;
use crate::rest_catalog::{Address, Client, Method};

/// It sends no request yet.
pub(super) fn open(name: &str, url: &str) -> Result<Arc<dyn Catalog>, Failure> {
    let address = Address::parse(url).map_err(|it| failure(name, it))?;
    Ok(Arc::new(RestCatalog { name: name.into(), address }))
}

fn failure(catalog: &str, problem: impl std::fmt::Display) -> Failure {
    ErrorClass::Invalid.because(format!("catalog {catalog}: {problem}"))
}

struct RestCatalog {
    name: String,
    address: Address,
}

impl RestCatalog {
    fn ask<T>(&self, ask: impl FnOnce(&Client) -> Result<T>) -> Result<T, Failure> {
        Client::of(&self.address).and_then(|it| ask(&it)).map_err(|it| failure(&self.name, it))
    }
}

fn no_namespace(namespace: &[String]) -> String {
    format!("there is no namespace {}", namespace.join("."))
}

fn identifier(table: &TableName) -> Value {
    json!({"namespace": table.namespace, "name": table.name})
}

impl Catalog for RestCatalog {
    fn namespaces(&self, parent: &[String]) -> Result<Vec<String>, Failure> {
        self.ask(|client| {
            let route = match parent {
                [] => "namespaces".into(),
                _ => format!("namespaces?parent={}", client.namespace(parent)?),
            };
            let listed = client.list::<Vec<String>>(&route, "namespaces")?;
            let listed = listed.ok_or_else(|| no_namespace(parent))?.into_iter();
            let children =
                listed.filter(|it| it.len() == parent.len() + 1 && it.starts_with(parent));
            Ok(children.filter_map(|mut it| it.pop()).collect())
        })
    }

    fn has_namespace(&self, namespace: &[String]) -> Result<bool, Failure> {
        self.ask(|client| {
            let route = format!("namespaces/{}", client.namespace(namespace)?);
            Ok(namespace.is_empty() || client.send(Method::Get, &route)?.unless(404)?)
        })
    }

    fn create_namespace(&self, namespace: &[String]) -> Result<bool, Failure> {
        let body = json!({"namespace": namespace, "properties": {}});
        self.ask(|client| {
            client.namespace(namespace)?;
            client.send(Method::Post(&body), "namespaces")?.unless(409)
        })
    }

    fn drop_namespace(&self, namespace: &[String]) -> Result<bool, Failure> {
        self.ask(|client| {
            let route = format!("namespaces/{}", client.namespace(namespace)?);
            client.send(Method::Delete, &route)?.unless(404)
        })
    }

    fn tables(&self, namespace: &[String]) -> Result<Vec<String>, Failure> {
        #[derive(Deserialize)]
        struct Identifier {
            name: String,
        }
        self.ask(|client| {
            let route = format!("namespaces/{}/tables", client.namespace(namespace)?);
            let listed = client.list::<Identifier>(&route, "identifiers")?;
            Ok(listed
                .ok_or_else(|| no_namespace(namespace))?
                .into_iter()
                .map(|it| it.name)
                .collect())
        })
    }

    fn find(&self, table: &TableName) -> Result<Option<CatalogEntry>, Failure> {
        let path = self.path_for(table)?;
        let found = self.ask(|client| {
            let route = client.table_route(&table.namespace, &table.name)?;
            client.send(Method::Get, &format!("{route}?snapshots=refs"))?.found::<IgnoredAny>()
        })?;
        Ok(found.map(|_| CatalogEntry::Table { path, format: IN_CATALOGS, is_managed: true }))
    }

    fn path_for(&self, table: &TableName) -> Result<PathBuf, Failure> {
        match table.namespace.is_empty() {
            true => Err(failure(&self.name, format!("the table {} needs a namespace", table.name))),
            false => Ok(self.address.locator(&table.namespace, &table.name)),
        }
    }

    fn drop_table(&self, table: &TableName, purges: bool) -> Result<bool, Failure> {
        self.ask(|client| {
            let route = client.table_route(&table.namespace, &table.name)?;
            client.send(Method::Delete, &format!("{route}?purgeRequested={purges}"))?.unless(404)
        })
    }

    fn rename_table(&self, from: &TableName, to: &TableName) -> Result<(), Failure> {
        let body = json!({"source": identifier(from), "destination": identifier(to)});
        self.ask(|client| client.send(Method::Post(&body), "tables/rename")?.check())
    }
}

//! A catalog's URL, and the locator that stands for the path of one of its tables.
//!
//! A locator is `iceberg+URL/NAMESPACE.TABLE`, and then `;warehouse=W` if the catalog has one.
//! Job journals store it.

use std::fmt;
use std::path::{Path, PathBuf};

use batchctl_job::engine::{LOCATOR_PREFIX, Place};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

use crate::Result;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
const WAREHOUSE: &str = ";warehouse=";

/// Text as one part of a URL, or of a locator's name.
pub(super) fn escaped(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

fn unescaped(text: &str) -> Result<String> {
    Ok(percent_decode_str(text).decode_utf8()?.into_owned())
}

/// Where a catalog is.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    /// What stands before `/v1/`.
    pub(super) base: String,
    pub(super) warehouse: Option<String>,
}

impl Address {
    /// No error repeats `url`, which may hold a secret.
    pub(crate) fn parse(url: &str) -> Result<Self> {
        let url = Url::parse(url.trim()).ok().filter(|it| ["http", "https"].contains(&it.scheme()));
        let mut url = url.ok_or("a catalog's URL starts with https:// or http://")?;
        let is_warehouse = url.query_pairs().all(|(key, _)| key == "warehouse");
        if !url.username().is_empty() || url.password().is_some() {
            return Err(
                "a catalog's URL may not hold credentials; set those in the environment".into()
            );
        } else if !is_warehouse || url.fragment().is_some() {
            return Err("a catalog's URL takes only the parameter ?warehouse=NAME".into());
        }
        let warehouse = url.query_pairs().last().map(|(_, value)| value.into_owned());
        url.set_query(None);
        Ok(Self { base: url.as_str().trim_end_matches('/').into(), warehouse })
    }

    pub(crate) fn locator(&self, namespace: &[String], name: &str) -> PathBuf {
        let parts = namespace.iter().map(|it| escaped(it)).chain([escaped(name)]);
        let warehouse = self.warehouse.iter().map(|it| format!("{WAREHOUSE}{}", escaped(it)));
        let (name, warehouse) = (Vec::from_iter(parts).join("."), String::from_iter(warehouse));
        format!("{LOCATOR_PREFIX}{}/{name}{warehouse}", self.base).into()
    }

    /// The catalog, the namespace and the name of a table, if `path` is a locator.
    pub(super) fn of_locator(path: &Path) -> Result<Option<(Self, Vec<String>, String)>> {
        let Place::Catalog(text) = Place::of(path) else { return Ok(None) };
        let malformed = "the path of a table in a catalog ends in NAMESPACE.TABLE";
        let (url, last) = text.rsplit_once('/').ok_or(malformed)?;
        let (name, warehouse) = match last.split_once(WAREHOUSE) {
            Some((name, warehouse)) => (name, Some(unescaped(warehouse)?)),
            None => (last, None),
        };
        let mut namespace = name.split('.').map(unescaped).collect::<Result<Vec<_>>>()?;
        let name = namespace.pop().filter(|_| !namespace.is_empty()).ok_or(malformed)?;
        Ok(Some((Self { warehouse, ..Self::parse(url)? }, namespace, name)))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.base)
    }
}

#[cfg(test)]
mod tests {
    use batchctl_job::engine::destination;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_locator_gives_back_any_names(
            namespace in prop::collection::vec("[a./;%?* é]{1,5}", 1..3),
            name in "[a./;%?* é]{1,5}",
            warehouse in prop::option::of("[s3:/;=.]{1,8}"),
        ) {
            let address = Address { warehouse, ..Address::parse("https://lake:8181/api/").unwrap() };
            let locator = destination(&address.locator(&namespace, &name)).unwrap();
            prop_assert_eq!(Address::of_locator(&locator).unwrap(), Some((address, namespace, name)));
        }
    }

    #[test]
    fn a_url_with_a_secret_is_refused_without_it() {
        for url in ["https://me:SECRET@lake", "https://lake?token=SECRET", "thrift://SECRET"] {
            assert!(!Address::parse(url).unwrap_err().to_string().contains("SECRET"));
        }
    }
}

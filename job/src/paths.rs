//! Paths as the cluster receives them: absolute local paths, or URLs in an object store.
//!
//! Each place has one canonical spelling, so the rest of the system can compare paths as text:
//!
//! - `s3://bucket/key`
//! - `gs://bucket/key`
//! - `abfss://container@account.dfs.core.windows.net/key`
//!
//! As in Spark, a key is taken literally: `%20` is three characters, and not a space.

use std::path::{Component, Path, PathBuf};

use batchctl_client::Failure;

use crate::error::invalid;

/// Nodes send their credentials to the host that a job names, so it must be one of Azure's.
const AZURE_DOMAINS: [&str; 3] =
    ["core.windows.net", "core.usgovcloudapi.net", "core.chinacloudapi.cn"];
const AZURE_ACCOUNT_VARIABLE: &str = "AZURE_STORAGE_ACCOUNT_NAME";

/// What stands before a catalog's URL in a locator, which serves as the path of one of its tables.
pub const LOCATOR_PREFIX: &str = "iceberg+";

/// What a canonical path leads to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place<'a> {
    Local,
    Object(ObjectUrl<'a>),
    /// A table of a REST catalog, by the URL in its locator. It is no folder: nothing is below it.
    Catalog(&'a str),
}

impl<'a> Place<'a> {
    pub fn of(path: &'a Path) -> Self {
        let url = path.to_str().and_then(|it| it.strip_prefix(LOCATOR_PREFIX));
        match url.filter(|it| it.starts_with("https://") || it.starts_with("http://")) {
            Some(url) => Self::Catalog(url),
            None => ObjectUrl::of(path).map_or(Self::Local, Self::Object),
        }
    }
}

/// A kind of object store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cloud {
    S3,
    Gcs,
    Azure,
}

impl Cloud {
    /// The URL schemes that name it. The first is the canonical one.
    fn schemes(self) -> &'static [&'static str] {
        match self {
            Self::S3 => &["s3", "s3a", "s3n"],
            Self::Gcs => &["gs", "gcs"],
            Self::Azure => &["abfss", "abfs", "wasbs", "wasb", "az", "azure"],
        }
    }

    fn with_scheme(scheme: &str) -> Option<Self> {
        [Self::S3, Self::Gcs, Self::Azure].into_iter().find(|it| it.schemes().contains(&scheme))
    }
}

/// The parts of a canonical path in an object store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ObjectUrl<'a> {
    pub cloud: Cloud,
    /// The scheme and the bucket, with no trailing slash.
    pub root: &'a str,
    /// On Azure, this is `container@host`.
    pub bucket: &'a str,
    pub key: &'a str,
}

impl<'a> ObjectUrl<'a> {
    /// Splits a path that [`absolute`] returned. Gives `None` if it is local.
    pub fn of(path: &'a Path) -> Option<Self> {
        if path.is_absolute() {
            return None;
        }
        let text = path.to_str()?;
        let (scheme, rest) = text.split_once("://")?;
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        let root = &text[..text.len() - rest.len() + bucket.len()];
        Some(Self { cloud: Cloud::with_scheme(scheme)?, root, bucket, key })
    }
}

/// Whether `path` is written as a URL, of any scheme. Hadoop also writes one slash: `dbfs:/mnt`.
pub fn is_url(path: &Path) -> bool {
    let text = path.to_string_lossy();
    text.contains("://") || text.split_once('/').is_some_and(|(first, _)| first.ends_with(':'))
}

/// The canonical spelling of `path`. A relative path starts from the current folder.
pub fn absolute(path: &Path) -> Result<PathBuf, Failure> {
    let text = path.to_str().ok_or_else(|| invalid(format!("{path:?} is not UTF-8")))?;
    if let Place::Catalog(_) = Place::of(path) {
        return Ok(path.into());
    }
    let Some((scheme, rest)) = text.split_once(":/").filter(|_| is_url(path)) else {
        return std::path::absolute(path).map_err(|it| invalid(format!("path {text:?}: {it}")));
    };
    // A URL may hold a password or a signature, so no message repeats one that is unchecked.
    let scheme = scheme.to_lowercase();
    match (Cloud::with_scheme(&scheme), rest.strip_prefix('/')) {
        (Some(cloud), Some(rest)) => object_path(cloud, rest),
        (Some(_), None) => Err(format!("the URL needs two slashes: {scheme}://")),
        (None, _) if scheme == "file" => local_path(rest),
        (None, _) => Err(format!(
            "the URL scheme {scheme}:// is not supported; use a local path, s3://, gs:// or abfss://"
        )),
    }
    .map_err(invalid)
}

/// The canonical spelling of an output folder, which has no trailing slash.
pub fn destination(path: &Path) -> Result<PathBuf, Failure> {
    let path = absolute(path)?;
    match (Place::of(&path), path.components().next_back()) {
        (Place::Catalog(_), _) => Ok(path),
        (Place::Object(url), _) if !url.key.is_empty() => Ok(path),
        (Place::Local, Some(Component::Normal(_))) => Ok(path.components().collect()),
        _ => Err(invalid(format!("the output {} must end in a folder's name", path.display()))),
    }
}

/// `rest` is what follows `file:/`. It starts with another slash if the URL has a place for a host.
fn local_path(rest: &str) -> Result<PathBuf, String> {
    let path = match rest.strip_prefix('/').map(|it| it.split_once('/')) {
        None => rest,
        Some(Some(("" | "localhost", path))) => path,
        Some(_) => return Err("a file URL needs three slashes: file:///PATH".into()),
    };
    Ok(Path::new("/").join(path).components().collect())
}

/// `rest` is what follows the scheme and its two slashes.
fn object_path(cloud: Cloud, rest: &str) -> Result<PathBuf, String> {
    let (scheme, rest) = (cloud.schemes()[0], rest.trim_end_matches('/'));
    let (bucket, key) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let has_signature = ["?sig=", "&sig="].iter().any(|start| key.contains(start));
    if bucket.contains([':', '?', '&']) || cloud == Cloud::Azure && has_signature {
        return Err(format!(
            "a {scheme}:// URL may not hold a port or credentials; set those in each node's environment"
        ));
    }
    let bucket = match cloud {
        Cloud::Azure => azure_container(&bucket.to_lowercase())?,
        _ if is_name(bucket, "._-") => bucket.to_owned(),
        _ => return Err(format!("{scheme}://{bucket} does not name a bucket")),
    };
    let path = format!("{scheme}://{bucket}{key}");
    if key.split('/').skip(1).any(|part| ["", ".", ".."].contains(&part)) {
        return Err(format!("{path} has a part that is empty, `.` or `..`"));
    }
    Ok(path.into())
}

/// Gives `container@account.dfs.domain`. An account's `dfs` and `blob` hosts serve the same files.
fn azure_container(authority: &str) -> Result<String, String> {
    let (container, host) = match authority.split_once('@') {
        Some((container, host)) => (container, host.to_owned()),
        None => {
            let account = std::env::var(AZURE_ACCOUNT_VARIABLE).unwrap_or_default().to_lowercase();
            if account.is_empty() {
                return Err(format!(
                    "the Azure container {authority} has no account; write abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH, or set {AZURE_ACCOUNT_VARIABLE}"
                ));
            }
            (authority, format!("{account}.dfs.{}", AZURE_DOMAINS[0]))
        }
    };
    match host.splitn(3, '.').collect::<Vec<_>>()[..] {
        [account, "dfs" | "blob", domain]
            if is_name(container, "-$")
                && is_name(account, "")
                && AZURE_DOMAINS.contains(&domain) =>
        {
            Ok(format!("{container}@{account}.dfs.{domain}"))
        }
        _ => Err(format!(
            "{container}@{host} is not a container in Azure Storage; write abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH"
        )),
    }
}

fn is_name(text: &str, punctuation: &str) -> bool {
    !text.is_empty()
        && text.chars().all(|it| it.is_ascii_alphanumeric() || punctuation.contains(it))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const AZURE: &str = "abfss://lake@acme.dfs.core.windows.net/a/b";

    fn canonical(text: &str) -> Result<String, String> {
        let path = absolute(text.as_ref()).map_err(|failure| failure.message)?;
        Ok(path.to_str().unwrap().to_owned())
    }

    #[test]
    fn every_spelling_of_a_place_gives_one_path() {
        for (spelling, expected) in [
            ("S3A://lake/a/b/", "s3://lake/a/b"),
            ("s3n://lake", "s3://lake"),
            ("gcs://lake/a%20b", "gs://lake/a%20b"),
            ("abfs://lake@ACME.dfs.core.windows.net/a/b//", AZURE),
            ("wasbs://lake@acme.blob.core.windows.net/a/b", AZURE),
            ("az://lake@acme.dfs.core.windows.net/a/b", AZURE),
            ("file:///a/b", "/a/b"),
            ("file:/a/b", "/a/b"),
            ("FILE://localhost/a/./b", "/a/b"),
            ("/a/at=12:/b", "/a/at=12:/b"),
        ] {
            assert_eq!(canonical(spelling).unwrap(), expected);
        }
    }

    #[test]
    fn what_is_not_understood_is_refused_by_name_and_without_its_secret() {
        for (spelling, words) in [
            ("hdfs://user:SECRET@host/a", "hdfs://"),
            ("dbfs:/mnt/a", "dbfs://"),
            ("https://acme.blob.core.windows.net/lake?sig=SECRET", "https://"),
            ("s3:/lake/a", "two slashes"),
            ("s3a://key:SECRET/SECRET@lake/a", "credentials"),
            ("abfss://lake@acme.dfs.core.windows.net/a?sv=1&sig=SECRET", "credentials"),
            ("abfss://lake@acme.dfs.core.windows.net?sv=1&sig=SECRET", "credentials"),
            ("s3:///a", "does not name a bucket"),
            ("gs://lake/a/../b", "`..`"),
            ("abfss://lake@acme.dfs.example.com/a", "not a container in Azure"),
            ("file://data/a", "three slashes"),
        ] {
            let message = canonical(spelling).unwrap_err();
            assert!(message.contains(words) && !message.contains("SECRET"), "{message}");
        }
    }

    proptest! {
        #[test]
        fn a_canonical_path_is_its_own_canonical_path(
            text in "(s3a|gs|wasbs|file|x)?:?/{0,3}(b|c@a\\.blob\\.core\\.windows\\.net)[/a.:% ]{0,8}",
        ) {
            if let Ok(once) = canonical(&text) {
                prop_assert!(once.starts_with('/') || ObjectUrl::of(once.as_ref()).is_some());
                prop_assert_eq!(canonical(&once), Ok(once));
            }
        }
    }
}

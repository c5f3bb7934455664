//! The environment variables that configure object stores. Each process reads its own, so that
//! credentials are never in a job or its journal.

use std::collections::HashMap;
use std::hash::Hash;
use std::io;
use std::str::FromStr;

use batchctl_job::engine::ObjectUrl;

pub(super) const INSTANCE_CREDENTIALS: &str = "BATCHCTL_INSTANCE_CREDENTIALS";

/// An empty variable counts as unset, since container templates often leave them so.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// The variables that start with `prefix`, by the `object_store` option that each one sets.
pub(super) fn options<K: FromStr + Eq + Hash>(prefix: &str) -> HashMap<K, String> {
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let option = |name: String| Some((name.to_lowercase().parse().ok()?, variable(&name)?));
    names.filter(|name| name.starts_with(prefix)).filter_map(option).collect()
}

/// Whether `object_store` takes the value for true.
pub(super) fn is_true(value: Option<&String>) -> bool {
    value.is_some_and(|it| ["true", "1", "on", "yes", "y"].contains(&it.to_lowercase().as_str()))
}

/// Whether the machine's metadata service may be asked for credentials. Off a cloud machine that
/// would hang, and on one it would give every job the machine's rights without anyone choosing so.
pub(super) fn allows_instance_credentials() -> bool {
    variable(INSTANCE_CREDENTIALS).is_some_and(|value| value == "true")
}

/// Call this when nothing but the metadata service is left to give credentials.
/// `alternatives` names the variables that the user could set.
pub(super) fn require_instance_credentials(url: ObjectUrl, alternatives: &str) -> io::Result<()> {
    if allows_instance_credentials() {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "there are no keys for {}; on every node set {alternatives}, or {INSTANCE_CREDENTIALS}=true to use the machine's own identity",
        url.root
    )))
}

//! The TOML job file.

use std::path::Path;

use batchctl_client::Failure;
use indexmap::IndexMap;
use serde::Deserialize;

use crate::error::{invalid, unknown};
use crate::params::{Param, ParamType};
use crate::{Job, JobSpec, Sink, Source, Step};

const FILE_VERSION: i64 = 1;

/// Only the sources and sinks of a DataFrame or a statement have these.
const HIDDEN_KEYS: [&str; 5] = ["frame", "as_of", "change", "is_managed", "only_purges"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JobFile {
    #[serde(rename = "version")]
    _version: Option<i64>,
    name: Option<String>,
    #[serde(default)]
    params: IndexMap<String, ParamEntry>,
    #[serde(default)]
    sources: IndexMap<String, Source>,
    #[serde(default)]
    steps: IndexMap<String, Step>,
    #[serde(default)]
    sinks: IndexMap<String, Sink>,
    #[serde(default)]
    checks: IndexMap<String, Check>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `sql`")]
struct Check {
    sql: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { type = \"date\" }")]
struct ParamEntry {
    #[serde(rename = "type", default)]
    kind: ParamType,
    default: Option<toml::Value>,
}

#[doc(hidden)]
impl JobSpec {
    /// The job in `text`, which was read from `path`.
    pub fn from_toml(path: &Path, text: &str) -> Result<Self, Failure> {
        parse(path, text).map_err(|failure| failure.context(path.display()))
    }
}

fn parse(path: &Path, text: &str) -> Result<JobSpec, Failure> {
    let located = |error: toml::de::Error| invalid(describe(&error, text));
    // Check the version first, so that a later version's keys are not reported as unknown.
    let version = text.parse::<toml::Table>().map_err(located)?.remove("version");
    if let Some(other) = version.as_ref().filter(|it| it.as_integer() != Some(FILE_VERSION)) {
        return Err(invalid(format!("this batchctl reads version {FILE_VERSION}, not {other}")));
    }
    let file: JobFile = toml::from_str(text).map_err(located)?;
    if version.is_none() {
        return Err(invalid(format!("the first line must be `version = {FILE_VERSION}`")));
    }
    let of_sources = file
        .sources
        .values()
        .map(|it| [it.frame.is_some(), it.as_of.is_some(), false, false, false]);
    let of_sinks = file
        .sinks
        .values()
        .map(|it| [it.frame.is_some(), false, it.change.is_some(), it.is_managed, it.only_purges]);
    let mut hidden =
        of_sources.chain(of_sinks).flat_map(|given| HIDDEN_KEYS.into_iter().zip(given));
    if let Some((key, _)) = hidden.find(|(_, is_given)| *is_given) {
        return Err(invalid(format!("unknown key `{key}`")));
    }
    let param = |(name, ParamEntry { kind, default })| {
        let as_text = |value| match value {
            toml::Value::String(text) => text,
            toml::Value::Datetime(time) => time.to_string(),
            other => other.to_string(),
        };
        (name, Param { kind, value: default.map(as_text) })
    };
    let stem = || path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let job = Job {
        name: file.name.unwrap_or_else(stem),
        params: file.params.into_iter().map(param).collect(),
        sources: file.sources.into_iter().collect(),
        steps: file.steps.into_iter().collect(),
        sinks: file.sinks.into_iter().collect(),
        checks: file.checks.into_iter().map(|(name, check)| (name, check.sql)).collect(),
        settings: Vec::new(),
    };
    job.spec(path.parent().unwrap_or(path))
}

fn describe(error: &toml::de::Error, text: &str) -> String {
    // Serde writes: unknown field `x`, expected one of `a`, `b`
    let quoted = error.message().split('`').skip(1).step_by(2).enumerate();
    let is_shown = |(place, name): &(usize, &str)| *place == 0 || !HIDDEN_KEYS.contains(name);
    let quoted: Vec<_> = quoted.filter(is_shown).map(|(_, name)| name).collect();
    let message = match (error.message(), quoted.split_first()) {
        (message, Some((name, known))) if message.starts_with("unknown field") => {
            unknown("key", name, known)
        }
        (message, Some((name, known))) if message.starts_with("unknown variant") => {
            unknown("value", name, known)
        }
        (message, _) => message.replace("missing field", "missing key"),
    };
    match error.span().and_then(|span| text.get(..span.start)) {
        Some(before) => format!("line {}: {message}", before.matches('\n').count() + 1),
        None => message,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const JOBS: [&str; 3] = [
        include_str!("../../examples/nightly/job.toml"),
        include_str!("../../examples/pagerank/job.toml"),
        include_str!("../../examples/revenue.toml"),
    ];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_damaged_job_file_is_refused_in_words_or_travels_whole(
            job in prop::sample::select(&JOBS[..]),
            at: prop::sample::Index,
            cut in 0..20_usize,
            noise in "[]\\[=.\"'\n a1é-]{0,3}|= (-1|99999999999|\\[\\]|\\{\\}|\"\"|nan)\n",
        ) {
            let mut text: Vec<_> = job.chars().collect();
            let at = at.index(text.len());
            text.splice(at..text.len().min(at + cut), noise.chars());
            match parse(Path::new("/jobs/job.toml"), &String::from_iter(text)) {
                Ok(spec) => {
                    let sent = spec.request(None).unwrap().spec;
                    prop_assert_eq!(JobSpec::decode(&sent).unwrap().request(None).unwrap().spec, sent);
                }
                Err(failure) => prop_assert!(failure.message.contains(' ')),
            }
        }
    }
}

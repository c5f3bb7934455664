//! The TOML job file.

use std::path::{Path, PathBuf};

use batchctl_runtime::Failure;
use batchctl_tables::{Source, fold_case};
use indexmap::IndexMap;
use serde::Deserialize;

use super::params::{Param, ParamType};
use super::{JobSpec, Sink, Work, absolute, destination};
use crate::errors::{invalid, unknown};

const FILE_VERSION: i64 = 1;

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
    steps: IndexMap<String, StepEntry>,
    #[serde(default)]
    sinks: IndexMap<String, SinkEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { type = \"date\" }")]
struct ParamEntry {
    #[serde(rename = "type", default)]
    kind: ParamType,
    default: Option<toml::Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `sql`")]
struct StepEntry {
    sql: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `input` and `path`")]
struct SinkEntry {
    input: String,
    path: PathBuf,
    #[serde(rename = "format")]
    _format: Option<SinkFormat>,
    #[serde(rename = "mode")]
    _mode: Option<SinkMode>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum SinkFormat {
    Parquet,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum SinkMode {
    ErrorIfExists,
}

pub(super) fn parse(path: &Path, text: &str) -> Result<JobSpec, Failure> {
    let located = |error: toml::de::Error| invalid(describe(&error, text));
    // A later version's keys would all be unknown, which is not the thing to report.
    let version = text.parse::<toml::Table>().map_err(located)?.remove("version");
    if let Some(other) = version.as_ref().filter(|it| it.as_integer() != Some(FILE_VERSION)) {
        return Err(invalid(format!("this batchctl reads version {FILE_VERSION}, not {other}")));
    }
    let file: JobFile = toml::from_str(text).map_err(located)?;
    if version.is_none() {
        return Err(invalid(format!("the first line must be `version = {FILE_VERSION}`")));
    }
    if file.sinks.is_empty() {
        return Err(invalid("the job writes nothing; add [sinks.NAME] with `input` and `path`"));
    }
    let beside = |relative: &Path| match relative.to_string_lossy() {
        text if text.is_empty() || text.contains("://") => relative.to_owned(),
        _ => path.parent().unwrap_or(path).join(relative),
    };
    let steps = folded("steps", file.steps, |step| Ok(step.sql))?;
    let sinks = folded("sinks", file.sinks, |sink| {
        Ok(Sink { input: fold_case(&sink.input), path: destination(&beside(&sink.path))? })
    })?;
    let stem = || path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let mut spec = JobSpec::new(&file.name.unwrap_or_else(stem), Work::Steps { steps, sinks });
    spec.sources.extend(folded("sources", file.sources, |source| {
        Ok(Source { path: absolute(&beside(&source.path))?, ..source })
    })?);
    spec.params.extend(folded("params", file.params, |ParamEntry { kind, default }| {
        let as_text = |value: toml::Value| match value {
            toml::Value::String(text) => text,
            toml::Value::Datetime(time) => time.to_string(),
            other => other.to_string(),
        };
        Ok(Param { kind, value: default.map(as_text) })
    })?);
    Ok(spec)
}

fn folded<A, B>(
    section: &str,
    entries: IndexMap<String, A>,
    convert: impl Fn(A) -> Result<B, Failure>,
) -> Result<IndexMap<String, B>, Failure> {
    let mut folded = IndexMap::new();
    for (name, entry) in entries {
        let entry = convert(entry).map_err(|error| error.context(format!("{section}.{name}")))?;
        if folded.insert(fold_case(&name), entry).is_some() {
            return Err(invalid(format!(
                "two {section} are named {name}; case makes no difference"
            )));
        }
    }
    Ok(folded)
}

fn describe(error: &toml::de::Error, text: &str) -> String {
    // Serde writes: unknown field `x`, expected one of `a`, `b`
    let quoted: Vec<_> = error.message().split('`').skip(1).step_by(2).collect();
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

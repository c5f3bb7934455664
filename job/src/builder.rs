//! A job as its author gives it. A job file is read into the same types.

use std::collections::BTreeMap;
use std::mem::take;
use std::path::{Path, PathBuf};

use batchctl_client::Failure;
use indexmap::IndexMap;
use serde_json::Value;

use crate::error::invalid;
use crate::names::fold_case;
use crate::params::Param;
use crate::paths::{absolute, destination, is_url};
use crate::spec::Work;
use crate::{Error, JobSpec, Sink, Source, Step};

/// Builds a [`JobSpec`]. Its methods are named as the tables of a job file.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Job {
    pub(crate) name: String,
    pub(crate) params: Vec<(String, Param)>,
    pub(crate) sources: Vec<(String, Source)>,
    pub(crate) steps: Vec<(String, Step)>,
    pub(crate) sinks: Vec<(String, Sink)>,
    pub(crate) checks: Vec<(String, String)>,
    pub(crate) settings: Vec<(String, String)>,
}

impl Job {
    /// A job that `batchctl jobs` lists under this name.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Gives `$name` in SQL a value: text, a number or a boolean.
    pub fn param(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.params.push((name.into(), Param::of(value.into())));
        self
    }

    /// Adds a table.
    pub fn source(mut self, name: &str, source: Source) -> Self {
        self.sources.push((name.into(), source));
        self
    }

    /// Adds a step. Steps may come in any order.
    pub fn step(mut self, name: &str, step: Step) -> Self {
        self.steps.push((name.into(), step));
        self
    }

    /// Adds an output. A job needs at least one.
    pub fn sink(mut self, name: &str, sink: Sink) -> Self {
        self.sinks.push((name.into(), sink));
        self
    }

    /// Adds a query that must return no rows, or nothing is published.
    pub fn check(mut self, name: &str, query: impl Into<String>) -> Self {
        self.checks.push((name.into(), query.into()));
        self
    }

    /// Changes an engine setting, as `--set` does.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.settings.push((key.into(), value.to_string()));
        self
    }

    /// Reads the bundles, and checks all but the SQL. Paths are relative to the current folder.
    pub fn build(self) -> Result<JobSpec, Error> {
        let spec = self.spec(Path::new(""))?;
        spec.validate()?;
        Ok(spec)
    }

    /// Relative paths start at `folder`.
    pub(crate) fn spec(mut self, folder: &Path) -> Result<JobSpec, Failure> {
        if self.sinks.is_empty() {
            return Err(invalid(
                "the job writes nothing; add [sinks.NAME] with `input` and `path`",
            ));
        }
        let resolve = |path: &Path| resolve(folder, path);
        let mut steps = IndexMap::new();
        let mut repartitioning = BTreeMap::new();
        let mut cache_policies = BTreeMap::new();
        let parts =
            |step: Step| Ok((step.repartitioning()?, step.cache_policy()?, step.spec(resolve)?));
        for (name, (spread, policy, step)) in by_folded_name("steps", take(&mut self.steps), parts)?
        {
            repartitioning.extend(spread.map(|spread| (name.clone(), spread)));
            cache_policies.extend(policy.map(|policy| (name.clone(), policy)));
            steps.insert(name, step);
        }
        let checks = by_folded_name("checks", take(&mut self.checks), Ok)?;
        let sinks = by_folded_name("sinks", take(&mut self.sinks), |sink| {
            let path = match is_named(&sink.path, &sink.table)? {
                true => PathBuf::new(),
                false => destination(&resolve(&sink.path))?,
            };
            Ok(Sink { input: fold_case(&sink.input), path, ..sink })
        })?;
        let mut spec =
            self.spec_with(Work::Steps { steps, sinks, checks, repartitioning }, folder)?;
        spec.cache_policies = cache_policies;
        Ok(spec)
    }

    /// A job that does `work`, with this one's name, sources, parameters and settings.
    pub(crate) fn spec_with(self, work: Work, folder: &Path) -> Result<JobSpec, Failure> {
        let resolve = |path: &Path| resolve(folder, path);
        let mut spec = JobSpec::new(&self.name, work);
        spec.sources.extend(by_folded_name("sources", self.sources, |mut source| {
            let quarantine = source.options.quarantine.as_deref().map(resolve);
            source.options.quarantine = quarantine.as_deref().map(destination).transpose()?;
            source.settle_time_travel().map_err(invalid)?;
            if !is_named(&source.path, &source.table)? {
                source.path = absolute(&resolve(&source.path))?;
            }
            Ok(source)
        })?);
        spec.params.extend(by_folded_name("params", self.params, Ok)?);
        self.settings.iter().for_each(|(key, value)| spec.set(key, value));
        Ok(spec)
    }
}

/// Whether a source or a sink gives its table's name, and not its path.
fn is_named(path: &Path, table: &Option<String>) -> Result<bool, Failure> {
    match (path.as_os_str().is_empty(), table) {
        (true, None) => Err(invalid("missing key `path`, or `table` in its place")),
        (false, Some(_)) => Err(invalid("give `path` or `table`, not both")),
        (is_named, _) => Ok(is_named),
    }
}

/// Makes a relative path start at `folder`. A URL stays as it is.
fn resolve(folder: &Path, path: &Path) -> PathBuf {
    match path.to_string_lossy() {
        text if text.is_empty() || is_url(path) => path.to_owned(),
        _ => folder.join(path),
    }
}

/// Converts a section's entries, and refuses two names that differ only in case.
fn by_folded_name<A, B>(
    section: &str,
    entries: Vec<(String, A)>,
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

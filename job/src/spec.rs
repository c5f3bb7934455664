//! A job as the cluster is told it. Job files, scripts and the builder all make one [`JobSpec`].

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use batchctl_bus::JobId;
use batchctl_runtime::{Failure, JobRequest};
use bytes::Bytes;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::error::{invalid, unknown};
use crate::params::Param;
use crate::settings::Settings;
use crate::step::{OperatorStep, StepSpec};
use crate::{Source, file};

const SPEC_VERSION: u32 = 1;

/// The form in which names are compared: SQL finds `UserId` as `userid`.
pub fn fold_case(name: &str) -> String {
    name.to_lowercase()
}

/// A job that is ready to submit, made by [`Job::build`](crate::Job::build).
// Its paths are absolute, and its names folded. Job journals store it, so a field may be added
// with a default, but never changed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct JobSpec {
    version: u32,
    name: String,
    #[doc(hidden)]
    pub sources: BTreeMap<String, Source>,
    #[doc(hidden)]
    pub params: BTreeMap<String, Param>,
    #[doc(hidden)]
    pub work: Work,
    settings: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Work {
    /// Views, then one query. With no `output`, the client prints its result.
    Script { sql: String, output: Option<String> },
    /// Named steps, and the sinks that publish some of them.
    Steps { steps: IndexMap<String, StepSpec>, sinks: IndexMap<String, SinkSpec> },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SinkSpec {
    pub input: String,
    pub path: String,
}

#[doc(hidden)]
impl JobSpec {
    /// A script whose result goes to the folder `output`, or else to the client.
    pub fn from_sql(name: &str, sql: &str, output: Option<&Path>) -> Result<Self, Failure> {
        let output = output.map(destination).transpose()?;
        Ok(Self::new(name, Work::Script { sql: sql.to_owned(), output }))
    }

    /// The job in `text`, which was read from `path`.
    pub fn from_toml(path: &Path, text: &str) -> Result<Self, Failure> {
        file::parse(path, text).map_err(|failure| failure.context(path.display()))
    }

    pub(crate) fn new(name: &str, work: Work) -> Self {
        let (sources, params, settings) = Default::default();
        Self { version: SPEC_VERSION, name: name.to_owned(), sources, params, work, settings }
    }

    pub fn steps(&self) -> impl Iterator<Item = (&String, &StepSpec)> {
        let steps = if let Work::Steps { steps, .. } = &self.work { Some(steps) } else { None };
        steps.into_iter().flatten()
    }

    pub fn operators(&self) -> impl Iterator<Item = &OperatorStep> {
        self.steps().filter_map(|(_, step)| match step {
            StepSpec::Operator(step) => Some(&**step),
            _ => None,
        })
    }

    /// By hash.
    pub fn bundles(&self) -> BTreeMap<String, Bytes> {
        let bundles = self.operators().filter_map(|step| step.bundle.as_ref());
        bundles.map(|bundle| (bundle.hash.clone(), bundle.content.clone())).collect()
    }

    pub fn has_table(&self, name: &str) -> bool {
        self.sources.contains_key(&fold_case(name))
    }

    /// Adds a table, or gives one of the job's sources another path.
    pub fn set_table(&mut self, name: &str, path: &Path) -> Result<(), Failure> {
        self.sources.entry(fold_case(name)).or_default().path = absolute(path)?;
        Ok(())
    }

    /// A job file must declare the parameter. In a script it is a string.
    pub fn set_param(&mut self, name: &str, value: &str) -> Result<(), Failure> {
        let known: Vec<_> = self.params.keys().cloned().collect();
        let param = match self.work {
            Work::Script { .. } => Some(self.params.entry(fold_case(name)).or_default()),
            Work::Steps { .. } => self.params.get_mut(&fold_case(name)),
        };
        param.ok_or_else(|| invalid(unknown("parameter", name, &known)))?.value =
            Some(value.into());
        Ok(())
    }

    pub fn set(&mut self, key: &str, value: &str) {
        self.settings.insert(fold_case(key), value.to_owned());
    }

    pub fn settings(&self) -> Result<Settings, Failure> {
        Settings::parse(&self.settings).map_err(invalid)
    }

    /// The folders that the job publishes.
    pub fn destinations(&self) -> Vec<String> {
        match &self.work {
            Work::Script { output, .. } => output.iter().cloned().collect(),
            Work::Steps { sinks, .. } => sinks.values().map(|sink| sink.path.clone()).collect(),
        }
    }

    /// Checks all but the SQL and the tables.
    pub fn validate(&self) -> Result<(), Failure> {
        self.settings()?;
        for (name, param) in &self.params {
            param.check(name).map_err(invalid)?;
        }
        let Work::Steps { steps, sinks } = &self.work else { return Ok(()) };
        let inputs: Vec<_> = steps.keys().chain(self.sources.keys()).collect();
        for (name, step) in steps {
            if self.sources.contains_key(name) {
                return Err(invalid(format!("step {name}: a source has the same name")));
            } else if let Some(input) = step.named_inputs().iter().find(|it| !inputs.contains(it)) {
                return Err(invalid(format!("step {name}: {}", unknown("input", input, &inputs))));
            }
        }
        let mut paths = BTreeSet::<&Path>::new();
        for (name, SinkSpec { input, path }) in sinks {
            let overlaps =
                |other: &&Path| other.starts_with(path) || Path::new(path).starts_with(other);
            if !inputs.contains(&input) {
                return Err(invalid(format!("sink {name}: {}", unknown("input", input, &inputs))));
            } else if paths.iter().any(overlaps) {
                return Err(invalid(format!("sink {name}: {path} overlaps another sink's path")));
            }
            paths.insert(Path::new(path));
        }
        Ok(())
    }

    pub fn request(&self, key: Option<String>) -> Result<JobRequest, Failure> {
        let settings = self.settings()?;
        Ok(JobRequest {
            id: JobId::generate(),
            key,
            name: self.name.chars().take(200).collect(),
            spec: serde_json::to_string(self).map_err(invalid)?,
            destinations: self.destinations(),
            node_wait: settings.cluster_wait,
            speculate: settings.speculate,
        })
    }

    pub fn decode(json: &str) -> Result<Self, Failure> {
        let spec = serde_json::from_str::<Self>(json).ok();
        spec.filter(|spec| spec.version == SPEC_VERSION).ok_or_else(|| {
            invalid(
                "the coordinator cannot read this job; submit with the cluster's batchctl build",
            )
        })
    }
}

pub(crate) fn absolute(path: &Path) -> Result<PathBuf, Failure> {
    let text = path.to_str().ok_or_else(|| invalid(format!("{path:?} is not UTF-8")))?;
    if text.contains("://") {
        return Err(invalid(format!("{text} is a URL, and batchctl takes only file paths")));
    }
    std::path::absolute(path).map_err(|error| invalid(format!("path {text:?}: {error}")))
}

/// With no trailing slash, so that two spellings of one folder compare equal.
pub(crate) fn destination(path: &Path) -> Result<String, Failure> {
    let path = absolute(path)?;
    if !matches!(path.components().next_back(), Some(Component::Normal(_))) {
        return Err(invalid(format!("the output {} must end in a folder's name", path.display())));
    }
    Ok(path.components().collect::<PathBuf>().to_string_lossy().into_owned())
}

//! A job as it is sent to the cluster. Job files, scripts and the builder all make one [`JobSpec`].

use std::collections::BTreeMap;
use std::path::Path;

use batchctl_bus::JobId;
use batchctl_client::{BundleUpload, Failure, JobRequest};
use bytes::Bytes;
use chrono::NaiveDate;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::bundle::Bundle;
use crate::error::{invalid, unknown};
use crate::names::fold_case;
use crate::params::Param;
use crate::paths::{absolute, destination};
use crate::settings::{LIMIT_KEYS, Settings};
use crate::sink::{JobKey, Mark};
use crate::step::{CachePolicy, OperatorStep, Repartitioning, StepSpec};
use crate::{Sink, Source};

const SPEC_VERSION: u32 = 1;
const SCRIPT_NAME_CHARS: usize = 40;

/// The most text that the history keeps for a job.
const MAX_TEXT_BYTES: usize = 16 << 10;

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
    /// By step name, for the steps that set `cache` or `broadcast`.
    #[doc(hidden)]
    #[serde(rename = "keeping", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub cache_policies: BTreeMap<String, CachePolicy>,
    settings: BTreeMap<String, String>,
    #[doc(hidden)]
    #[serde(default)]
    pub mark: Option<Mark>,
    /// For a dry run: the job publishes nothing, and returns the partitions of this sink.
    #[doc(hidden)]
    #[serde(default)]
    pub preview: Option<String>,
    /// For `explain`: the job may do all its work, but publishes and prints nothing.
    #[doc(hidden)]
    #[serde(rename = "is_rehearsal", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_explain: bool,
    /// The job's `--id`. It is sent beside the spec, and the planner sets it here.
    #[doc(hidden)]
    #[serde(skip)]
    pub key: Option<JobKey>,
    /// What the job's tables record of that key.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "KeyRecord::is_whole")]
    pub key_record: KeyRecord,
    /// For a plan that was made from a script: what tells it from another job with the same key.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyRecord {
    #[default]
    Whole,
    /// The key only lets a request that is sent twice find its job, so it need not outlive that.
    Nothing,
    /// This, in its place.
    Other(JobKey),
}

impl KeyRecord {
    fn is_whole(&self) -> bool {
        matches!(self, Self::Whole)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Work {
    /// Views, then one query. With no `output`, the client prints its result.
    Script { sql: String, output: Option<String> },
    /// Named steps, and the sinks that publish some of them.
    Steps {
        steps: IndexMap<String, StepSpec>,
        sinks: IndexMap<String, Sink>,
        #[serde(default)]
        checks: IndexMap<String, String>,
        /// By step name, for the steps that set `repartition` or `coalesce`.
        #[serde(rename = "respread", default)]
        repartitioning: BTreeMap<String, Repartitioning>,
    },
    /// A DataFrame's action. With no `sink`, the client reads its result.
    Plan {
        /// The front end's unresolved plan, which has a version of its own.
        plan: String,
        sink: Option<Box<Sink>>,
        /// The functions and the rows that the plan names by their hashes.
        bundles: Vec<Bundle>,
        /// What the job does, for users to read.
        text: String,
    },
    /// Rewrites the small files of the sink's table, in the partitions for which `filter` holds.
    Compact { sink: Box<Sink>, filter: Option<String> },
}

#[doc(hidden)]
impl JobSpec {
    /// A script whose result goes to the folder `output`, or else to the client.
    pub fn from_sql(name: &str, sql: &str, output: Option<&Path>) -> Result<Self, Failure> {
        let output = output.map(destination).transpose()?.map(|it| it.display().to_string());
        Ok(Self::new(name, Work::Script { sql: sql.to_owned(), output }))
    }

    /// Names a script that has no file by its first words.
    pub fn name_of_script(sql: &str) -> String {
        let words = sql.split_whitespace().flat_map(|word| word.chars().chain([' ']));
        words.take(SCRIPT_NAME_CHARS).collect::<String>().trim().to_owned()
    }

    /// `sink` names the table, and says how its new files are to be written.
    pub fn compaction(sink: Sink, filter: Option<String>) -> Result<Self, Failure> {
        let sink = Box::new(Sink { path: destination(&sink.path)?, ..sink });
        Ok(Self::new(&format!("compact {}", sink.path.display()), Work::Compact { sink, filter }))
    }

    pub fn new(name: &str, work: Work) -> Self {
        Self {
            version: SPEC_VERSION,
            name: name.to_owned(),
            sources: BTreeMap::new(),
            params: BTreeMap::new(),
            work,
            cache_policies: BTreeMap::new(),
            settings: BTreeMap::new(),
            mark: None,
            preview: None,
            is_explain: false,
            key: None,
            key_record: KeyRecord::Whole,
            identity: None,
        }
    }

    /// A checksum of everything that can change the job's rows. Tables store it.
    fn checksum(&self) -> Result<u32, Failure> {
        let definition = match self.work {
            // A plan has ids and seeds that differ each time its program runs.
            Work::Plan { .. } => match &self.identity {
                Some(identity) => serde_json::to_vec(identity),
                None => serde_json::to_vec(&self.destinations()),
            },
            _ => {
                // Only the run that finds no table has this, and a rerun is still the same job.
                let mut spec = Self::new("", self.work.clone());
                spec.named_sinks_mut().for_each(|(_, sink)| sink.is_managed = false);
                serde_json::to_vec(&(&self.sources, &self.params, &spec.work))
            }
        };
        Ok(crc32fast::hash(&definition.map_err(invalid)?))
    }

    /// What tables record of this job, if `key` is its `--id`.
    pub fn key_for(&self, key: &str) -> Result<JobKey, Failure> {
        Ok(JobKey { key: key.into(), job_checksum: self.checksum()? })
    }

    /// Makes the job's commits record the `--id` that it was submitted with.
    pub fn set_key(&mut self, key: &str) -> Result<(), Failure> {
        self.key = match &self.key_record {
            KeyRecord::Whole => Some(self.key_for(key)?),
            KeyRecord::Nothing => None,
            KeyRecord::Other(other) => Some(other.clone()),
        };
        Ok(())
    }

    /// A backfill's run for one day, which is the value of `param`.
    pub fn for_day(&self, param: &str, day: NaiveDate) -> Result<Self, Failure> {
        let mut spec = self.clone();
        spec.set_param(param, "")?;
        let job_checksum = spec.checksum()?;
        spec.set_param(param, &day.to_string())?;
        spec.mark = Some(Mark { series: self.name.clone(), day, job_checksum });
        spec.name = format!("{} {day}", self.name);
        Ok(spec)
    }

    /// The sinks and their names. A script's output is the sink `output`.
    pub fn sinks(&self) -> Vec<(String, Sink)> {
        match &self.work {
            Work::Script { output, .. } => {
                output.iter().map(|path| ("output".into(), Sink::new("", path))).collect()
            }
            Work::Steps { sinks, .. } => sinks.clone().into_iter().collect(),
            Work::Plan { sink, .. } => {
                sink.iter().map(|sink| ("output".into(), Sink::clone(sink))).collect()
            }
            Work::Compact { sink, .. } => vec![("compact".into(), Sink::clone(sink))],
        }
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

    fn all_bundles(&self) -> impl Iterator<Item = &Bundle> {
        let of_plan = if let Work::Plan { bundles, .. } = &self.work { &bundles[..] } else { &[] };
        self.operators().filter_map(|step| step.bundle.as_ref()).chain(of_plan)
    }

    /// The content of each bundle, by its hash.
    pub fn bundles(&self) -> BTreeMap<String, Bytes> {
        self.all_bundles().map(|bundle| (bundle.hash.clone(), bundle.content.clone())).collect()
    }

    /// The job's bundles, each once.
    pub fn uploads(&self) -> Vec<BundleUpload> {
        let by_hash: BTreeMap<_, _> =
            self.all_bundles().map(|bundle| (&bundle.hash, bundle)).collect();
        let bundles = by_hash.into_values().cloned();
        bundles.map(|Bundle { name, hash, content }| BundleUpload { name, hash, content }).collect()
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn has_table(&self, name: &str) -> bool {
        self.sources.contains_key(&fold_case(name))
    }

    /// Adds a table, or gives one of the job's sources another path.
    pub fn set_table(&mut self, name: &str, path: &Path) -> Result<(), Failure> {
        let source = self.sources.entry(fold_case(name)).or_default();
        (source.path, source.table) = (absolute(path)?, None);
        Ok(())
    }

    /// The sinks of a job file, so that those that name a table can be given its path.
    pub fn named_sinks_mut(&mut self) -> impl Iterator<Item = (&String, &mut Sink)> {
        let sinks = if let Work::Steps { sinks, .. } = &mut self.work { Some(sinks) } else { None };
        sinks.into_iter().flatten()
    }

    /// A job file must declare the parameter. In a script it is a string.
    pub fn set_param(&mut self, name: &str, value: &str) -> Result<(), Failure> {
        let known: Vec<_> = self.params.keys().cloned().collect();
        let param = match self.work {
            Work::Script { .. } => Some(self.params.entry(fold_case(name)).or_default()),
            _ => self.params.get_mut(&fold_case(name)),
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
        let quarantines = self.sources.values().filter_map(|it| it.options.quarantine.clone());
        let paths = self.sinks().into_iter().map(|(_, sink)| sink.path).chain(quarantines);
        paths.filter(|_| self.preview.is_none()).map(|path| path.display().to_string()).collect()
    }

    /// Checks all but the SQL and the tables.
    pub fn validate(&self) -> Result<(), Failure> {
        self.settings()?;
        for (name, param) in &self.params {
            param.check(name).map_err(invalid)?;
        }
        self.check_bound()?;
        for (name, sink) in self.sinks() {
            sink.check().map_err(|problem| invalid(problem).context(format!("sink {name}")))?;
        }
        let Work::Steps { steps, sinks, .. } = &self.work else { return Ok(()) };
        let inputs: Vec<_> = steps.keys().chain(self.sources.keys()).collect();
        for (name, step) in steps {
            if self.sources.contains_key(name) {
                return Err(invalid(format!("step {name}: a source has the same name")));
            } else if let Some(input) = step.named_inputs().iter().find(|it| !inputs.contains(it)) {
                return Err(invalid(format!("step {name}: {}", unknown("input", input, &inputs))));
            }
        }
        for (name, Sink { input, .. }) in sinks {
            if !inputs.contains(&input) {
                return Err(invalid(format!("sink {name}: {}", unknown("input", input, &inputs))));
            }
        }
        let paths = self.destinations();
        for (index, path) in paths.iter().enumerate() {
            let within = |inner: &String, outer| Path::new(inner).starts_with(outer);
            if let Some(other) =
                paths[..index].iter().find(|it| within(it, path) || within(path, it))
            {
                return Err(invalid(format!("the output {path} overlaps the output {other}")));
            }
        }
        Ok(())
    }

    /// A cluster knows no catalog.
    fn check_bound(&self) -> Result<(), Failure> {
        let sinks = self.sinks();
        let sources = self.sources.iter().map(|(name, it)| ("source", name, &it.table));
        let mut all = sources.chain(sinks.iter().map(|(name, it)| ("sink", name, &it.table)));
        let unbound = all.find_map(|(kind, name, table)| Some((kind, name, table.as_ref()?)));
        unbound.map_or(Ok(()), |(kind, name, table)| {
            Err(invalid(format!(
                "{kind} {name}: the table {table} has not been looked up in a catalog; give its `path`, or call `bind_{kind}` of `batchctl_tables::Catalogs` first"
            )))
        })
    }

    /// The job's SQL and operators. Their configs are left out, since they may hold secrets.
    pub fn text(&self) -> String {
        let step = |(name, step): (&String, &StepSpec)| match step {
            StepSpec::Sql(sql) => format!("-- step {name}\n{}", sql.trim()),
            StepSpec::Operator(step) => format!("-- step {name}: operator {}", step.operator),
            StepSpec::Loop(step) => format!("-- step {name}: becomes {} in each round", step.next),
        };
        let text = match &self.work {
            Work::Script { sql: text, .. } | Work::Plan { text, .. } => text.trim().to_owned(),
            _ => self.steps().map(step).collect::<Vec<_>>().join("\n\n"),
        };
        text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned()
    }

    pub fn request(&self, key: Option<String>) -> Result<JobRequest, Failure> {
        let (settings, mut spec) = (self.settings()?, self.clone());
        spec.settings.retain(|key, _| !LIMIT_KEYS.contains(&key.as_str()));
        Ok(JobRequest {
            limits: settings.limits(),
            text: self.text(),
            id: JobId::generate(),
            key,
            name: self.name.chars().take(200).collect(),
            spec: serde_json::to_string(&spec).map_err(invalid)?,
            destinations: self.destinations(),
            node_wait: settings.cluster_wait,
            speculate: settings.speculate,
            identity: self.identity.clone(),
            is_minor: false,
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

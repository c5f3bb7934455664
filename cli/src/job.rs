//! The job that a command line describes.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use batchctl_client::Failure;
use batchctl_connect::Script;
use batchctl_job::JobSpec;
use batchctl_job::engine::{absolute, fold_case};
use batchctl_tables::tables_in;

use crate::args::{Capacity, Format, Job, JobLimits};
use crate::catalogs::{bind, is_catalog_setting};
use crate::error::CommandError;
use crate::in_process::in_process_for_spark;
use crate::script::{only_job, refuse_for_statements};

const MAX_FILE_BYTES: u64 = 8 << 20;

#[allow(clippy::large_enum_variant, reason = "a command has one")]
pub enum Runnable {
    Job(JobSpec),
    /// It needs a session, to look its tables up or to run its statements.
    Script(Script),
}

impl Runnable {
    /// For a command or a flag, named by `what`, that takes one job and need not reach a cluster.
    pub async fn one_job(self, what: &str) -> Result<JobSpec, CommandError> {
        match self {
            Self::Job(spec) => Ok(spec),
            Self::Script(script) => {
                refuse_for_statements(&script, &[(what, true)])?;
                only_job(script, &mut in_process_for_spark(&Capacity::default()).await?).await
            }
        }
    }
}

impl Job {
    /// Finds every mistake that can be found without reading a table.
    pub async fn runnable(&self) -> Result<Runnable, CommandError> {
        let mut spec = match (&self.file, &self.sql) {
            (Some(path), _) => self.read(path)?,
            (None, sql) => {
                let sql = sql.as_deref().unwrap_or_default();
                JobSpec::from_sql(&JobSpec::name_of_script(sql), sql, self.output.as_deref())?
            }
        };
        self.add_tables(&mut spec)?;
        for (name, value) in &self.param {
            spec.set_param(name, value)?;
        }
        let settings = self.settings()?;
        let for_jobs = settings.iter().filter(|(key, _)| !is_catalog_setting(key));
        for_jobs.for_each(|(key, value)| spec.set(key, value));
        let place = self.file.as_ref().map(|path| path.display());
        let in_file = |failure: Failure| place.iter().fold(failure, |it, file| it.context(file));
        if let Some(script) = Script::of(&spec, &settings).map_err(in_file)? {
            return Ok(Runnable::Script(script));
        }
        spec.settings()?;
        let spec = bind(spec, settings).await?;
        batchctl_sql::validate(&spec).map_err(in_file)?;
        Ok(Runnable::Job(spec))
    }

    /// What `--set` gives, then the flags that stand for settings.
    pub fn settings(&self) -> Result<Vec<(String, String)>, CommandError> {
        let JobLimits { priority, timeout, budget } = &self.limits;
        let limits = [("job.priority", priority), ("job.timeout", timeout), ("job.budget", budget)];
        let limits = limits.into_iter().filter_map(|(key, it)| Some((key.into(), it.clone()?)));
        Ok(self.catalogs.added_to(&self.set)?.into_iter().chain(limits).collect())
    }

    /// The file, if it is a PySpark program.
    pub fn program(&self) -> Option<&Path> {
        let is_python =
            |path: &&Path| path.extension().is_some_and(|it| it.eq_ignore_ascii_case("py"));
        self.file.as_deref().filter(is_python)
    }

    pub fn format(&self) -> Format {
        self.format.unwrap_or(if self.json { Format::Json } else { Format::Table })
    }

    fn read(&self, path: &Path) -> Result<JobSpec, CommandError> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let (shown, mut text) = (path.display(), String::new());
        if self.program().is_some() {
            return Err(CommandError::usage(format!(
                "{shown} is a PySpark program, which only `run` and `submit` take"
            )));
        }
        if extension != "toml" && extension != "sql" {
            return Err(CommandError::usage(format!(
                "{shown} ends in none of .py, .sql and .toml; to give the SQL itself, use -e"
            )));
        }
        let read =
            File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_string(&mut text));
        match read.map_err(|error| CommandError::usage(format!("cannot read {shown}: {error}")))?
            as u64
        {
            MAX_FILE_BYTES => Err(CommandError::usage(format!(
                "{shown} is over the limit of {} MiB",
                MAX_FILE_BYTES >> 20
            ))),
            _ if extension == "sql" => {
                let name = path.file_stem().unwrap_or_default().to_string_lossy();
                Ok(JobSpec::from_sql(&name, &text, self.output.as_deref())?)
            }
            _ if self.output.is_some() || self.format.is_some() => {
                Err(CommandError::usage("--output and --format are for SQL; a job file has sinks"))
            }
            _ => Ok(JobSpec::from_toml(path, &text)?),
        }
    }

    /// `--table` overrides a job's source, and both override what `--tables` finds.
    fn add_tables(&self, spec: &mut JobSpec) -> Result<(), CommandError> {
        let mut given = HashMap::new();
        for (name, path) in &self.table {
            if given.insert(fold_case(name), path).is_some() {
                return Err(CommandError::usage(format!("--table {name} is given twice")));
            }
            spec.set_table(name, Path::new(path))?;
        }
        let mut found = HashMap::new();
        for dir in &self.tables {
            for (name, path) in tables_in(&absolute(dir)?).map_err(CommandError::usage)? {
                // The job's own output must not make a second submit look like another job.
                let is_output = |output: &String| path == Path::new(output);
                if spec.has_table(&name) || spec.destinations().iter().any(is_output) {
                    continue;
                }
                if let Some(other) = found.insert(fold_case(&name), path.clone()) {
                    let (other, path) = (other.display(), path.display());
                    return Err(CommandError::usage(format!(
                        "{other} and {path} would both be table {name}; choose with --table {name}=PATH"
                    )));
                }
            }
        }
        found.iter().try_for_each(|(name, path)| Ok(spec.set_table(name, path)?))
    }
}

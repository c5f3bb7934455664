//! How far an earlier run with the same `--id` has come.
//!
//! The statements that change something are numbered. Each leaves the key `ID#NUMBER` in the
//! table that it commits to, and in the cluster's history, with a checksum of the script up to
//! there. They run in order, so all are done up to the last whose key is found in either place.
//! No statement is judged by itself: a later `DROP TABLE` may have taken its key away.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use batchctl_bus::ArtifactStore;
use batchctl_client::{ClientError, JobError, JobState, JobStatus, retry_through_failover};
use batchctl_job::JobSpec;
use batchctl_job::engine::{JobKey, Settings, fold_case};
use batchctl_sql::syntax::{ChangeVerb, ScriptStatement, StatementKind};

use super::running::Runner;
use super::{Console, Script};
use crate::error::{Error, Exception, Result};
use crate::request::Request;
use crate::session::script::StatementKey;
use crate::statements::Target;

/// A table is also asked for this many numbers past the script's last, since statements may have
/// been taken out of it.
const EXTRA_NUMBERS: usize = 32;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The settings that start so say which tables a script's names stand for.
const CATALOG_SETTINGS: [&str; 3] =
    ["spark.sql.warehouse.dir", "spark.sql.catalog.", "spark.sql.defaultCatalog"];

pub(super) struct Rerun {
    /// For each statement, its key if it changes something.
    pub keys: Vec<Option<StatementKey>>,
    /// How many statements are done.
    pub done: usize,
    /// The last of those, if it has committed a new table that has no name yet. It runs again,
    /// and its key keeps it from committing twice.
    pub unfinished: Option<usize>,
}

impl Script {
    /// Whether `--output` takes the rows of the statement at this place.
    pub(super) fn writes_output(&self, place: usize) -> bool {
        let is_query = |it: &ScriptStatement| matches!(it.kind, StatementKind::Query);
        self.output.is_some() && self.statements.iter().rposition(is_query) == Some(place)
    }
}

/// What tells a script that is one job from another.
pub(super) fn identity(script: &Script) -> String {
    let output = script.output.as_ref().map(|it| it.path.display().to_string());
    digests(script).pop().unwrap_or_default() + &output.unwrap_or_default()
}

/// For each statement, a hash of all that gives it and those before it their meaning.
fn digests(script: &Script) -> Vec<String> {
    let is_of_catalog =
        |it: &&(String, String)| CATALOG_SETTINGS.iter().any(|start| it.0.starts_with(start));
    let mut catalogs = Vec::from_iter(script.settings.iter().filter(is_of_catalog));
    catalogs.sort();
    let mut digest = serde_json::json!(catalogs).to_string();
    let mut all = Vec::new();
    for (place, statement) in script.statements.iter().enumerate() {
        let mut names = Vec::from_iter(&statement.reads);
        let mut paths = Vec::new();
        match &statement.kind {
            StatementKind::Change { target, .. } => names.extend(target),
            _ if script.writes_output(place) => {
                paths.extend(script.output.iter().map(|it| &it.path))
            }
            StatementKind::Query if script.is_one_job() => {}
            StatementKind::Query | StatementKind::Report => {
                all.push(digest.clone());
                continue;
            }
            _ => {}
        }
        let sources =
            names.iter().filter_map(|it| script.spec.sources.get(&fold_case(&it.join("."))));
        paths.extend(sources.map(|it| &it.path));
        let parts = serde_json::json!([digest, statement.words, paths]);
        digest = ArtifactStore::hash(parts.to_string().as_bytes());
        all.push(digest.clone());
    }
    all
}

impl Rerun {
    /// `scout` has a session of its own, in which the script's names are looked up.
    pub(super) fn find(scout: &mut Runner, id: &str, console: &impl Console) -> Result<Self> {
        let (script, mut keys, mut numbered) = (scout.script, Vec::new(), Vec::new());
        for (place, digest) in digests(script).into_iter().enumerate() {
            let is_change = matches!(script.statements[place].kind, StatementKind::Change { .. });
            let job_checksum = crc32fast::hash(digest.as_bytes());
            keys.push((is_change || script.writes_output(place)).then(|| {
                numbered.push((place, job_checksum));
                StatementKey {
                    in_table: JobKey { key: format!("{id}#{}", numbered.len()), job_checksum },
                }
            }));
        }
        // A job that is still running has not yet left its key in a table.
        let mut records = in_cluster(&scout.request, id, console)?;
        let tables = tables(scout)?;
        records.extend(in_tables(script, &tables, id, numbered.len() + EXTRA_NUMBERS)?);
        let mut done = 0_usize;
        for (number, checksum) in records {
            match number.checked_sub(1).and_then(|it| numbered.get(it)) {
                Some(&(place, own)) if own == checksum => done = done.max(place + 1),
                _ => return Err(Exception::Analysis.because(format!(
                    "a different script has made changes with --id {id}: its first {number} differed from this one's, in their text, parameters or tables; put those back, or give this script another --id"
                ))),
            }
        }
        let lacks_name = |place: &usize| {
            let kind = &script.statements[*place].kind;
            matches!(kind, StatementKind::Change { verb: ChangeVerb::Create, target: Some(_) })
                && tables[*place].is_none()
        };
        Ok(Self { keys, done, unfinished: done.checked_sub(1).filter(lacks_name) })
    }

    /// Leaves the key of a statement that has run no job, by a job that does nothing.
    pub(super) fn record(request: &Request, key: &StatementKey) -> Result<()> {
        let mut spec = JobSpec::from_sql(&request.name, "select 1", None)?;
        request.session.settings.apply(&mut spec)?;
        key.apply(&mut spec);
        let mut job = spec.request(Some(key.in_cluster()))?;
        job.text = request.text[..request.text.floor_char_boundary(1024)].into();
        let ended = request.runtime.block_on(async {
            request.client.prepare(job, &[]).await?.submit().await?.wait(|_| {}).await
        });
        ended.map_err(|it| request.lost(it))?.error.map_or(Ok(()), |it| Err(it.into()))
    }
}

/// The number and the checksum of each statement whose job has succeeded. It waits for any that runs.
fn in_cluster(request: &Request, id: &str, console: &impl Console) -> Result<Vec<(usize, u32)>> {
    let record = |job: &JobStatus| {
        let (number, checksum) =
            job.key.as_ref()?.strip_prefix(id)?.strip_prefix('#')?.split_once('#')?;
        Some((number.parse().ok()?, u32::from_str_radix(checksum, 16).ok()?))
    };
    let (client, patience) = (&request.client, Settings::default().cluster_wait);
    let unknown = |job: &JobStatus, error: ClientError| {
        request.lost(JobError::unknown_outcome(job.id, error))
    };
    let jobs = request.wait(retry_through_failover(patience, || client.summaries()))?;
    let mut records = Vec::new();
    for mut job in jobs.map_err(|it| Exception::Runtime.because(it))? {
        let Some(found) = record(&job) else { continue };
        let name = job.id.to_string();
        if !job.state.has_ended() {
            console.note(&format!("waiting for job {name} of an earlier run"));
        }
        while !job.state.has_ended() {
            let status = request.wait(async {
                tokio::time::sleep(POLL_INTERVAL).await;
                retry_through_failover(patience, || client.status(&name)).await
            })?;
            job = status.map_err(|error| unknown(&job, error))?;
        }
        records.extend((job.state == JobState::Succeeded).then_some(found));
    }
    Ok(records)
}

/// For each statement, the path of the table that it changes, if that is there now.
fn tables(scout: &mut Runner) -> Result<Vec<Option<PathBuf>>> {
    let script = scout.script;
    let table = |statement: &ScriptStatement| {
        let found = match &statement.kind {
            StatementKind::Set { .. } | StatementKind::Reset(_) | StatementKind::Use => {
                scout.prepare(statement).map(|()| None)
            }
            StatementKind::Change { target: Some(name), .. } => {
                Target::named(&scout.request, name).map(|it| Some(it.path))
            }
            _ => Ok(None),
        };
        match found {
            // The script has yet to create it, or has dropped it.
            Err(Error { exception: Exception::Analysis | Exception::Unsupported, .. }) => Ok(None),
            found => found,
        }
    };
    script.statements.iter().map(table).collect()
}

/// The number and the checksum of each key up to `most` that `tables` or the output have.
fn in_tables(
    script: &Script,
    tables: &[Option<PathBuf>],
    id: &str,
    most: usize,
) -> Result<Vec<(usize, u32)>> {
    let output = script.output.iter().map(|it| &it.path);
    let keys = Vec::from_iter((1..=most).map(|number| format!("{id}#{number}")));
    let mut records = Vec::new();
    for table in HashSet::<_>::from_iter(tables.iter().flatten().chain(output)) {
        let checksums = (1..).zip(batchctl_tables::checksums_of_keys(table, &keys)?);
        records.extend(checksums.filter_map(|(number, checksum)| Some((number, checksum?))));
    }
    Ok(records)
}

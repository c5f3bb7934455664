//! A script that names a catalog's tables, or has statements beyond views, `SET` and one query.
//! It runs in a session of its own, with no gRPC.
//!
//! - `checks`: what is refused before the first statement runs. `running`: each statement.
//! - `rerun`: how far an earlier run with the same `--id` has come.

mod checks;
mod rerun;
mod running;

use std::collections::HashSet;
use std::sync::Arc;

use batchctl_client::{Client, ErrorClass, Failure, JobError, JobStatus, ResultSink};
use batchctl_engine::planning_failure;
use batchctl_job::engine::{Work, fold_case, invalid};
use batchctl_job::{JobSpec, Sink};
use batchctl_sql::syntax::{self, ScriptStatement, StatementKind};
use tokio_util::sync::CancellationToken;

use self::running::Runner;
use crate::error::{Error, Exception};
use crate::request::Request;
use crate::session::Session;
use crate::session::catalogs::Catalogs;
use crate::session::script::ScriptState;
use crate::session::settings::Settings;

/// Where a script's rows and progress go.
pub trait Console: Send + Sync + 'static {
    type Rows: ResultSink;

    /// It is called several times a second for each job, and last when that has ended.
    fn show(&self, job: &JobStatus);

    fn note(&self, line: &str);

    /// A place for the rows of one statement.
    fn rows(&self) -> Self::Rows;

    /// The statement has succeeded, and these are all its rows.
    fn print(&self, rows: Self::Rows) -> impl Future<Output = Result<(), Failure>>;
}

/// What a script runs on. Its thread must have a deep stack, and must run no async tasks.
pub struct ScriptContext {
    pub client: Client,
    pub runtime: tokio::runtime::Handle,
    pub cancelled: CancellationToken,
}

pub struct ScriptError {
    pub cause: Box<JobError>,
    /// The statement that has failed, for users to read.
    pub place: Option<String>,
}

pub struct Script {
    /// As the one job that it would be, with its name, text, tables and parameters.
    spec: JobSpec,
    output: Option<Sink>,
    settings: Vec<(String, String)>,
    statements: Vec<ScriptStatement>,
    /// Whether the cluster can parse it, which knows no catalog and no other statements.
    is_plain: bool,
}

impl Script {
    /// `None` if `spec` is no script, or one that needs no session. Otherwise its grammar is checked.
    pub fn of(spec: &JobSpec, settings: &[(String, String)]) -> Result<Option<Self>, Failure> {
        let Work::Script { sql, output } = &spec.work else { return Ok(None) };
        let is_plain = syntax::is_plain_script(sql, &spec.params);
        let statements = match syntax::outline(sql, &spec.params) {
            Err(_) if is_plain => return Ok(None),
            outline => outline.map_err(planning_failure)?,
        };
        let settings = settings.iter().map(|(key, it)| (checks::spelling(key), it.clone()));
        let mut script = Self {
            spec: spec.clone(),
            output: output.as_ref().map(|path| Sink::new("", path)),
            settings: settings.collect(),
            statements,
            is_plain,
        };
        let reads_catalog = script.sort_out_views();
        if is_plain && script.is_one_job() && !reads_catalog {
            return Ok(None);
        }
        checks::check(&script).map(|()| Some(script))
    }

    /// Whether it is views, `SET` and one query.
    pub fn is_one_job(&self) -> bool {
        use StatementKind::{DropViews, Query, Set, View};
        let kinds = self.statements.iter().map(|it| &it.kind);
        let mut rest = kinds.skip_while(|it| matches!(it, Set { .. } | View(..)));
        matches!(rest.next(), Some(Query)) && rest.all(|it| matches!(it, DropViews { .. }))
    }

    /// For a script that [is one job](Self::is_one_job). It blocks while it looks the tables up.
    pub fn into_job(self, context: ScriptContext) -> Result<JobSpec, ScriptError> {
        let mut runner = Runner::new(&self, self.request(&context, |_| {})?);
        match runner.only_job() {
            Ok(mut spec) => {
                spec.identity = Some(rerun::identity(&self));
                Ok(spec)
            }
            // The job itself says which of its tables may have been meant.
            Err(error) if self.is_plain && error.condition == Some("TABLE_OR_VIEW_NOT_FOUND") => {
                Ok(self.spec.clone())
            }
            Err(error) => Err(runner.blame(error)),
        }
    }

    /// Fails unless a rerun with `key` could tell which statements to skip.
    pub fn check_key(&self, key: &str) -> Result<(), Failure> {
        checks::check_key(self, key)
    }

    /// Runs the statements in order, and stops at the first that fails. It blocks.
    pub fn run(
        &self,
        context: ScriptContext,
        key: Option<&str>,
        console: Arc<impl Console>,
    ) -> Result<(), ScriptError> {
        let watcher = console.clone();
        let mut runner = Runner::new(self, self.request(&context, move |it| watcher.show(it))?);
        let rerun = match key {
            Some(key) => {
                let mut scout = Runner::new(self, self.request(&context, |_| {})?);
                let found = rerun::Rerun::find(&mut scout, key, &*console);
                Some(found.map_err(|error| scout.blame(error))?)
            }
            None => None,
        };
        runner.all(rerun.as_ref(), &*console).map_err(|error| runner.blame(error))
    }

    /// Leaves as `DropViews` only what drops the script's own. Gives whether any statement reads
    /// a name that is neither one of those nor a table of the command line.
    fn sort_out_views(&mut self) -> bool {
        let (mut views, mut reads_catalog) = (HashSet::new(), false);
        for ScriptStatement { reads, kind, .. } in &mut self.statements {
            let is_own = |it: &str| views.contains(&fold_case(it)) || self.spec.has_table(it);
            reads_catalog |= reads.iter().any(|it| !matches!(&it[..], [name] if is_own(name)));
            match kind {
                StatementKind::View(syntax::ViewHead { name, .. }, _)
                | StatementKind::Session { view: Some(name) } => {
                    views.insert(fold_case(name));
                }
                // `DROP TABLE` drops a view too, and a rerun must not skip that.
                StatementKind::Change { target: Some(name), verb: syntax::ChangeVerb::Drop }
                    if name.len() == 1 && views.contains(&fold_case(&name[0])) =>
                {
                    views.remove(&fold_case(&name[0]));
                    *kind = StatementKind::DropViews { names: name.clone(), if_exists: true };
                }
                StatementKind::DropViews { names, .. } if !names.iter().all(|it| is_own(it)) => {
                    *kind = StatementKind::Change { target: None, verb: syntax::ChangeVerb::Drop };
                }
                StatementKind::DropViews { names, .. } => {
                    names.iter().for_each(|it| _ = views.remove(&fold_case(it)));
                }
                _ => {}
            }
        }
        reads_catalog
    }

    fn request(
        &self,
        context: &ScriptContext,
        watcher: impl Fn(&JobStatus) + Send + Sync + 'static,
    ) -> Result<Request, Error> {
        let script =
            ScriptState { watcher: Box::new(watcher), key: None.into(), lost_job: None.into() };
        let session = Session {
            settings: Settings::starting_with(&self.settings)?,
            catalogs: Catalogs::with_tables(self.spec.sources.clone()),
            script: Some(script),
            ..Session::default()
        };
        Ok(Request {
            session: Arc::new(session),
            client: context.client.clone(),
            runtime: context.runtime.clone(),
            cancelled: context.cancelled.clone(),
            operation_id: uuid::Uuid::now_v7().to_string(),
            name: self.spec.name().into(),
            text: String::new(),
            writes_begun: 0.into(),
        })
    }
}

fn failure(error: Error) -> Failure {
    match (error.exception, error.condition) {
        (_, Some("OPERATION_CANCELED")) => ErrorClass::Cancelled.because(error.message),
        (Exception::Runtime | Exception::Python | Exception::Of(_), _) => {
            ErrorClass::User.because(error.message)
        }
        _ => invalid(error.message),
    }
}

impl From<Error> for ScriptError {
    fn from(error: Error) -> Self {
        Self { cause: Box::new(JobError::Failed(failure(error))), place: None }
    }
}

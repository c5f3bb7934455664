//! Running a script that needs a session, with progress, printing and Ctrl-C.

use std::sync::{Arc, Mutex, PoisonError};

use batchctl_client::{ErrorClass, Failure, JobStatus};
use batchctl_connect::{Console, Script, ScriptContext, ScriptError};
use batchctl_job::JobSpec;
use batchctl_runtime::DEEP_STACK_BYTES;
use tokio_util::sync::CancellationToken;

use crate::args::{Format, Job};
use crate::error::CommandError;
use crate::progress::{Progress, summary};
use crate::result::Spool;
use crate::session::Session;
use crate::terminal::{plain, tell};

/// Fails if any of `flags` was given, which are for one job, and the script is more.
pub fn refuse_for_statements(script: &Script, flags: &[(&str, bool)]) -> Result<(), CommandError> {
    match flags.iter().find(|(_, is_given)| *is_given && !script.is_one_job()) {
        Some((flag, _)) => Err(CommandError::usage(format!(
            "{flag} is not supported for a script with other statements than views, SET and one query, since each statement is a job of its own"
        ))),
        None => Ok(()),
    }
}

/// The job of a script that is one. It looks the script's tables up.
pub async fn only_job(script: Script, session: &mut Session) -> Result<JobSpec, CommandError> {
    on_a_thread(session, move |context| script.into_job(context)).await
}

pub async fn run_statements(
    script: Script,
    session: &mut Session,
    args: &Job,
    key: Option<String>,
) -> Result<(), CommandError> {
    let terminal = Arc::new(Terminal { format: args.format(), progress: Mutex::default() });
    on_a_thread(session, move |context| script.run(context, key.as_deref(), terminal)).await
}

async fn on_a_thread<T: Send + 'static>(
    session: &mut Session,
    work: impl FnOnce(ScriptContext) -> Result<T, ScriptError> + Send + 'static,
) -> Result<T, CommandError> {
    let (cancelled, runtime) = (CancellationToken::new(), tokio::runtime::Handle::current());
    let client = session.submitter.client().clone();
    let context = ScriptContext { client, runtime: runtime.clone(), cancelled: cancelled.clone() };
    let (sender, mut ended) = tokio::sync::oneshot::channel();
    let thread = std::thread::Builder::new().stack_size(DEEP_STACK_BYTES);
    let started = thread.spawn(move || {
        let _entered = runtime.enter();
        sender.send(work(context)).ok();
    });
    started.map_err(CommandError::failed)?;
    let outcome = loop {
        tokio::select! {
            outcome = &mut ended => break outcome,
            error = session.submitter.node_failure() => return Err(error),
            () = session.interrupts.next() => {
                if cancelled.is_cancelled() {
                    return Err(CommandError::unknown_outcome(
                        "interrupted twice; the statement that was running may yet succeed",
                    ));
                }
                tell("cancelling the script");
                cancelled.cancel();
            }
        }
    };
    let outcome = outcome.map_err(|_| CommandError::failed("internal error, please report it"))?;
    outcome.map_err(|ScriptError { cause, place }| {
        let line = place.map(|it| format!("in {}", plain(&it)));
        line.into_iter().fold(CommandError::from(*cause), CommandError::with_line)
    })
}

struct Terminal {
    format: Format,
    /// That of the job which is running.
    progress: Mutex<Option<Progress>>,
}

impl Console for Terminal {
    type Rows = Spool;

    fn show(&self, job: &JobStatus) {
        let mut progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        progress.get_or_insert_with(|| Progress::new(job.id)).show(job);
        if job.state.has_ended() {
            *progress = None;
            if job.error.is_none() {
                tell(summary(job));
            }
        }
    }

    fn note(&self, line: &str) {
        tell(plain(line));
    }

    fn rows(&self) -> Spool {
        Spool::new(self.format)
    }

    async fn print(&self, rows: Spool) -> Result<(), Failure> {
        rows.print().await.map_err(|error| ErrorClass::User.because(error.message))
    }
}

//! `batchctl run job.py` and `batchctl submit job.py`: a PySpark program, and a server for it alone.
//!
//! - `process`: the program's Python, its signals and its exit code.

mod process;

use std::ffi::OsString;
use std::fs::File;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use batchctl_connect::Options;
use batchctl_job::engine::absolute;
use serde_json::json;

use self::process::Process;
use crate::args;
use crate::connect::ConnectServer;
use crate::error::CommandError;
use crate::http::listen;
use crate::session::Session;

/// A program, as the command line gives it.
pub struct Launch {
    file: PathBuf,
    arguments: Vec<OsString>,
    py_files: Vec<PathBuf>,
    settings: Vec<(String, String)>,
}

impl Launch {
    /// `None` if the job is not a program. `flags` has the command's own flags that no program
    /// takes, and whether each was given.
    pub fn of(
        job: &args::Job,
        program: &args::Program,
        flags: &[(&str, bool)],
    ) -> Result<Option<Self>, CommandError> {
        let Some(file) = job.program() else {
            return match program.arguments.is_empty() && program.py_files.is_empty() {
                true => Ok(None),
                false => Err(CommandError::usage(
                    "--py-files and the arguments after -- are for a PySpark program; SQL takes --param",
                )),
            };
        };
        let for_sql = [
            ("--tables", !job.tables.is_empty()),
            ("--param", !job.param.is_empty()),
            ("--output", job.output.is_some()),
            ("--format", job.format.is_some()),
            ("--json", job.json),
        ];
        if let Some((flag, _)) = for_sql.iter().chain(flags).find(|(_, is_given)| *is_given) {
            return Err(CommandError::usage(format!(
                "{flag} is not for a PySpark program; the program's own arguments go after --"
            )));
        }
        readable(file)?;
        let mut settings = job.settings()?;
        for (name, path) in &job.table {
            let path = absolute(Path::new(path))?.display().to_string();
            settings.push((format!("spark.batchctl.table.{name}"), path));
        }
        Ok(Some(Self {
            file: file.into(),
            arguments: program.arguments.clone(),
            py_files: program.py_files.iter().map(|it| py_file(it)).collect::<Result<_, _>>()?,
            settings,
        }))
    }

    pub async fn run(self, session: Session, key: Option<String>) -> Result<(), CommandError> {
        let Session { submitter, mut interrupts } = session;
        let client = submitter.client().clone();
        let slots = submitter.slots().await?;
        let token = format!("{:032x}", rand::random::<u128>());
        let name = self.file.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let options = Options {
            client,
            token: Some(token.clone()),
            settings: self.settings.clone(),
            program: Some(batchctl_connect::Program { name, key, files: self.py_files.clone() }),
        };
        let listener = listen((Ipv4Addr::LOCALHOST, 0).into())?;
        let mut server = ConnectServer::start(listener, options).await?;
        let launch = json!({
            // Given as `token`, it would make the client ask for TLS.
            "url": format!("sc://{}/;authorization=Bearer%20{token}", server.address),
            "py_files": self.py_files.iter().map(|it| it.to_string_lossy()).collect::<Vec<_>>(),
            "settings": self.settings,
            "slots": slots.max(1),
        });
        let mut process = Process::start(&self.file, &self.arguments, launch)?;
        let exited = tokio::select! {
            exited = process.wait(&mut interrupts) => exited,
            error = server.failure() => return Err(error),
            error = submitter.node_failure() => return Err(error),
        };
        drop(process);
        let stopped = server.stop(&mut interrupts).await;
        exited.and(stopped)
    }
}

fn readable(path: &Path) -> Result<(), CommandError> {
    let refuse = |cause| CommandError::usage(format!("cannot read {}: {cause}", path.display()));
    match File::open(path).and_then(|file| file.metadata()) {
        Ok(metadata) if metadata.is_dir() => Err(refuse("it is a folder".into())),
        Ok(_) => Ok(()),
        Err(error) => Err(refuse(error.to_string())),
    }
}

fn py_file(path: &Path) -> Result<PathBuf, CommandError> {
    if !["py", "zip", "egg"].iter().any(|it| path.extension() == Some(it.as_ref())) {
        return Err(CommandError::usage(format!(
            "--py-files takes .py, .zip and .egg files, and {} is none of them",
            path.display()
        )));
    }
    readable(path)?;
    std::path::absolute(path).map_err(CommandError::usage)
}

//! The program's Python, its signals and its exit code.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::error::CommandError;
use crate::nodes::{PYTHON_VARIABLE, python, scratch};
use crate::terminal::{Interrupts, tell};

/// How long an interrupted program has to clean up.
const EXIT_TIMEOUT: Duration = Duration::from_secs(30);

macro_rules! sources {
    ($($name:literal)*) => {
        [$(($name, include_str!(concat!("../../../python/batchctl/spark/", $name))),)*]
    };
}

/// The binary has the launcher, so the program's Python needs only PySpark.
const LAUNCHER: &[(&str, &str)] = &sources! {
    "__init__.py" "broadcast.py" "classic.py" "context.py" "lakehouse.py" "launch.py" "launcher.py"
    "origins.py" "refusals.py" "session.py" "shipping.py"
    "rdd/__init__.py" "rdd/actions.py" "rdd/blocks.py" "rdd/branch.py" "rdd/frames.py" "rdd/keys.py"
    "rdd/pairs.py" "rdd/rows.py" "rdd/sources.py" "rdd/steps.py"
};

/// The launcher has a name of its own here, so that it does not hide an installed `batchctl`.
const PACKAGE: &str = "batchctl_spark";

/// Dropping it kills the program.
pub struct Process {
    child: Child,
    /// Set if the program leads a process group, which then has whatever it starts.
    group: Option<Pid>,
    _launcher: TempDir,
}

impl Process {
    /// `launch` is what the launcher must know of the command line and the server.
    pub fn start(
        file: &Path,
        arguments: &[OsString],
        mut launch: serde_json::Value,
    ) -> Result<Self, CommandError> {
        let launcher = scratch()?;
        unpack(&launcher.path().join(PACKAGE))
            .map_err(|error| CommandError::failed(format!("cannot write the launcher: {error}")))?;
        launch["parent"] = std::process::id().into();
        let start = format!(
            "import sys; sys.path.insert(0, sys.argv.pop(1)); __import__('{PACKAGE}.launcher').launcher.main()"
        );
        let mut command = Command::new(python());
        command.arg("-c").arg(start).arg(launcher.path()).arg(file).args(arguments);
        command.env("BATCHCTL_LAUNCH", launch.to_string()).kill_on_drop(true);
        // Only the terminal's foreground group may read from it, so there the program stays in ours.
        let has_own_group = File::open("/dev/tty").is_err();
        if has_own_group {
            command.process_group(0);
        }
        let child = command.spawn().map_err(|error| {
            CommandError::usage(format!(
                "cannot start {}: {error}; set {PYTHON_VARIABLE} to a Python that has PySpark",
                python().display()
            ))
        })?;
        Ok(Self { group: pid(&child).filter(|_| has_own_group), child, _launcher: launcher })
    }

    /// Passes on the first Ctrl-C or SIGTERM. A second one kills the program.
    pub async fn wait(&mut self, interrupts: &mut Interrupts) -> Result<(), CommandError> {
        let is_term = tokio::select! {
            exited = self.exit() => return exited,
            is_term = interrupts.next_is_term() => is_term,
        };
        // A terminal has already sent its Ctrl-C, and a second would cut the clean-up short.
        if is_term || !is_in_foreground() {
            self.signal(if is_term { Signal::TERM } else { Signal::INT });
        }
        tokio::select! {
            exited = self.exit() => return exited,
            () = interrupts.next() => {}
            () = tokio::time::sleep(EXIT_TIMEOUT) => {}
        }
        tell("killing the program, which did not stop when it was interrupted");
        self.signal(Signal::KILL);
        self.exit().await
    }

    /// A program that a signal has ended gets the code that a shell would give it.
    async fn exit(&mut self) -> Result<(), CommandError> {
        let status = self.child.wait().await.map_err(CommandError::failed)?;
        match status.code().or(status.signal().map(|signal| 128 + signal)) {
            Some(0) => Ok(()),
            code => Err(CommandError::exited(code.and_then(|it| it.try_into().ok()).unwrap_or(1))),
        }
    }

    fn signal(&self, signal: Signal) {
        match self.group {
            Some(group) => kill_process_group(group, signal).ok(),
            None => pid(&self.child).and_then(|pid| kill_process(pid, signal).ok()),
        };
    }
}

fn pid(child: &Child) -> Option<Pid> {
    Pid::from_raw(child.id()?.try_into().ok()?)
}

/// Whether a terminal's Ctrl-C goes to this process's group.
fn is_in_foreground() -> bool {
    let Ok(stat) = fs::read_to_string("/proc/self/stat") else {
        return File::open("/dev/tty").is_ok();
    };
    // After the name come the state, parent, group, session, terminal and the terminal's group.
    let fields: Vec<_> = stat.rsplit(')').next().unwrap_or_default().split_whitespace().collect();
    fields.get(2) == fields.get(5)
}

fn unpack(folder: &Path) -> io::Result<()> {
    LAUNCHER.iter().try_for_each(|(name, source)| {
        let file = folder.join(name);
        fs::create_dir_all(file.parent().unwrap_or(folder))?;
        fs::write(file, source)
    })
}

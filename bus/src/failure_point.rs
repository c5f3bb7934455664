//! Named places at which a chaos test can hold a process, so that its fault lands just there.
//!
//! They do nothing unless `BATCHCTL_FAILURE_POINTS` names a folder. The first process to pass a
//! point for which `NAME-N.armed` is in that folder renames it to `NAME-N.reached`, writes its
//! process id into it, and waits until the file is removed.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

const POLL_INTERVAL: Duration = Duration::from_millis(10);

static FOLDER: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| std::env::var_os("BATCHCTL_FAILURE_POINTS").map(PathBuf::from));

/// A point that has been passed. It holds nobody unless it was armed.
#[must_use]
pub struct FailurePoint(Option<PathBuf>);

impl FailurePoint {
    pub fn pass(name: &str, number: impl Display) -> Self {
        Self(FOLDER.as_ref().and_then(|folder| {
            let reached = folder.join(format!("{name}-{number}.reached"));
            std::fs::rename(folder.join(format!("{name}-{number}.armed")), &reached).ok()?;
            std::fs::write(&reached, std::process::id().to_string()).ok()?;
            Some(reached)
        }))
    }

    fn holds(&self) -> bool {
        self.0.as_ref().is_some_and(|reached| reached.exists())
    }

    pub async fn wait(self) {
        while self.holds() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    pub fn block(self) {
        while self.holds() {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

//! The allocator, and how a node that has gone idle gives its memory back.

use std::hint::black_box;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread::Builder;
use std::time::Duration;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PERIOD: Duration = Duration::from_secs(1);

/// In milliseconds.
const PURGE_DELAY: &str = "MIMALLOC_PURGE_DELAY";

/// For a process that runs tasks. The allocator would give each task's memory back after a second,
/// for the next to fault in again. Returns false if the user has chosen a delay.
pub fn keep_memory_longer(command: &mut Command) -> bool {
    let is_open = std::env::var_os(PURGE_DELAY).is_none();
    if is_open {
        command.env(PURGE_DELAY, "10000");
    }
    is_open
}

/// The same for this process, which must have done nothing yet. mimalloc reads its settings before
/// `main`, so the process starts over. If it cannot, it goes on as it is.
pub fn restart_to_keep_memory_longer() {
    let (Ok(program), mut arguments) = (std::env::current_exe(), std::env::args_os()) else {
        return;
    };
    let mut command = Command::new(program);
    command.arg0(arguments.next().unwrap_or_default()).args(arguments);
    if keep_memory_longer(&mut command) {
        let _ = command.exec();
    }
}

/// mimalloc has no timer. It returns freed memory whose delay is over only when it frees a page,
/// or when a thread that has allocated ends. So an idle node would keep its last job's peak.
pub fn keep_returning_memory() -> std::io::Result<()> {
    let ticker = Builder::new().name("allocator".into()).spawn(|| {
        loop {
            std::thread::sleep(PERIOD);
            // If there is no thread to be had now, the next one does the same work.
            let _ = Builder::new().spawn(|| drop(black_box(Box::new(0_u8))));
        }
    });
    ticker.map(drop)
}

//! The runtimes that plan and compute, apart from those that keep a node alive.

use tokio::runtime::{Builder, Runtime};

/// Plans and expressions are walked by recursion. Untouched stack costs no memory.
pub const DEEP_STACK_BYTES: usize = 256 << 20;

/// A runtime whose `threads` have deep stacks.
pub fn compute_runtime(name: &str, threads: usize) -> std::io::Result<Runtime> {
    compute_builder(name, threads).build()
}

pub(crate) fn compute_builder(name: &str, threads: usize) -> Builder {
    let mut builder = Builder::new_multi_thread();
    builder
        .worker_threads(threads)
        .max_blocking_threads(32)
        .thread_name(name)
        .thread_stack_size(DEEP_STACK_BYTES)
        .enable_all();
    builder
}

/// An arbiter whose actors stay responsive: what they `tokio::spawn` runs on other threads.
pub(crate) fn compute_arbiter(
    name: &'static str,
    threads: usize,
) -> std::io::Result<actix::Arbiter> {
    actix::Arbiter::try_with_tokio_rt(move || compute_runtime(name, threads))
}

/// The message of a task that panicked.
pub(crate) fn panic_message(error: tokio::task::JoinError) -> String {
    format!("internal error, please report it: {error}")
}

//! The allocator, and how a node that has gone idle gives its memory back.

use std::hint::black_box;
use std::thread::Builder;
use std::time::Duration;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PERIOD: Duration = Duration::from_secs(1);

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

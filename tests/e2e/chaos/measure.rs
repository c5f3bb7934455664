//! What a death costs in time and work, with default settings. `tests/chaos measure` runs it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::arena::{Arena, STABLE, twice_shuffled};
use crate::harness::signal;

const ROUNDS: usize = 5;

/// Until a task that was lost has run again as far as its push.
fn time_to_restart(victim: &str, fault: Signal) -> Duration {
    let arena = Arena::new(2, 2, 4);
    let point = if victim == "shuffle-1" { "barrier-0" } else { "push-0" };
    let (job, held) = arena.run_until(point);
    signal(if victim == "worker" { held } else { arena.pid(victim) }, fault);
    let start = Instant::now();
    arena.release(point);
    arena.arm("push-0");
    arena.held_at("push-0");
    let time = start.elapsed();
    arena.release("push-0");
    arena.outcome(job);
    time
}

#[test]
#[ignore = "a benchmark"]
fn restart_times() {
    for victim in ["worker", "shuffle-1", "coordinator-1"] {
        for (fault, name) in [(Signal::KILL, "killed"), (Signal::STOP, "frozen")] {
            let times = std::thread::scope(|scope| {
                [(); ROUNDS]
                    .map(|()| scope.spawn(|| time_to_restart(victim, fault)))
                    .map(|run| run.join().unwrap())
            });
            let (least, most) = (times.iter().min().unwrap(), times.iter().max().unwrap());
            println!("{victim} {name}: work restarts after {least:.1?} to {most:.1?}");
        }
    }
}

#[test]
#[ignore = "a benchmark"]
fn recomputed_shares() {
    for point in ["push-0", "barrier-0", "fetch-0", "barrier-1", "fetch-1"] {
        let arena = Arena::new(1, 2, 4);
        let (job, _) = arena.run_until(point);
        // It is first in order, so it holds the largest share.
        signal(arena.pid("shuffle-1"), Signal::KILL);
        arena.release(point);
        let outcome = arena.outcome(job);
        let [again, all] =
            [outcome.recomputed(), outcome.each("tasks")].map(|it| it.iter().sum::<u64>());
        println!("1 of 4 shuffle nodes killed at {point}: {again} of {all} tasks recomputed");
    }
}

#[test]
#[ignore = "a benchmark"]
fn false_deaths_on_a_busy_machine() {
    let (arena, done) = (Arena::new(2, 4, 4).with_rows(2_000_000), AtomicBool::new(false));
    let spinners = 8 * std::thread::available_parallelism().unwrap().get();
    let (start, mut jobs) = (Instant::now(), 0);
    std::thread::scope(|scope| {
        (0..spinners).for_each(|_| {
            drop(scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    std::hint::spin_loop()
                }
            }))
        });
        while start.elapsed() < Duration::from_secs(60) {
            jobs += u32::from(
                arena.launch(&twice_shuffled(STABLE), &["--format=csv"]).wait().code == Some(0),
            );
        }
        done.store(true, Ordering::Relaxed);
    });
    let logs = ["1", "2"]
        .map(|n| {
            std::fs::read_to_string(arena.path(&format!("c/logs/coordinator-{n}.log"))).unwrap()
        })
        .concat();
    let (deaths, failovers) =
        (logs.matches("a node is gone").count(), logs.matches("no longer leading").count());
    println!(
        "{jobs} jobs in a minute beside {spinners} spinning threads: {deaths} nodes declared dead, {failovers} failovers"
    );
}

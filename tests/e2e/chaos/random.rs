//! Up to three random faults in each run. `tests/chaos 200` runs that many seeds.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rustix::process::{Pid, Signal, kill_process};

use super::arena::{Arena, STABLE, UNSTABLE, twice_shuffled};
use crate::harness::{given_seeds, wait_until};

/// Runs mostly wait for a timeout, so several fit on two cores.
const RUNS_AT_ONCE: usize = 4;

/// A job that prints reaches only the first six.
const POINTS: [&str; 9] = [
    "push-0",
    "barrier-0",
    "fetch-0",
    "push-1",
    "barrier-1",
    "fetch-1",
    "staged-0",
    "commit-0",
    "commit-1",
];

/// Of the nodes that no fault has touched yet.
type Victims = Vec<(&'static str, u32)>;

struct Run {
    arena: Arena,
    random: StdRng,
    victims: Victims,
    frozen: Vec<(Instant, u32)>,
    story: Vec<String>,
}

fn send(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).ok();
}

impl Run {
    fn new(seed: u64) -> Self {
        let arena = Arena::new(2, 2, 3);
        let ids = [
            ("nats", "nats"),
            ("coordinator", "coordinator-1"),
            ("coordinator", "coordinator-2"),
            ("worker", "worker-1"),
            ("worker", "worker-2"),
            ("shuffle", "shuffle-1"),
            ("shuffle", "shuffle-2"),
            ("shuffle", "shuffle-3"),
        ];
        let victims = ids.map(|(role, id)| (role, arena.pid(id))).into();
        Self {
            arena,
            random: StdRng::seed_from_u64(seed),
            victims,
            frozen: Vec::new(),
            story: Vec::new(),
        }
    }

    fn play(&mut self) {
        let (prints, faults) = (self.random.random_bool(0.25), self.random.random_range(1..=3));
        let keys = *[STABLE, UNSTABLE].choose(&mut self.random).unwrap();
        let points = &POINTS[..if prints { 6 } else { 9 }];
        let mut points: Vec<_> = points.choose_multiple(&mut self.random, faults).collect();
        points.iter().for_each(|point| self.arena.arm(point));
        let flags = ["--set=task.speculate=true", "--format=csv"];
        let mut job = self.arena.launch(&twice_shuffled(keys), &flags[..1 + usize::from(prints)]);
        wait_until("the job to end", || {
            for (_, pid) in self.frozen.extract_if(.., |(thaw, _)| *thaw < Instant::now()) {
                send(pid, Signal::CONT);
            }
            if let Some(index) = points.iter().position(|point| self.arena.holder(point).is_some())
            {
                self.strike(points.remove(index));
            }
            job.has_ended().then_some(())
        });
        if prints {
            self.arena
                .assert_each_once(job.wait().rows().iter().map(|id| id.parse().unwrap()).collect());
        } else {
            self.arena.outcome(job);
        }
        assert!(points.is_empty(), "no fault was made at {points:?}");
    }

    /// Half of the time, the victim is the process that is held.
    fn strike(&mut self, point: &str) {
        let held = self.victims.iter().position(|(_, pid)| Some(*pid) == self.arena.holder(point));
        let (any, takes_held) =
            (self.random.random_range(0..self.victims.len()), self.random.random());
        let (role, pid) = self.victims.remove(held.filter(|_| takes_held).unwrap_or(any));
        let signal = *[Signal::KILL, Signal::KILL, Signal::STOP, Signal::TERM]
            .choose(&mut self.random)
            .unwrap();
        let signal = if role == "nats" && signal == Signal::TERM { Signal::KILL } else { signal };
        let name = [(Signal::KILL, "kill"), (Signal::STOP, "freeze")]
            .into_iter()
            .find(|it| it.0 == signal);
        self.story.push(format!("{} {role} at {point}", name.map_or("drain", |it| it.1)));
        if role == "nats" && signal == Signal::KILL {
            self.victims.push((role, self.arena.restart_nats(pid, || self.arena.release(point))));
            return;
        }
        send(pid, signal);
        self.arena.release(point);
        if signal == Signal::STOP {
            let time = Duration::from_millis(self.random.random_range(200..7000));
            self.frozen.push((Instant::now() + time, pid));
        } else {
            let dir = format!("--dir=s{pid}");
            self.arena.spawn(&[role, &dir][..1 + usize::from(role == "shuffle")]);
        }
    }
}

#[test]
fn no_wrong_answer_and_no_hang() {
    let (seeds, failed) = (Mutex::new(given_seeds().unwrap_or(0..6)), Mutex::new(Vec::new()));
    let run_all = || {
        while let Some(seed) = { seeds.lock().unwrap().next() } {
            let mut run = Run::new(seed);
            let is_right = catch_unwind(AssertUnwindSafe(|| run.play())).is_ok();
            println!(
                "seed {seed} {}: {}",
                if is_right { "ok" } else { "FAILED" },
                run.story.join(", ")
            );
            if !is_right {
                failed.lock().unwrap().push(seed);
                let logs = run
                    .arena
                    .list("c/logs")
                    .into_iter()
                    .map(|log| run.arena.path("c/logs").join(log));
                logs.for_each(|log| {
                    println!("{log:?}\n{}", std::fs::read_to_string(&log).unwrap())
                });
            }
        }
    };
    std::thread::scope(|scope| (0..RUNS_AT_ONCE).for_each(|_| drop(scope.spawn(run_all))));
    assert_eq!(*failed.lock().unwrap(), [0; 0], "these seeds failed");
}

//! How fast the scheduler is on a large cluster. `tests/chaos measure` runs it, optimised.

use std::time::{Duration, Instant};

use super::cases::Rig;
use super::identity;
use crate::heartbeat::HEARTBEAT_INTERVAL;
use crate::scheduler::Event;

const WORKERS: usize = 1000;
const SLOTS: u32 = 4;
const MAPS: usize = 100_000;
const REDUCERS: usize = 10_000;

/// Of simulated time, which sets how many heartbeats come between two reports.
const TASK_TIME: Duration = Duration::from_secs(2);

#[test]
#[ignore = "a benchmark"]
fn scale() {
    for (homes, host) in [(WORKERS, "host"), (WORKERS / 10, "other")] {
        let node = |kind: &str, host: &str, n| {
            identity(&format!("{kind}-{n}"), &format!("{host}-{n}"), n as u64)
        };
        let workers = (0..WORKERS).map(|n| (node("worker", "host", n), SLOTS));
        let nodes: Vec<_> =
            workers.chain((0..homes).map(|n| (node("shuffle", host, n), 0))).collect();
        let (mut rig, start, mut next_beat) = (Rig::new(), Instant::now(), Duration::ZERO);
        (rig.journal, rig.partitions) = (None, REDUCERS as u32);
        nodes.iter().for_each(|(node, slots)| rig.beat(node.clone(), *slots));
        for (tasks, inputs) in [(MAPS, &[][..]), (REDUCERS, &[0])] {
            rig.stage(tasks, inputs);
            for _ in 0..tasks {
                rig.now += TASK_TIME / (WORKERS as u32 * SLOTS);
                if rig.now >= next_beat {
                    next_beat += HEARTBEAT_INTERVAL;
                    nodes.iter().for_each(|(node, slots)| rig.beat(node.clone(), *slots));
                    rig.apply(Event::Echo);
                    rig.apply(Event::Tick);
                }
                rig.end_attempt(Ok(Some(0)));
            }
        }
        let rate = (MAPS + REDUCERS) as f64 / start.elapsed().as_secs_f64();
        let stages = rig.scheduler.status(rig.job).unwrap().stages;
        assert!(
            stages.iter().all(|stage| stage.tasks_done == stage.tasks && stage.tasks_retried == 0)
        );
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("unknown");
        println!("{homes} shuffle nodes: {rate:.0} tasks a second; peak memory {}", peak.trim());
    }
}

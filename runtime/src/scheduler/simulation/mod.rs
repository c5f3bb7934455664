//! Seeded simulations: the real scheduler among modelled nodes, a network that drops, repeats
//! and reorders, and faults of every kind. Invariants are checked after each event.
//!
//! `BATCHCTL_SEEDS=0..1000000 cargo test --workspace --lib simulation` runs other seeds.
//!
//! - `world`: time, the network and the faults.
//! - `leaders`, `nodes`: what stands in for the coordinator's effects, and for its nodes.
//! - `compaction`: that a compacted journal replays to the same jobs.
//! - `workload`: the jobs, and what makes their results right.
//! - `invariants`: what must always hold of the scheduler's own state.
//! - `answers`, `cases`, `queueing`, `restarts`, `sharing`, `stalls`: rules that chance would
//!   seldom reach.
//! - `scale`: a benchmark.

mod answers;
mod cases;
mod compaction;
mod invariants;
mod leaders;
mod nodes;
mod queueing;
mod restarts;
mod scale;
mod sharing;
mod stalls;
mod workload;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;

use batchctl_bus::NodeId;

use self::world::World;
use crate::{Identity, JobState};

const USUAL_SEEDS: Range<u64> = 0..3000;

fn identity(name: &str, host: &str, incarnation: u64) -> Identity {
    let incarnation = format!("{incarnation:032x}").parse().unwrap();
    Identity {
        node: NodeId { name: name.parse().unwrap(), incarnation },
        host: host.into(),
        pid: 0,
    }
}

#[test]
fn every_job_ends_and_none_ends_wrong() {
    let seeds = std::env::var("BATCHCTL_SEEDS").map_or(USUAL_SEEDS, |given| {
        let (start, end) = given.split_once("..").expect("seeds such as 0..100");
        start.parse().unwrap()..end.parse().unwrap()
    });
    let (mut states, mut seen) = (BTreeMap::<_, u64>::new(), BTreeMap::<_, u64>::new());
    let kinds = [
        "lost",
        "other rows",
        "slow",
        "set aside",
        "drained",
        "resumed",
        "during the commit",
        "stalled",
    ];
    for seed in seeds.clone() {
        let ended = std::panic::catch_unwind(|| World::new(seed).run());
        for job in ended.unwrap_or_else(|_| panic!("seed {seed} failed")) {
            *states.entry(job.state.to_string()).or_default() += 1;
            for kind in kinds {
                let is_told = job.incidents.iter().any(|incident| incident.message.contains(kind));
                *seen.entry(kind).or_default() += u64::from(is_told);
            }
        }
    }
    println!("jobs by outcome: {states:?}\njobs by incident: {seen:?}");
    if seeds == USUAL_SEEDS {
        assert!(seen.values().all(|jobs| *jobs >= 5), "the faults miss something: {seen:?}");
        let count = |state: JobState| states.get(&state.to_string()).copied().unwrap_or(0);
        assert!(count(JobState::Failed) * 200 < count(JobState::Succeeded), "{states:?}");
    }
}

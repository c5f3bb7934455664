//! What the journal carries from one leader to the next.

use rustix::process::Signal;

use super::arena::{Arena, STABLE, twice_shuffled};
use crate::harness::{ENDLESS, signal};

fn restart_the_coordinator(arena: &Arena, pid: u32, meanwhile: impl FnOnce()) -> u32 {
    signal(pid, Signal::KILL);
    meanwhile();
    arena.add(&["coordinator", "--name=coordinator-1"])
}

#[test]
fn a_restarted_coordinator_resumes_a_job_and_remembers_it_by_its_key() {
    let arena = Arena::new(1, 2, 2);
    // The spec is larger than one message, and the plan has what DataFusion numbers at random.
    let least = "(select min(id) from ids) and id >= (select id from ids order by id limit 1)";
    let sql = format!(
        "-- {}\nselect id from ({}) where id >= {least}",
        "x".repeat(1_500_000),
        twice_shuffled(STABLE)
    );
    arena.write("job.sql", sql);
    let submit = [
        "submit",
        "job.sql",
        "--tables=t",
        "--output=lake/out",
        "--json",
        "--id=night",
        "--set=scan.split_bytes=1",
    ];
    arena.arm("staged-0");
    let job = arena.start(&submit);
    arena.held_at("staged-0");
    let stages = arena.job_where(|_| true)["stages"].as_array().unwrap().len();
    let points: Vec<_> = (0..stages * 2).map(|stage| format!("push-{stage}")).collect();
    points.iter().for_each(|point| arena.arm(point));
    let second =
        restart_the_coordinator(&arena, arena.pid("coordinator-1"), || arena.release("staged-0"));
    // No task that shuffles can run again, since it would be held.
    let outcome = arena.outcome(job);
    outcome.assert_told("resumed");

    restart_the_coordinator(&arena, second, || ());
    assert_eq!(arena.batchctl(&["status", "night", "--json"]).json()["state"], "succeeded");
    assert_eq!(arena.batchctl(&submit).json()["id"], outcome.0["id"]);
}

#[test]
fn a_resumed_job_reads_the_files_that_it_was_submitted_with() {
    let arena = Arena::new(1, 2, 1);
    std::fs::create_dir(arena.path("t/ids")).unwrap();
    std::fs::rename(arena.path("t/ids.parquet"), arena.path("t/ids/1.parquet")).unwrap();
    let (job, _) = arena.run_until("push-0");
    let second = restart_the_coordinator(&arena, arena.pid("coordinator-1"), || {
        std::fs::copy(arena.path("t/ids/1.parquet"), arena.path("t/ids/2.parquet")).unwrap();
        arena.release("push-0");
    });
    arena.outcome(job);

    arena.arm("barrier-0");
    let job = arena.launch(&twice_shuffled(STABLE), &["--format=csv"]);
    arena.held_at("barrier-0");
    restart_the_coordinator(&arena, second, || arena.write("t/ids/2.parquet", "changed"));
    job.wait().fails(1, &["2.parquet has changed"]);
}

#[test]
fn a_leader_that_is_asked_to_stop_hands_over_to_its_standby() {
    let arena = Arena::new(2, 2, 2);
    let (job, _) = arena.run_until("fetch-0");
    signal(arena.pid("coordinator-1"), Signal::TERM);
    arena.wait_for_node(arena.pid("coordinator-2"), |node| {
        node.is_some_and(|it| it["state"] == "active")
    });
    arena.release("fetch-0");
    arena.outcome(job).assert_told("with 15 of its tasks finished");
}

#[test]
fn with_no_coordinator_left_the_outcome_is_unknown_until_one_starts() {
    let arena = Arena::new(1, 1, 1);
    let job = arena.start(&["submit", "--set=cluster.wait=3s", "--output=lake/out", "-e", ENDLESS]);
    let id = arena.running_job()["id"].as_str().unwrap().to_owned();
    restart_the_coordinator(&arena, arena.pid("coordinator-1"), || {
        job.wait().fails(4, &[&id, "unknown"]);
        arena.submit("select 1", &[]).fails(3, &["no coordinator"]);
    });
    assert_eq!(arena.batchctl(&["cancel", &id, "--json"]).json()["state"], "cancelled");
    assert_eq!(arena.list("lake"), [""; 0]);
}

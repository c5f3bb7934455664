//! SIGKILL.

use rustix::process::Signal;

use super::arena::{Arena, Outcome, STABLE, UNSTABLE, twice_shuffled};
use crate::harness::signal;
use crate::output::first_column;

/// A worker dies while it is the one held, if one is.
fn kill(victim: &str, point: &str) -> Outcome {
    let arena = Arena::new(2, 2, 2);
    let (job, held) = arena.run_until(point);
    let is_held = victim == "worker-1" && ["push-0", "fetch-0", "staged-0"].contains(&point);
    let pid = if is_held { held } else { arena.pid(victim) };
    // If stage 0 must not run again, have it hang if it does. That does not trust the counts.
    if point != "push-0" && point != "barrier-0" && (victim, point) != ("shuffle-1", "fetch-0") {
        arena.arm("push-0");
    }
    if victim == "nats" {
        arena.restart_nats(pid, || arena.release(point));
    } else {
        signal(pid, Signal::KILL);
        arena.release(point);
    }
    arena.outcome(job)
}

macro_rules! kills {
    ($($name:ident: $victim:literal at $point:literal recomputes $tasks:tt $(, telling $words:literal)?;)*) => {$(
        #[test]
        fn $name() {
            let outcome = kill($victim, $point);
            assert!(matches!(outcome.recomputed()[..], $tasks), "{:#}", outcome.0);
            $(outcome.assert_told($words);)?
        }
    )*};
}

kills! {
    worker_during_push: "worker-1" at "push-0" recomputes [0, 0, 0], telling "heartbeats stopped";
    worker_at_the_barrier: "worker-1" at "barrier-0" recomputes [0, 0, 0], telling "worker-1";
    worker_during_fetch: "worker-1" at "fetch-0" recomputes [0, 0, 0], telling "heartbeats stopped";
    worker_after_its_file_has_closed: "worker-1" at "staged-0" recomputes [0, 0, 0], telling "stage 2";
    worker_during_commit: "worker-1" at "commit-0" recomputes [0, 0, 0];
    shuffle_node_during_push: "shuffle-1" at "push-0" recomputes [4 | 5, 0, 0], telling "shuffle-1";
    shuffle_node_at_the_barrier: "shuffle-1" at "barrier-0" recomputes [5, 0, 0], telling "lost 5";
    shuffle_node_during_fetch: "shuffle-1" at "fetch-0" recomputes [5, 2 | 3, 0], telling "lost 5";
    shuffle_node_during_commit: "shuffle-1" at "commit-0" recomputes [0, 0, 0];
    leader_during_push: "coordinator-1" at "push-0" recomputes [0, 0, 0], telling "resumed";
    leader_at_the_barrier: "coordinator-1" at "barrier-0" recomputes [0, 0, 0], telling "resumed";
    leader_during_fetch: "coordinator-1" at "fetch-0" recomputes [0, 0, 0], telling "resumed";
    leader_during_commit: "coordinator-1" at "commit-0" recomputes [0, 0, 0], telling "during the commit";
    leader_just_after_publishing: "coordinator-1" at "commit-1" recomputes [0, 0, 0], telling "during the commit";
    nats_during_push: "nats" at "push-0" recomputes [0, 0, 0];
    nats_at_the_barrier: "nats" at "barrier-0" recomputes [0, 0, 0];
    nats_during_fetch: "nats" at "fetch-0" recomputes [0, 0, 0];
    nats_during_commit: "nats" at "commit-0" recomputes [0, 0, 0];
}

/// The last stage is held with one task left, so its other tasks have read what is then lost.
fn lose_a_shuffle_node_late(keys: [&str; 2]) -> Outcome {
    let arena = Arena::new(1, 2, 2).with_rows(1_000_000);
    arena.arm("fetch-1");
    let job = arena.launch(&twice_shuffled(keys), &[]);
    let held = arena.held_at("fetch-1");
    arena.wait_for_tasks(2, 5);
    // Its worker dies too, since it may have fetched all that it needs already.
    [arena.pid("shuffle-1"), held].into_iter().for_each(|pid| signal(pid, Signal::KILL));
    arena.outcome(job)
}

#[test]
fn two_deaths_at_once_recompute_through_two_shuffles_and_keep_finished_reducers() {
    assert_eq!(lose_a_shuffle_node_late(STABLE).recomputed(), [5, 3, 0]);
}

#[test]
fn rows_that_differ_when_recomputed_roll_back_all_that_read_them() {
    let outcome = lose_a_shuffle_node_late(UNSTABLE);
    assert_eq!(outcome.recomputed(), [5, 6, 5]);
    outcome.assert_told("stage 0 gave other rows");
}

#[test]
fn a_subquery_value_that_differs_when_recomputed_is_replaced_everywhere() {
    let arena = Arena::new(1, 2, 1);
    arena.arm("staged-0");
    let job = arena.launch("select (select floor(random() * 1e15)::bigint) as x from ids", &[]);
    let held = arena.held_at("staged-0");
    arena.wait_for_tasks(1, 9);
    [arena.pid("shuffle-1"), held, arena.pid("worker-1"), arena.pid("worker-2")]
        .into_iter()
        .for_each(|pid| signal(pid, Signal::KILL));
    arena.spawn(&["shuffle", "--dir=s"]);
    arena.spawn(&["worker"]);
    assert_eq!(Outcome(job.wait().json()).recomputed(), [1, 9]);
    let values = first_column(&arena, "lake/out");
    assert_eq!(values, vec![values[0]; 20_000]);
}

#[test]
fn a_second_death_during_recovery() {
    let arena = Arena::new(1, 2, 3);
    let (job, _) = arena.run_until("barrier-0");
    arena.arm("push-0");
    signal(arena.pid("shuffle-1"), Signal::KILL);
    arena.release("barrier-0");
    arena.held_at("push-0");
    signal(arena.pid("shuffle-2"), Signal::KILL);
    arena.release("push-0");
    let outcome = arena.outcome(job);
    assert!(matches!(outcome.recomputed()[..], [6..=9, 0, 0]), "{:#}", outcome.0);
    ["shuffle-1", "shuffle-2"].into_iter().for_each(|node| outcome.assert_told(node));
}

#[test]
fn with_every_worker_dead_a_job_goes_on_when_one_joins_or_fails_by_name() {
    let arena = Arena::new(1, 2, 1);
    let (job, _) = arena.run_until("push-0");
    ["worker-1", "worker-2"].into_iter().for_each(|id| signal(arena.pid(id), Signal::KILL));
    arena.job_where(|job| job["waiting_for"] == "a worker");
    let last = arena.add(&["worker"]);
    assert_eq!(arena.outcome(job).recomputed(), [0, 0, 0]);

    arena.arm("push-1");
    let job = arena.launch(&twice_shuffled(STABLE), &["--format=csv", "--set=cluster.wait=1s"]);
    assert_eq!(arena.held_at("push-1"), last);
    signal(last, Signal::KILL);
    job.wait().fails(1, &["no worker for 1s"]);
}

#[test]
fn a_worker_is_replaced_between_the_two_sides_of_a_join() {
    let arena = Arena::new(1, 1, 1);
    arena.arm("push-1");
    let sql = "select a.id from ids a join (select id + 1 as next from ids) b on a.id + 1 = b.next";
    let job = arena.launch(sql, &["--set=join.broadcast_bytes=0"]);
    signal(arena.held_at("push-1"), Signal::KILL);
    arena.spawn(&["worker", "--name=worker-1"]);
    let outcome = arena.outcome(job);
    assert_eq!(
        (outcome.each("tasks_retried"), outcome.recomputed()),
        (vec![0, 1, 0], vec![0, 0, 0])
    );
}

#[test]
fn a_result_that_is_lost_while_it_is_read_is_printed_whole_and_once() {
    let arena = Arena::new(1, 2, 1);
    arena.arm("fetch-0");
    // More than the client fetches ahead.
    let noise = (0..20).map(|n| format!("sha512(id || '-{n}')")).collect::<Vec<_>>().join(", ");
    let job = arena.launch(&format!("select id, {noise} from ids"), &["--format=csv"]);
    assert_eq!(arena.held_at("fetch-0"), job.pid());
    signal(arena.pid("shuffle-1"), Signal::KILL);
    arena.spawn(&["shuffle", "--name=shuffle-1", "--dir=s"]);
    arena.release("fetch-0");
    let id = |row: &String| row.split(',').next().unwrap().parse().unwrap();
    arena.assert_each_once(job.wait().rows().iter().map(id).collect());
    assert_eq!(Outcome(arena.job_where(|_| true)).recomputed(), [10]);
}

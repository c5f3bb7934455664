//! A commit that is cut short at any step leaves each partition wholly old or wholly new.

use std::collections::BTreeSet;

use rustix::process::Signal;

use super::arena::Arena;
use crate::harness::{Cluster, Desk, Running, SPREAD, signal};
use crate::output::{first_column, shuffled_ids};
use crate::tables::s3::desk_with_s3;
use crate::tables::{Table, by_p};

const LOCAL_STEPS: &str =
    "decided manifest assembled-0 swapped-0 assembled-1 swapped-1 applied unstaged";
const S3_STEPS: &str = "decided manifest file files applied unstaged";
const DELTA_STEPS: &str = "placed log";

/// Gives the first `partitions` of three their rows of this `round`, in two files each.
fn start_round(table: Table, command: &str, round: usize, partitions: u32) -> Running {
    let sql =
        format!("select {round} as n, value % {partitions} as p from range({})", partitions * 2);
    table.start(&[command], &sql, &(by_p("overwrite-partitions") + "max_rows_per_file = 1"))
}

/// The round that each partition has. Fails unless it has all of one, and nothing else.
#[track_caller]
fn rounds(table: Table) -> Vec<usize> {
    let whole =
        "select min(n) from x group by p having count(*) = 2 and min(n) = max(n) order by p";
    let rounds: Vec<usize> = table.ask(whole).rows().iter().map(|it| it.parse().unwrap()).collect();
    assert_eq!(rounds.len(), 3, "{}", table.rows("*"));
    if table.format == "parquet" && !table.path.starts_with("s3") {
        // Also for a reader that knows nothing of manifests.
        let globbed = first_column(table.desk, table.path);
        assert!(globbed.into_iter().eq(rounds.iter().flat_map(|it| [*it as i64; 2])));
    }
    rounds
}

fn places() -> [(&'static str, &'static str, &'static str); 4] {
    [
        ("lake/x", "parquet", LOCAL_STEPS),
        ("lake/d", "delta", DELTA_STEPS),
        ("s3://lake/x", "parquet", S3_STEPS),
        ("s3://lake/d", "delta", DELTA_STEPS),
    ]
}

#[test]
fn a_commit_killed_at_any_step_is_finished_by_vacuum_or_never_began() {
    let (desk, _server) = desk_with_s3();
    for (path, format, steps) in places() {
        let (table, mut standing, mut seen) = (Table::new(&desk, path, format), 0, BTreeSet::new());
        start_round(table, "run", 0, 3).wait().ok();
        for (round, step) in (1..).zip(steps.split(' ')) {
            let point = format!("commit-step-{step}");
            desk.arm(&point);
            let job = start_round(table, "run", round, 2);
            desk.held_at(&point);
            drop(job);
            desk.release(&point);
            let cut_short = rounds(table);
            assert!(cut_short[..2].iter().all(|it| [standing, round].contains(it)), "{step}");
            if format == "parquet" {
                let by_itself = Table { path: &format!("{path}/p=1"), ..table }.rows("n");
                assert_eq!(by_itself, format!("{0} {0}", cut_short[1]), "{step}");
            }
            seen.insert([cut_short[0] == round, cut_short[1] == round]);
            table.vacuum_all();
            standing = if ["decided", "placed"].contains(&step) { standing } else { round };
            assert_eq!(rounds(table), [standing, standing, 0], "{path}, {step}");
            assert_eq!(desk.find("", ".staged"), [""; 0]);
        }
        // Only a local folder changes one partition at a time.
        assert_eq!(seen.len(), if path == "lake/x" { 3 } else { 2 }, "{path}: {seen:?}");
    }
}

/// The leader freezes mid-commit, and wakes after its successor and a later job have committed.
fn freeze_the_leader(desk: Desk, path: &str, format: &str, steps: &[&str]) {
    let arena = Arena::on(Cluster::on(desk, 2, 1, 1));
    let table = Table::new(&arena, path, format);
    start_round(table, "submit", 0, 3).wait().ok();
    for (round, step) in (1..).step_by(2).zip(steps) {
        let point = format!("commit-step-{step}");
        arena.arm(&point);
        let job = start_round(table, "submit", round, 2);
        let leader = arena.held_at(&point);
        signal(leader, Signal::STOP);
        job.wait().ok();
        assert_eq!(rounds(table), [round, round, 0], "{step}");
        start_round(table, "submit", round + 1, 2).wait().ok();
        arena.release(&point);
        signal(leader, Signal::CONT);
        arena.wait_for_node(leader, |node| node.is_some_and(|it| it["state"] == "standby"));
        assert_eq!(rounds(table), [round + 1, round + 1, 0], "{step}");
    }
    assert_eq!(arena.find("", ".staged"), [""; 0]);
}

#[test]
fn a_woken_leader_does_a_folder_no_harm() {
    freeze_the_leader(Desk::new(), "lake/x", "parquet", &["decided", "assembled-1", "applied"]);
}

#[test]
fn a_woken_leader_does_a_delta_table_no_harm() {
    freeze_the_leader(Desk::new(), "lake/x", "delta", &["placed", "log"]);
}

#[test]
fn a_woken_leader_does_s3_no_harm() {
    let (desk, _server) = desk_with_s3();
    freeze_the_leader(desk, "s3://lake/x", "parquet", &["manifest", "files"]);
}

#[test]
fn an_append_lands_once_though_its_writer_dies_after_closing_a_file() {
    let arena = Arena::new(1, 2, 1);
    let table = Table::new(&arena, "lake/x", "parquet");
    table.write("select * from ids where id < 10", "").ok();
    arena.arm("staged-0");
    let job = table.start(&["submit"], "select * from ids where id >= 10", "mode = 'append'");
    let writer = arena.held_at("staged-0");
    assert_eq!(first_column(&arena, "lake").len(), 10);
    signal(writer, Signal::KILL);
    job.wait().ok();
    arena.assert_each_once(first_column(&arena, "lake"));
}

#[test]
fn an_overwrite_that_fails_half_way_leaves_the_old_rows() {
    let cluster = Cluster::with(1, 1);
    shuffled_ids(&cluster, 1000);
    let table = Table::new(&cluster, "lake/x", "parquet");
    table.write("select 7 as n", "").ok();
    let sql = format!("select 1 / (id - {}) as n from ids", 550 * 7919 % 1000);
    let submit = ["submit", SPREAD[0], SPREAD[1], "--set=write.pack_files=false"];
    table.start(&submit, &sql, "mode = 'overwrite'").wait().fails(1, &["by zero"]);
    let stage = &cluster.job_where(|_| true)["stages"][0];
    assert!(stage["tasks"] == 10 && stage["tasks_done"].as_u64() > Some(0), "{stage}");
    assert_eq!((first_column(&cluster, "lake"), cluster.list("lake")), (vec![7], vec!["x".into()]));
}

#[test]
fn a_table_can_be_overwritten_from_itself_with_a_recompute_on_the_way() {
    let arena = Arena::new(1, 1, 1);
    let table = Table::new(&arena, "lake/x", "parquet");
    table.write("select value as n from range(1, 3)", "max_rows_per_file = 1").ok();
    arena.arm("fetch-0");
    let submit = ["submit", SPREAD[0], SPREAD[1], "--set=shuffle.partitions=6", "--json"];
    let job = table.start(&submit, "select n + 1 as n from x group by n", "mode = 'overwrite'");
    arena.held_at("fetch-0");
    signal(arena.pid("shuffle-1"), Signal::KILL);
    arena.add(&["shuffle"]);
    arena.release("fetch-0");
    assert_eq!(job.wait().json()["stages"][0]["tasks_recomputed"], 2);
    assert_eq!(table.rows("n"), "2 3");
}

//! More rows than memory.

use super::*;

/// `rows` of about 1 KB.
fn wide(desk: &Desk, rows: u64) {
    table(
        desk,
        "w",
        &format!("select value as k, value || repeat('x', 1000) as s from range({rows})"),
        rows / 4,
    );
}

#[test]
fn two_tables_of_1_gb_join_in_300_mb() {
    let desk = Desk::new();
    table(&desk, "ids", "select value as k from range(100000)", 10_000);
    let side = |letter| format!("(select k, repeat('{letter}', 10000 + k % 2) as s from ids)");
    let sql = format!(
        "select count(*), sum(octet_length(greatest(a.s, b.s))) from {} a join {} b using (k)",
        side('a'),
        side('b')
    );
    let joined = run(&desk, &sql, "--memory=300MB --slots=1");
    assert_eq!(joined.rows, ["100000,1000050000"]);
}

#[test]
fn a_join_that_runs_out_is_retried_by_sorting() {
    let desk = Desk::new();
    wide(&desk, 60_000);
    let sql = "select count(*), max(octet_length(greatest(a.s, b.s))) from w a join w b using (k)";
    let flags = "--memory=64MiB --slots=1 --set=shuffle.partitions=1 --set=adapt.sort_merge=false";
    let Adapted { rows, status } = run(&desk, sql, flags);
    assert_eq!(rows, ["60000,1005"]);
    assert!(
        status["incidents"].to_string().contains("leaner plan")
            && total(&status, "spill_bytes") > 60_000_000,
        "{status}"
    );
    let flags: Vec<_> = flags.split(' ').chain(SPREAD).chain(["--spill=1MB"]).collect();
    desk.run(sql, &flags).fails(1, &["spill files", "--spill"]);
}

#[test]
fn a_window_over_a_hot_key_spills() {
    let desk = Desk::new();
    wide(&desk, 48_000);
    let sql = "select max(octet_length(s) + n), sum(n) from \
               (select s, count(*) over (partition by k < 100) as n from w)";
    let Adapted { rows, status } = run(&desk, sql, "--memory=32MiB --slots=1");
    assert_eq!(rows, [format!("{},{}", 1005 + 47_900, 100 * 100 + 47_900_u64 * 47_900)]);
    assert!(total(&status, "spill_bytes") > 0, "{status}");
}

#[test]
fn a_moving_frame_takes_the_whole_worker_then_fails_by_name() {
    let desk = Desk::new();
    wide(&desk, 24_000);
    let sql = "select max(octet_length(s) + n) from (select s, count(*) over \
               (order by k rows between 30000 preceding and 30000 following) as n from w)";
    let alone = run(&desk, sql, "--memory=128MiB --slots=4");
    assert!(
        alone.rows == ["25005"] && alone.status["incidents"].to_string().contains("alone"),
        "{}",
        alone.status
    );
    desk.run(sql, &["--memory=32MiB"])
        .fails(1, &["a window ran out of memory", "PARTITION BY", "--memory"]);
}

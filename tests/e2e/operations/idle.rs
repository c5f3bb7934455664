//! What a node keeps between jobs.

use crate::harness::{Cluster, wait_until};

#[test]
fn an_idle_worker_gives_back_the_memory_of_its_last_job() {
    let cluster = Cluster::with(1, 1);
    // The window holds all 300 MB at once.
    let rows = "select value || repeat('x', 10000) as s from range(30000)";
    let counted = format!("select s, count(*) over () as n from ({rows})");
    let sql = format!("select max(octet_length(s) + n) from ({counted})");
    assert_eq!(cluster.submit(&sql, &[]).rows(), ["40005"]);
    let file = format!("/proc/{}/status", cluster.pid("worker-1"));
    let kibibytes = |field: &str| -> u64 {
        let status = std::fs::read_to_string(&file).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.trim_end_matches("kB").trim().parse().unwrap()
    };
    wait_until("the memory to return", || {
        (kibibytes("VmRSS:") + 250_000 < kibibytes("VmHWM:")).then_some(())
    });
}

//! The nightly example as it is shipped, against an answer from a few plain lines.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Table;
use crate::harness::{Cluster, Desk};

/// The mart that the raw events call for.
fn expected(desk: &Desk) -> String {
    let read = |name: &str| std::fs::read_to_string(desk.path(name)).unwrap();
    let (rates, mut latest, mut cents) =
        (read("rates.csv"), BTreeMap::new(), BTreeMap::<_, i64>::new());
    let lines: String =
        desk.find("raw", ".jsonl").iter().map(|it| read(&format!("raw/{it}"))).collect();
    let mut events: Vec<Value> = lines.lines().filter_map(|line| line.parse().ok()).collect();
    events.sort_by_key(|event| event["received"].to_string());
    latest.extend(events.iter().map(|event| (event["id"].as_i64(), event)));
    for event in latest.values().filter(|event| !event["amount"].is_null()) {
        let text = |key: &str| event[key].as_str().unwrap().trim().to_uppercase();
        let rate = rates.lines().find_map(|line| line.strip_prefix(&(text("currency") + ",")));
        let euros = event["amount"].as_f64().unwrap() * rate.unwrap().parse::<f64>().unwrap();
        *cents.entry((text("time")[..10].to_owned(), text("country"))).or_default() +=
            (euros * 100.0).round() as i64;
    }
    let rows = cents
        .iter()
        .map(|((day, country), it)| format!("{day},{country},{}.{:02}", it / 100, it % 100));
    rows.collect::<Vec<_>>().join(" ")
}

#[test]
fn the_nightly_example_survives_a_rerun_late_data_a_bad_day_and_a_compaction() {
    let cluster = Cluster::new();
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/nightly/.");
    assert!(cluster.program("cp").args(["-R", example, "."]).status().unwrap().success());
    let batchctl = |line: &str| cluster.batchctl(&line.split(' ').collect::<Vec<_>>());
    let (mart, sales) = (
        Table::new(&cluster, "out/revenue", "delta"),
        Table::new(&cluster, "out/sales", "parquet"),
    );
    let revenue = || mart.rows("dt, country, revenue");

    batchctl("backfill job.toml --param date --from 2026-01-01 --to 2026-01-02").ok();
    let (first, first_sales) = (expected(&cluster), sales.rows("*"));
    assert_eq!(revenue(), first);
    assert_eq!(Table::new(&cluster, "out/bad-rows", "json").rows("distinct line"), "4");
    batchctl("submit job.toml --param date=2026-01-02").ok();
    assert_eq!((revenue(), sales.rows("*")), (first.clone(), first_sales));

    std::fs::rename(
        cluster.path("late/arrived=2026-01-03"),
        cluster.path("raw/arrived=2026-01-03"),
    )
    .unwrap();
    batchctl("backfill job.toml --param date --incremental --lookback 1 --to 2026-01-03").ok();
    let second = expected(&cluster);
    assert!(revenue() == second && !second.starts_with(&first), "{} for {second}", revenue());

    let unknown = r#"{"id":99,"time":"2026-01-03T09:00:00","received":"2026-01-03T09:00:01","country":"JP","currency":"JPY","amount":5}"#;
    cluster.write("raw/arrived=2026-01-03/more.jsonl", unknown);
    batchctl("submit job.toml --param date=2026-01-03").fails(1, &["every_currency_has_a_rate"]);
    assert_eq!(revenue(), second);

    let before = sales.rows("*");
    assert!(sales.inspect()["files"].as_u64() > Some(3));
    batchctl("compact out/sales").ok();
    assert_eq!((sales.rows("*"), &sales.inspect()["files"]), (before, &3.into()));
}

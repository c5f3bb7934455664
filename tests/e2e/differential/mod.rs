//! Generated queries must give on a cluster what DataFusion gives in one process.
//!
//! `BATCHCTL_SEEDS=500..2000 cargo test --workspace differential` tries other queries.

mod data;
mod queries;

use std::collections::BTreeSet;
use std::ops::Range;

use self::queries::{FEATURES, generate};
use crate::harness::{Cluster, given_seeds};
use crate::reference::Reference;

/// One query of each outermost shape.
const USUAL_SEEDS: Range<u64> = 0..FEATURES.len() as u64;

fn seeds() -> Range<u64> {
    given_seeds().unwrap_or(USUAL_SEEDS)
}

/// Each seed gets one of `ways` in turn, and so one of the ways to join.
fn compare(ways: &[&[&str]]) {
    let cluster = Cluster::new();
    data::write_tables(&cluster.path("t"), seeds().start);
    let reference = Reference::new(&cluster.path("t"));
    let mut wrong = Vec::new();
    for seed in seeds() {
        let (query, settings) = (generate(seed), ways[seed as usize % ways.len()]);
        let mut expected = match reference.rows(&query.sql) {
            Ok(rows) => rows,
            // DataFusion fails on about one generated query in 3,000.
            Err(_) if seeds() != USUAL_SEEDS => continue,
            Err(error) => panic!("seed {seed}: {error}"),
        };
        let flags = settings.iter().flat_map(|setting| ["--set", setting]);
        let ran =
            cluster.submit(&query.sql, &flags.chain(["--format", "json"]).collect::<Vec<_>>());
        let mut found: Vec<_> = ran.stdout.lines().collect();
        if !query.ordered {
            expected.sort();
            found.sort();
        }
        if ran.code != Some(0) || found != expected {
            let first = found.iter().zip(&expected).find(|(found, expected)| found != expected);
            let (found, expected, last) = (found.len(), expected.len(), ran.stderr.lines().last());
            wrong.push(format!(
                "seed {seed} with {settings:?}: {found} rows for {expected}, first difference {first:?}\n{last:?}\n{}",
                query.sql
            ));
        }
    }
    assert!(wrong.is_empty(), "{} wrong:\n\n{}", wrong.len(), wrong.join("\n\n"));
}

const SPLIT: &str = "scan.split_bytes=3000";
const NEVER_BROADCAST: &str = "join.broadcast_bytes=0";

#[test]
fn the_usual_seeds_cover_every_feature() {
    let used: BTreeSet<_> = USUAL_SEEDS.flat_map(|seed| generate(seed).features).collect();
    assert_eq!(used, FEATURES.iter().copied().collect());
}

/// Each of these was once lost or changed on its way to a worker.
#[test]
fn what_datafusions_encoding_drops_still_arrives() {
    let cluster = Cluster::with(1, 1);
    data::write_tables(&cluster.path("t"), 0);
    let reference = Reference::new(&cluster.path("t"));
    for columns in [
        "count(*) filter (where id % 3 = 0) over (partition by k)",
        "sum(id) filter (where k > 1) over (order by id rows 2 preceding)",
        "array_agg(k) filter (where id % 2 = 0) over (order by id desc rows 3 preceding)",
        "last_value(k) ignore nulls over (order by id) as p, lag(k) ignore nulls over (order by id desc)",
        "first_value(k) ignore nulls over (order by id rows between current row and unbounded following)",
        "(select count(*) from range(5)) as p, (select count(*) from (values (1), (2)))",
        "(select count(*) from (select k + 1 from b group by rollup (k + 1, -id)))",
    ] {
        let sql = format!("select id, {columns} as x from a order by id");
        let found = cluster.submit(&sql, &["--set", SPLIT, "--format", "json"]).ok();
        assert_eq!(found.lines().collect::<Vec<_>>(), reference.rows(&sql).unwrap(), "{sql}");
    }
    cluster
        .submit("select count(*) from a group by grouping sets (())", &[])
        .fails(2, &["all empty"]);
}

#[test]
fn one_partition() {
    compare(&[&[SPLIT, "shuffle.partitions=1"]]);
}

#[test]
fn three_partitions_with_hashed_joins() {
    compare(&[&[SPLIT, "shuffle.partitions=3", NEVER_BROADCAST]]);
}

#[test]
fn two_hundred_partitions() {
    let many = "shuffle.partitions=200";
    compare(&[&[SPLIT, many], &[SPLIT, many, NEVER_BROADCAST], &[SPLIT, many]]);
}

#[test]
fn partitions_chosen_from_sizes() {
    compare(&[&[], &[SPLIT], &[SPLIT, NEVER_BROADCAST]]);
}

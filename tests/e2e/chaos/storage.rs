//! Shuffle nodes whose disks are small, or damage what they hold.

use std::fs;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, RecordBatch};
use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};
use rustix::process::Signal;

use super::arena::Arena;
use crate::harness::{signal, wait_until};

const ON_DISK: [&str; 4] = ["shuffle", "--name=disk", "--dir=s", "--memory=0"];

#[test]
fn a_flipped_byte_and_a_cut_segment_are_noticed_and_recomputed() {
    let arena = Arena::new(1, 2, 0);
    arena.add(&ON_DISK);
    let (job, _) = arena.run_until("barrier-0");
    let segments: Vec<_> = arena.list("s").iter().map(|name| arena.path("s").join(name)).collect();
    assert_eq!(segments.len(), 10, "one for each map");
    let mut flipped = fs::read(&segments[0]).unwrap();
    *flipped.last_mut().unwrap() ^= 1;
    fs::write(&segments[0], flipped).unwrap();
    fs::File::options().write(true).open(&segments[1]).unwrap().set_len(100).unwrap();
    arena.release("barrier-0");
    let outcome = arena.outcome(job);
    assert_eq!(outcome.recomputed(), [2, 0, 0]);
    outcome.assert_told("fails its checksum");
    outcome.assert_told("cannot read the blocks");
}

#[test]
fn a_restarted_shuffle_node_clears_its_folder() {
    let arena = Arena::new(1, 2, 1);
    let first = arena.add(&ON_DISK);
    let (job, _) = arena.run_until("barrier-0");
    signal(first, Signal::KILL);
    arena.release("barrier-0");
    assert_eq!(arena.outcome(job).recomputed(), [5, 0, 0]);
    assert!(!arena.list("s").is_empty());
    arena.add(&ON_DISK);
    assert_eq!(arena.list("s"), [""; 0]);
}

#[test]
fn a_shuffle_of_500_mb_outgrows_a_node_of_50_mb() {
    let arena = Arena::new(1, 2, 0);
    let (mut random, mut value) = (StdRng::seed_from_u64(1), vec![0; 100_000]);
    let values = BinaryArray::from_iter_values((0..250).map(|_| {
        random.fill_bytes(&mut value);
        value.clone()
    }));
    let batch = RecordBatch::try_from_iter([("noise", Arc::new(values) as ArrayRef)]).unwrap();
    arena.write_parquet("t/wide/0.parquet", &[batch], 250);
    (1..20).for_each(|n| {
        fs::hard_link(arena.path("t/wide/0.parquet"), arena.path(&format!("t/wide/{n}.parquet")))
            .unwrap()
    });
    let sql =
        "select count(*) from (select noise, count(*) as n from wide group by noise) where n = 20";
    let count = || arena.launch(sql, &["--format=csv"]).wait();

    arena.add(&["shuffle", "--name=small", "--dir=s", "--memory=10MB", "--disk=40MB"]);
    count().fails(1, &["no shuffle node has room", "small", "--disk"]);
    wait_until("its segments to go", || arena.list("s").is_empty().then_some(()));
    assert_eq!(
        arena.submit("select count(distinct id) from ids", &["--set=scan.split_bytes=1"]).rows(),
        ["20000"]
    );

    arena.add(&["shuffle", "--dir=large"]);
    let ran = count();
    assert!(ran.stderr.contains("small is full"), "{}", ran.stderr);
    assert_eq!(ran.rows(), ["250"]);
    assert!(
        arena.job_where(|_| true)["stages"][0]["shuffle_write_bytes"].as_u64() > Some(500_000_000)
    );
}

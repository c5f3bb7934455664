//! Wrong answers and failures that users have met in other engines.

use std::io::{BufRead, BufReader};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use rand::distr::{Alphanumeric, SampleString};
use rand::{SeedableRng, rngs::StdRng};

use crate::harness::{Cluster, SPREAD};

fn numbers(cluster: &Cluster, table: &str, files: &[&[Option<i64>]]) {
    for (index, values) in files.iter().enumerate() {
        let column = Arc::new(Int64Array::from(values.to_vec())) as ArrayRef;
        let batch = RecordBatch::try_from_iter_with_nullable([("x", column, true)]).unwrap();
        cluster.write_parquet(&format!("t/{table}/{index}.parquet"), &[batch], 100);
    }
}

#[test]
fn a_left_join_pads_each_unmatched_row_once_whichever_side_is_broadcast() {
    let cluster = Cluster::new();
    numbers(&cluster, "l", &[&[Some(1), Some(2)]]);
    numbers(&cluster, "l_in_two", &[&[Some(1)], &[Some(2)]]);
    numbers(&cluster, "r", &[&[Some(1)], &[Some(3)]]);
    // A filter that keeps every row makes its side look the smaller, and so the one to broadcast.
    let (small_l, small_r) = ("(select * from l where x < 9)", "(select * from r where x < 9)");
    let mut ways = String::new();
    for (left, right) in [(small_l, "r"), ("l", small_r), ("l_in_two", small_r), ("l_in_two", "r")]
    {
        for on in ["l.x = r.x", "l.x <= r.x and l.x >= r.x"] {
            for from in
                [format!("{left} l left join {right} r"), format!("{right} r right join {left} l")]
            {
                let sql = format!("select l.x as a, r.x as b from {from} on {on} order by a");
                assert_eq!(cluster.submit(&sql, &SPREAD).rows(), ["1,1", "2,"], "{sql}");
                ways += &cluster
                    .batchctl(&[&["explain", "--tables=t", "-e", &sql][..], &SPREAD].concat())
                    .ok();
            }
        }
    }
    for way in [
        "Left join, with stage 0 broadcast",
        "Right join, with stage 0 broadcast",
        "partitioned by hash",
    ] {
        assert!(ways.contains(way), "no plan had: {way}");
    }
}

#[test]
fn one_null_in_any_file_empties_not_in() {
    let cluster = Cluster::new();
    let all: Vec<_> = (1..=20).map(Some).collect();
    numbers(&cluster, "t", &all.chunks(5).collect::<Vec<_>>());
    numbers(&cluster, "with_null", &[&all[..2], &all[2..4], &all[4..5], &[None]]);
    numbers(&cluster, "without", &[&all[..2], &all[2..3], &all[3..4], &all[4..5]]);
    let rest: Vec<_> = (6..=20).map(|x| x.to_string()).collect();
    for setting in ["join.broadcast_bytes=0", "join.broadcast_bytes=1GiB", "shuffle.partitions=7"] {
        let not_in = |table| {
            let sql = format!("select x from t where x not in (select x from {table}) order by x");
            cluster.submit(&sql, &[SPREAD, ["--set", setting]].concat()).rows()
        };
        assert_eq!(not_in("with_null"), [""; 0]);
        assert_eq!(not_in("without"), rest);
    }
}

#[test]
fn a_row_of_20_mb_crosses_a_server_that_takes_1_mib() {
    let cluster = Cluster::new();
    let status = cluster.batchctl(&["cluster", "status", "--dir=c", "--json"]).json();
    let address = status["server"].as_str().unwrap().rsplit_once('@').unwrap().1;
    let mut greeting = BufReader::new(std::net::TcpStream::connect(address).unwrap()).lines();
    assert!(greeting.next().unwrap().unwrap().contains("\"max_payload\":1048576"));

    let large = Alphanumeric.sample_string(&mut StdRng::seed_from_u64(1), 20_000_000);
    let texts = Arc::new(StringArray::from(vec!["~", &large, "!"])) as ArrayRef;
    cluster.write_parquet("t/t.parquet", &[RecordBatch::try_from_iter([("s", texts)]).unwrap()], 1);
    let (sql, settings) = (
        "select distinct s from t order by s",
        ["--set=scan.split_bytes=1", "--set=shuffle.partitions=3"],
    );
    let job = cluster.submit(sql, &[&settings[..], &["--output", "out", "--json"]].concat()).json();
    assert!(job["stages"][0]["shuffle_write_bytes"].as_u64() > Some(10_000_000), "{job}");
    let batches = cluster.read_parquet("out");
    let written = batches.iter().flat_map(|batch| batch.column(0).as_string::<i32>()).flatten();
    assert!(written.eq(["!", &large, "~"]));
    assert!(cluster.submit(sql, &settings).rows() == ["!", &large, "~"]);
}

#[test]
fn quoted_line_breaks_survive_small_splits() {
    let cluster = Cluster::new();
    let records: String = (0..1000).map(|id| format!("{id},\"{id},a\n{id},b\"\n")).collect();
    cluster.write("t/t.csv", format!("id,text\n{records}"));
    let sql = "select count(distinct id), count(*) from t where text = id || ',a' || chr(10) || id || ',b'";
    assert_eq!(cluster.submit(sql, &["--set=scan.split_bytes=1KB"]).rows(), ["1000,1000"]);
    assert!(cluster.job_where(|_| true)["stages"][0]["tasks"].as_u64() > Some(10));
}

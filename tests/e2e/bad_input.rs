//! One message that names the cause, the right exit code, and no output.

use crate::harness::{Cluster, Desk, SPREAD, signal};
use crate::output::shuffled_ids;

#[test]
fn wrong_sql_is_exit_code_2() {
    let cluster = Cluster::with(1, 1);
    shuffled_ids(&cluster, 10);
    let deep = format!("select {}1{}", "(".repeat(5000), ")".repeat(5000));
    for (sql, words) in [
        ("selec 1", &["selec", "line 1, column 1"][..]),
        ("select 'open", &["line 1, column 8", "never closed"]),
        ("", &["no query"]),
        ("select idd from ids", &["line 1, column 8", "`idd`", "did you mean `id`"]),
        ("select * from idz", &["unknown table `idz`", "did you mean `ids`"]),
        ("select nosuch(id) from ids", &["line 1, column 8", "function nosuch"]),
        ("select $day", &["--param day="]),
        ("drop table ids", &["--output", "must be a query"]),
        ("copy ids to 'lake/x.csv'", &["expected a statement", "`copy`"]),
        ("select * into x from ids", &["line 1, column 10", "`into`"]),
        ("select a.id, b.id from ids a, ids b", &["two columns named id"]),
        ("select interval '1' month as pause", &["Parquet cannot hold column pause"]),
        (&deep, &["nested over 500 deep"]),
    ] {
        cluster.submit(sql, &["--output", "lake/out"]).fails(2, words);
    }
    assert_eq!(cluster.list("lake"), [""; 0]);
}

#[test]
fn wrong_flags_and_paths_are_exit_code_2() {
    let desk = Desk::new();
    desk.write("file", "");
    for (flags, words) in [
        (&["--table", "x=nowhere"][..], &["table x", "nowhere", "no files"][..]),
        (&["--table", "x=t/*.csv"], &["table x", "no files"]),
        (&["--table", "x=file"], &["cannot tell the format"]),
        (&["--table", "x=s3://bucket/x"], &["AWS_ACCESS_KEY_ID"]),
        (&["--table", "x"], &["--table"]),
        (&["--tables", "nowhere"], &["nowhere"]),
        (&["--set", "shuffle.partition=2"], &["did you mean `shuffle.partitions`"]),
        (&["--set", "shuffle.partitions=0"], &["from 1 to"]),
        (&["--output", "file/out"], &["cannot write", "file/out"]),
        (&["--memory", "4"], &["4GiB"]),
    ] {
        desk.run("select * from x", flags).fails(2, words);
    }
    desk.batchctl(&["run", "missing.sql"]).fails(2, &["missing.sql"]);
    desk.batchctl(&["run", "select 1"]).fails(2, &["use -e"]);
}

#[test]
fn a_corrupt_parquet_file_is_named() {
    let cluster = Cluster::with(1, 1);
    shuffled_ids(&cluster, 1000);
    let whole = std::fs::read(cluster.path("t/ids.parquet")).unwrap();
    let mut scribbled = whole.clone();
    scribbled[4..200].fill(0xff);
    for damaged in [&whole[..whole.len() / 2], &scribbled, b"", b"id\n1\n"] {
        cluster.write("t/parts/good.parquet", &whole);
        cluster.write("t/parts/bad.parquet", damaged);
        cluster.submit("select * from parts", &["--output", "lake/out"]).fails(1, &["bad.parquet"]);
    }
    assert_eq!(cluster.list("lake"), [""; 0]);
}

#[test]
fn a_file_that_changes_mid_job_is_named() {
    let cluster = Cluster::with(1, 1);
    shuffled_ids(&cluster, 100);
    let worker = cluster.pid("worker-1");
    signal(worker, rustix::process::Signal::STOP);
    let job = cluster
        .start(&[&["submit", "--tables=t", "-e", "select * from ids"][..], &SPREAD].concat());
    cluster.job_where(|job| job["stages"][0].is_object());
    shuffled_ids(&cluster, 200);
    signal(worker, rustix::process::Signal::CONT);
    job.wait().fails(1, &["worker-1", "ids.parquet has changed"]);
}

#[test]
fn no_cluster_is_exit_code_3() {
    let desk = Desk::new();
    for command in [&["submit", "-e", "select 1"][..], &["jobs"], &["nodes"], &["worker"]] {
        desk.batchctl(command).fails(3, &["no cluster at", "127.0.0.1:0"]);
    }
    let ran = desk.batchctl(&["jobs", "--server", "nats://user:secret@127.0.0.1:0"]);
    assert!(ran.code == Some(3) && !ran.stderr.contains("secret"), "{ran:?}");
}

#[test]
fn a_cluster_that_lacks_a_role_says_which() {
    for (workers, shuffle_nodes, lacking) in [(0, 1, "no worker"), (1, 0, "no shuffle node")] {
        let cluster = Cluster::with(workers, shuffle_nodes);
        let flags = ["--set=cluster.wait=1s", "--output", "out"];
        cluster.submit("select 1", &flags).fails(1, &[lacking]);
        assert_eq!(cluster.list(""), ["c", "t"]);
    }
}

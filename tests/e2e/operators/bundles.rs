//! Bundles on a running cluster: shipping them, placing them, and surviving them.

use std::collections::BTreeSet;

use rustix::process::Signal;
use serde_json::Value;

use super::{job, published, write_job};
use crate::harness::{Cluster, Desk, SPREAD, signal, wait_until};
use crate::output::{first_column, shuffled_ids};

fn pass(config: &str) -> String {
    format!(
        "steps.result = {{ bundle = 'ops', operator = 'pass', input = 'ids', config = {{ {config} }} }}"
    )
}

fn log(cluster: &Cluster) -> Vec<Value> {
    let id = cluster.job_where(|_| true)["id"].as_str().unwrap().to_owned();
    cluster.batchctl(&["logs", &id, "--json"]).json()["lines"].as_array().unwrap().clone()
}

/// One that has ended may wait a moment for its new parent to collect it.
fn wait_for_exit(pid: &str) {
    let is_running =
        || std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|it| !it.contains(") Z"));
    wait_until("a bundle's process to end", || (!is_running()).then_some(()));
}

#[test]
fn a_bundle_travels_once_and_its_process_serves_one_whole_job() {
    let cluster = Cluster::with(1, 1);
    shuffled_ids(&cluster, 100);
    for is_first in [true, false] {
        let ran = job(&cluster, "submit", &pass(""), &[]);
        assert_eq!(
            (ran.code, ran.stderr.contains("uploaded 1 bundle")),
            (Some(0), is_first),
            "{ran:?}"
        );
        assert!(ran.stderr.contains("result.rows = 100"), "{ran:?}");
        let lines = log(&cluster);
        let processes: BTreeSet<_> =
            lines.iter().map(|line| line["text"].as_str().unwrap()).collect();
        assert_eq!((lines.len(), processes.len()), (10, 1), "{lines:?}");
        wait_for_exit(processes.first().unwrap().trim_start_matches("result: process "));
    }
    let worker = std::fs::read_to_string(cluster.path("c/logs/worker-1.log")).unwrap();
    assert_eq!(worker.matches("fetched a bundle").count(), 1);
}

#[test]
fn a_fault_fails_its_attempt_by_name_and_the_workers_live_on() {
    let cluster = Cluster::new();
    shuffled_ids(&cluster, 100);
    let place = "step result, operator pass, partition 3: ";
    for (fault, words) in [
        ("panic", "it panicked: on purpose"),
        ("segfault", "bundle ops has died (signal: 11 (SIGSEGV)"),
        ("exit", "bundle ops has died (exit status: 0)"),
        ("hang", "it hangs"),
        (
            "schema",
            "its output has the columns (id: Int64, id: Int64), but it declared (id: Int64)",
        ),
        ("no luck", "no luck"),
    ] {
        let flags = if fault == "hang" { &["--set=operator.timeout=2s"][..] } else { &[] };
        let ran =
            job(&cluster, "submit", &pass(&format!("fault = '{fault}', partition = 3")), flags);
        let error = ran.stderr.lines().find(|line| line.starts_with("error")).unwrap_or_default();
        assert!(ran.code == Some(1) && error.contains(&format!("{place}{words}")), "{ran:?}");
        let printed = log(&cluster).into_iter().filter(|line| line["text"] == "result: last words");
        assert_eq!(printed.map(|line| line["task"].clone()).collect::<Vec<_>>(), [3; 4], "{fault}");
        assert!(!cluster.path("out").exists());
    }
    let nodes = cluster.batchctl(&["nodes", "--json"]).json();
    assert_eq!(
        nodes.as_array().unwrap().iter().filter(|node| node["state"] == "active").count(),
        5
    );

    cluster.write("once", "");
    let once = pass(&format!("fault = 'segfault', once = {:?}", cluster.path("once")));
    let status = job(&cluster, "submit", &once, &["--json"]).json();
    assert_eq!(
        (&status["stages"][1]["tasks_retried"], &status["counters"]["result.rows"]),
        (&1.into(), &100.into())
    );
    assert_eq!(first_column(&cluster, "out").len(), 100);
}

#[test]
fn rows_are_combined_in_the_process_that_makes_them_and_a_fault_there_is_the_combiners() {
    let desk = Desk::new();
    shuffled_ids(&desk, 100);
    let steps = |limit: u32| {
        format!(
            "steps.pairs.sql = 'select id as n, id % 2 as k from ids'
            steps.first = {{ bundle = 'ops', operator = 'pass', input = 'pairs' }}
            steps.result = {{ bundle = 'ops', operator = 'add', input = 'first', key_by = ['k'], config.limit = {limit} }}"
        )
    };
    let status = job(&desk, "run", &steps(9999), &["--json", "--set=job.profile=true"]).json();
    assert_eq!(published(&desk, "out"), ["0,2450", "1,2500"]);
    let operators = status["stages"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| it["operators"].as_array())
        .flatten();
    let given: Vec<_> = operators
        .filter(|it| it["detail"].to_string().contains("first"))
        .map(|it| &it["rows"])
        .collect();
    assert_eq!(given, [20], "{status}");
    job(&desk, "run", &steps(1), &[]).fails(1, &["step result, operator add", "over the limit"]);
}

#[test]
fn an_operator_that_shows_life_or_waits_for_one_that_does_has_not_hung() {
    let desk = Desk::new();
    shuffled_ids(&desk, 100);
    let steps = "steps.slow = { bundle = 'ops', operator = 'pass', input = 'ids', config = { fault = 'slow', partition = 0 } }
        steps.result = { bundle = 'ops', operator = 'pass', input = 'slow' }";
    let status = job(&desk, "run", steps, &["--set=operator.timeout=3s", "--json"]).json();
    assert_eq!(
        (status["incidents"].to_string(), first_column(&desk, "out").len()),
        ("[]".into(), 100)
    );
}

#[test]
fn a_hung_bundle_ends_with_its_job_and_with_its_worker() {
    let cluster = Cluster::with(1, 1);
    shuffled_ids(&cluster, 100);
    write_job(&cluster, &pass(&format!("fault = 'hang', pid_file = {:?}", cluster.path("pid"))));
    for kills_worker in [false, true] {
        let submit = cluster.start(&["submit", "job.toml", "--tables=t"]);
        let pid = wait_until("the hang", || {
            std::fs::read_to_string(cluster.path("pid")).ok().filter(|it| !it.is_empty())
        });
        match kills_worker {
            true => signal(cluster.pid("worker-1"), Signal::KILL),
            false => signal(submit.pid(), Signal::INT),
        }
        wait_for_exit(&pid);
        std::fs::remove_file(cluster.path("pid")).unwrap();
        assert!(kills_worker || submit.wait().code == Some(130));
    }
}

#[test]
fn a_python_fault_shows_its_traceback() {
    let cluster = Cluster::with(1, 1);
    shuffled_ids(&cluster, 100);
    let python = |operator: &str| {
        format!("steps.result = {{ bundle = 'faulty.py', operator = '{operator}', input = 'ids' }}")
    };
    let ran = job(&cluster, "submit", &python("Divide"), &[]);
    assert!(
        ran.stderr.contains("File \"faulty.py\", line 19, in on_batch")
            && ran.stderr.contains("[1 // 0]"),
        "{ran:?}"
    );
    ran.fails(1, &["operator Divide, partition 0: ZeroDivisionError"]);
    assert_eq!(log(&cluster)[0]["text"], "result: about to divide");
    job(&cluster, "submit", &python("WrongType"), &[])
        .fails(1, &["(id: Utf8), but it declared (id: Int64)"]);
    cluster.write("broken.py", "import no_such_module\n");
    job(&cluster, "submit", &python("Pass").replace("faulty", "broken"), &[])
        .fails(2, &["no_such_module"]);
}

#[test]
fn what_is_no_bundle_for_this_worker_is_refused_by_name() {
    let cluster = Cluster::with(1, 1);
    shuffled_ids(&cluster, 100);
    let hello = r#"{"type":"hello","protocol":2}"#;
    let newer = format!("#!/bin/sh\nprintf 'm\\{:o}\\0\\0\\0{hello}' >&0; cat", hello.len());
    for (content, words) in [
        (
            &b"\xcf\xfa\xed\xfe\x0c\0\0\x01 and the rest of it"[..],
            "bundle odd is built for macOS, and the worker is linux",
        ),
        (
            b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\x2b\0 and the rest",
            "bundle odd is built for another processor",
        ),
        (b"fn main() { this is source code }", "bundle odd is neither a program nor a .py file"),
        (newer.as_bytes(), "bundle odd speaks protocol version 2, and this batchctl version 1"),
        (
            b"#!/bin/sh\nexit 3",
            "bundle odd ended before it said hello, so may be no bundle (exit status: 3)",
        ),
        (b"#!/bin/sh\necho hello there >&0; cat", "bundle odd broke the protocol"),
    ] {
        cluster.write("odd", content);
        job(&cluster, "submit", &pass("").replace("'ops'", "'odd'"), &[]).fails(2, &[words]);
    }
}

#[test]
fn a_step_runs_only_on_workers_that_have_its_labels_and_take_bundles() {
    let cluster = Cluster::with(0, 1);
    shuffled_ids(&cluster, 100);
    let worker = |name: &str, flag: &str| {
        let running = cluster.start(&["worker", "--slots=1", "--dir=spill", "--name", name, flag]);
        wait_until(name, || {
            cluster.batchctl(&["nodes"]).ok().contains(name).then_some(running.pid())
        });
        running
    };
    let steps = "steps.first = { bundle = 'ops', operator = 'pass', input = 'ids', requires = ['GPU', 'eu'] }
        steps.result = { bundle = 'ops', operator = 'pass', input = 'first', requires = ['big'] }";
    let _strict = worker("strict", "--no-bundles");
    let impatient = ["--set=cluster.wait=1s"];
    job(&cluster, "submit", &pass(""), &impatient)
        .fails(1, &["no worker that runs bundles for 1s"]);
    let _others = [worker("one", "--label=gpu,EU"), worker("half", "--label=gpu")];
    write_job(&cluster, steps);
    let submit = cluster.start(&[&["submit", "job.toml", "--tables=t"], &SPREAD[..]].concat());
    cluster.job_where(|job| job["waiting_for"] == "a worker with --label big that runs bundles");
    let _late = worker("two", "--label=big");
    submit.wait().ok();
    let place = |line: &Value| {
        format!(
            "{} on {}",
            line["text"].as_str().unwrap().split(':').next().unwrap(),
            line["worker"]
        )
    };
    let places: BTreeSet<_> = log(&cluster).iter().map(place).collect();
    assert_eq!(Vec::from_iter(places), ["first on \"one\"", "result on \"two\""]);
    assert_eq!(first_column(&cluster, "out").len(), 100);
}

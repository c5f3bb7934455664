//! Metrics, health, logs and history.

use rustix::process::Signal;
use serde_json::Value;

use super::{get, with_client};
use crate::harness::{BATCHCTL, Cluster, Desk, Running, SPREAD, signal, wait_until};
use crate::output::shuffled_ids;

/// A node that serves its metrics, and logs JSON.
struct Watched(Running, String);

impl Watched {
    fn start(desk: &Desk, args: &[&str]) -> Self {
        let mut command = desk.program(BATCHCTL);
        command.args(args).args(["--http=127.0.0.1:0", "--log-format=json"]);
        let mut node =
            Self(Running::start(command.env("BATCHCTL_LOG", "batchctl=debug")), String::new());
        node.1 = format!("http://{}", node.logged("serving metrics")["address"].as_str().unwrap());
        node
    }

    fn logged(&self, message: &str) -> Value {
        wait_until(message, || {
            let log = self.0.log();
            let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            lines.map(|line| line.parse::<Value>().unwrap()).find(|it| it["message"] == message)
        })
    }

    fn get(&self, path: &str) -> (u16, String) {
        get(&format!("{}/{path}", self.1))
    }

    fn wait_for(&self, metric: &str) {
        wait_until(metric, || {
            self.get("metrics").1.lines().any(|line| line == metric).then_some(())
        });
    }
}

#[test]
fn every_node_has_metrics_and_health_and_outlives_garbage() {
    let cluster = Cluster::with(0, 0);
    let worker = Watched::start(&cluster, &["worker", "--cluster=own", "--slots=1", "--dir=w"]);
    assert_eq!(["healthz", "readyz"].map(|path| worker.get(path).0), [200, 503]);
    let shuffle = Watched::start(&cluster, &["shuffle", "--cluster=own", "--dir=s"]);
    let leader = Watched::start(&cluster, &["coordinator", "--cluster=own"]);
    leader.wait_for("batchctl_leader 1");
    let standby = Watched::start(&cluster, &["coordinator", "--cluster=own"]);
    let submit =
        |more: &[&str]| cluster.submit("select 1 as n", &[&["--cluster=own"], more].concat());
    let id = submit(&["--output", "out", "--json"]).json()["id"].clone();
    let span = worker.logged("the attempt is done")["span"].clone();
    assert!(
        span["job"] == id
            && span["stage"] == "0"
            && span["task"] == 0
            && span["attempt"].is_string(),
        "{span}"
    );

    let token = cluster.server.trim_start_matches("nats://").split_once('@').unwrap().0;
    with_client(
        &cluster.server,
        async_nats::ConnectOptions::with_token(token.into()),
        async |client| {
            for garbage in [&b""[..], &[7; 1 << 20], b"\0\0\0\0\x14\0\xff\xffbc"] {
                client
                    .publish("batchctl.own.coordinator.nodes", garbage.to_vec().into())
                    .await
                    .unwrap();
            }
            client.request("nobody", "".into()).await.unwrap_err();
        },
    );
    leader.wait_for("batchctl_dropped_messages_total 3");
    assert_eq!(submit(&[]).rows(), ["1"]);
    leader.wait_for("batchctl_jobs_ended_total{state=\"succeeded\"} 2");
    leader.wait_for("batchctl_attempts_total{outcome=\"done\"} 2");
    for (node, metric) in [
        (&leader, "batchctl_slots 1"),
        (&standby, "batchctl_leader 0"),
        (&worker, "batchctl_worker_slots 1"),
        (&shuffle, "batchctl_shuffle_memory_bytes 0"),
    ] {
        [metric, "batchctl_ready 1"].iter().for_each(|metric| node.wait_for(metric));
        assert_eq!(node.get("readyz").0, 200);
        cluster.write("metrics.txt", node.get("metrics").1);
        Running::start(cluster.program("sh").args(["-c", "promtool check metrics < metrics.txt"]))
            .wait()
            .ok();
    }
    signal(worker.0.pid(), Signal::KILL);
    leader.wait_for("batchctl_nodes_lost_total 1");
}

#[test]
fn a_jobs_figures_plans_and_timeline_outlive_the_cluster() {
    let cluster = Cluster::with(1, 1);
    shuffled_ids(&cluster, 1000);
    let flags = ["--id=night", "--output", "out", SPREAD[0], SPREAD[1]];
    cluster.submit("select id % 7 as k, count(*) as n from ids group by k", &flags).ok();
    let before = cluster.batchctl(&["status", "night", "--detail", "--json"]).json();
    let stages = &before["stages"];
    assert!(
        stages[0]["task_bytes"]["min"].as_u64() > Some(0)
            && before["scan_bytes"] == stages[0]["scan_bytes"]
    );
    assert!(stages[1]["task_bytes"]["max"].as_u64() > Some(0), "{before}");
    assert_eq!(before["detail"]["timeline"]["attempts"].as_array().unwrap().len(), 11);

    cluster.batchctl(&["cluster", "down", "--dir=c"]).ok();
    let up = cluster.batchctl(&["cluster", "up", "--dir=c", "--workers=0", "--json"]).json();
    let status = ["status", "night", "--detail", "--server", up["server"].as_str().unwrap()];
    assert_eq!(cluster.batchctl(&[&status[..], &["--json"]].concat()).json(), before);
    let text = cluster.batchctl(&status).ok();
    for words in ["slot-seconds", "MIN / MEDIAN / MAX", "11 attempts in", "Scan: ids"] {
        assert!(text.contains(words), "no {words:?} in {text}");
    }
}

#[test]
fn bash_completes_commands() {
    let desk = Desk::new();
    desk.write("completions", desk.batchctl(&["completions", "bash"]).ok());
    let script = "source completions; COMP_WORDS=(batchctl sub); COMP_CWORD=1; _batchctl batchctl sub batchctl; echo ${COMPREPLY[*]}";
    assert_eq!(Running::start(desk.program("bash").args(["-c", script])).wait().ok(), "submit\n");
}

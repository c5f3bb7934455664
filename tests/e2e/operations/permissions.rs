//! The sample configuration's users, and two clusters on one server.

use async_nats::{ConnectOptions, Event};

use super::{server, with_client};
use crate::harness::{BATCHCTL, Desk, Running, SPREAD, wait_until};
use crate::operators::job;
use crate::output::shuffled_ids;

const USERS: &str = include_str!("../../../deploy/nats/users.conf");

#[test]
fn a_submitter_runs_jobs_and_can_neither_pose_as_a_node_nor_listen_in() {
    let mut desk = Desk::new();
    for name in
        ["BATCHCTL_NODE_PASSWORD", "BATCHCTL_SUBMITTER_PASSWORD", "BATCHCTL_AUTHOR_PASSWORD"]
    {
        desk.env.push((name, "hush-hush".into()));
    }
    let (_server, url) = server(&desk, &format!("jetstream {{ store_dir: store }}\n{USERS}"));
    let [node, submitter, author] = ["node", "submitter", "author"]
        .map(|user| url.replace("//", &format!("//{user}:hush-hush@")));
    let start = |args: &[&str]| {
        let mut command = desk.program(BATCHCTL);
        Running::start(command.args(args).env("NATS_URL", &node).env("BATCHCTL_LOG", "trace"))
    };
    let nodes = [
        start(&["coordinator"]),
        start(&["coordinator", "--cluster=other"]),
        start(&["worker", "--slots=1", "--dir=w", "--name=w"]),
        start(&["shuffle", "--dir=s", "--data-server", &node]),
    ];
    desk.server = submitter;
    for (cluster, count) in [("--cluster=default", 3), ("--cluster=other", 1)] {
        let lines = || desk.batchctl(&["nodes", cluster]).stdout.lines().count();
        wait_until("the nodes", || (lines() == count + 1).then_some(()));
    }

    shuffled_ids(&desk, 100);
    let count =
        ["submit", "--tables=t", "--format=csv", "-e", "select count(distinct id) from ids"];
    assert_eq!(desk.batchctl(&[&count[..], &SPREAD].concat()).rows(), ["100"]);
    let steps = "steps.result = { bundle = 'faulty.py', operator = 'Pass', input = 'ids' }";
    job(&desk, "submit", steps, &[]).fails(3, &["cannot upload", "not allowed"]);
    job(&desk, "submit", steps, &["--server", &author]).ok();
    assert_eq!(desk.batchctl(&["jobs", "--cluster=other", "--json"]).json().to_string(), "[]");
    for command in [&["worker"][..], &["shuffle"], &["coordinator"], &["drain", "w"]] {
        let ran = desk.batchctl(command);
        assert!(ran.code != Some(0) && ran.stderr.contains("not allowed"), "{ran:?}");
    }

    let (sender, mut refusals) = tokio::sync::mpsc::unbounded_channel();
    let options = ConnectOptions::with_user_and_password("submitter".into(), "hush-hush".into());
    let options = options.event_callback(move |event| {
        if let Event::ServerError(error) = event {
            sender.send(error).ok();
        }
        std::future::ready(())
    });
    with_client(&url, options, async |client| {
        let patience = std::time::Duration::from_secs(120);
        for subject in [
            "shuffle.a.data",
            "shuffle.a.control",
            "inbox.a.1",
            "coordinator.nodes",
            "worker.a",
            "journal.a",
        ] {
            let subject = format!("batchctl.default.{subject}");
            let _listening = client.subscribe(subject.clone()).await.unwrap();
            client.publish(subject.clone(), "".into()).await.unwrap();
            for deed in ["Subscription", "Publish"] {
                let refusal =
                    tokio::time::timeout(patience, refusals.recv()).await.unwrap().unwrap();
                assert!(
                    refusal.to_string().contains(&format!("{deed} to \"{subject}\"")),
                    "{refusal}"
                );
            }
        }
        // A message of another version is answered, and this one asks for that to go to the journal.
        let (subject, journal) =
            ("batchctl.default.coordinator.clients", "batchctl.default.journal.forged");
        client
            .publish_with_reply(subject, journal, b"\0\0\0\0\0\0\xff\xffbc"[..].into())
            .await
            .unwrap();
        client.flush().await.unwrap();
    });
    wait_until("the drop", || nodes[0].log().contains("dropped a message").then_some(()));
    desk.batchctl(&["submit", "-e", "select 1"]).ok();

    let stored = desk
        .find("store", "")
        .into_iter()
        .flat_map(|file| std::fs::read(desk.path("store").join(file)));
    let stored = String::from_utf8_lossy(&stored.flatten().collect::<Vec<_>>()).into_owned();
    assert!(stored.contains("select 1") && !stored.contains("forged") && !stored.contains("hush"));
    for log in nodes.iter().map(Running::log) {
        assert_eq!(log.lines().find(|line| line.contains("hush")), None);
    }
}

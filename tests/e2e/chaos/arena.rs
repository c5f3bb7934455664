//! A cluster with a job to disturb.

use std::cell::RefCell;
use std::ops::Deref;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Cluster, Desk, Running, nats_server, signal, wait_until};
use crate::output::{first_column, shuffled_ids};

const ROWS: i64 = 20_000;

/// Keys that send a row to the same partition each time, and keys that do not.
pub const STABLE: [&str; 2] = ["id % 53", "id % 59"];
pub const UNSTABLE: [&str; 2] = ["floor(random() * 53)"; 2];

/// Shuffles the ids twice and keeps any that repeat: stage 0 has 10 tasks, 1 and 2 have 6.
pub fn twice_shuffled([first, second]: [&str; 2]) -> String {
    let shuffled = |key: &str, input: &str| {
        format!(
            "select unnest(array_agg(id)) as id from (select id, {key} as k from {input}) group by k"
        )
    };
    shuffled(second, &format!("({})", shuffled(first, "ids")))
}

pub struct Arena {
    cluster: Cluster,
    rows: i64,
    /// The processes that the cluster does not know of.
    extras: RefCell<Vec<Running>>,
}

impl Deref for Arena {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Arena {
    pub fn new(coordinators: u32, workers: u32, shuffle_nodes: u32) -> Self {
        Self::on(Cluster::on(Desk::new(), coordinators, workers, shuffle_nodes))
    }

    pub fn on(cluster: Cluster) -> Self {
        Self { cluster, rows: 0, extras: RefCell::default() }.with_rows(ROWS)
    }

    pub fn with_rows(mut self, rows: i64) -> Self {
        shuffled_ids(&self, rows);
        self.rows = rows;
        self
    }

    /// A held task would otherwise get a rival, if the test were slow to go on.
    pub fn launch(&self, sql: &str, more: &[&str]) -> Running {
        let settings = [
            "--set=scan.split_bytes=1",
            "--set=shuffle.partitions=6",
            "--set=task.speculate=false",
        ];
        let prints = more.contains(&"--format=csv");
        let output = if prints { &[][..] } else { &["--output=lake/out", "--json"] };
        self.start(&[&["submit", "--tables=t", "-e", sql], &settings[..], output, more].concat())
    }

    /// Starts the usual job, and waits until it can get no further than `point`.
    pub fn run_until(&self, point: &str) -> (Running, u32) {
        self.arm(point);
        let job = self.launch(&twice_shuffled(STABLE), &[]);
        let held = self.held_at(point);
        match point {
            "push-0" => self.wait_for_tasks(0, 9),
            "fetch-0" | "push-1" => self.wait_for_tasks(1, 5),
            "fetch-1" | "staged-0" => self.wait_for_tasks(2, 5),
            _ => {}
        }
        (job, held)
    }

    pub fn wait_for_tasks(&self, stage: usize, done: u64) {
        self.job_where(|job| job["stages"][stage]["tasks_done"].as_u64() >= Some(done));
    }

    /// Checks that the job published each id once and left nothing else. Gives its status.
    #[track_caller]
    pub fn outcome(&self, job: Running) -> Outcome {
        let status = job.wait().json();
        self.assert_each_once(first_column(self, "lake/out"));
        assert_eq!(self.list("lake"), ["out"]);
        Outcome(status)
    }

    #[track_caller]
    pub fn assert_each_once(&self, mut ids: Vec<i64>) {
        ids.sort_unstable();
        assert!(ids.iter().copied().eq(0..self.rows), "{} rows are not each id once", ids.len());
    }

    /// Starts a node, and gives its process id.
    pub fn spawn(&self, args: &[&str]) -> u32 {
        let capacity = if args[0] == "worker" {
            &["--slots=1", "--memory=1GiB", "--dir=spill"][..]
        } else {
            &[]
        };
        self.adopt(self.start(&[args, capacity].concat()))
    }

    /// Also waits until it has joined.
    pub fn add(&self, args: &[&str]) -> u32 {
        let pid = self.spawn(args);
        self.wait_for_node(pid, |node| node.is_some());
        pid
    }

    fn adopt(&self, process: Running) -> u32 {
        let pid = process.pid();
        self.extras.borrow_mut().push(process);
        pid
    }

    pub fn wait_for_node(&self, pid: u32, wanted: impl Fn(Option<&Value>) -> bool) {
        wait_until("a node", || {
            let nodes: Vec<Value> =
                serde_json::from_str(&self.batchctl(&["nodes", "--json"]).stdout).ok()?;
            wanted(nodes.iter().find(|node| node["pid"] == pid)).then_some(())
        });
    }

    /// Kills the server, and starts another on its port and store. Gives the new process id.
    pub fn restart_nats(&self, pid: u32, meanwhile: impl FnOnce()) -> u32 {
        signal(pid, Signal::KILL);
        let address = self.server.rsplit_once('@').unwrap().1;
        wait_until("the server to die", || std::net::TcpStream::connect(address).err());
        meanwhile();
        let flags = [
            "--addr=127.0.0.1",
            "--jetstream",
            "--store_dir=c/nats",
            "--port",
            address.rsplit(':').next().unwrap(),
        ];
        // Another test's connection may have the port for a moment.
        wait_until("the server to restart", || {
            let mut server = Running::start(self.program(&nats_server()).args(flags));
            let is_up = || std::net::TcpStream::connect(address).is_ok();
            wait_until("the server", || (server.has_ended() || is_up()).then_some(()));
            (!server.has_ended()).then(|| self.adopt(server))
        })
    }
}

pub struct Outcome(pub Value);

impl Outcome {
    pub fn each(&self, count: &str) -> Vec<u64> {
        self.0["stages"]
            .as_array()
            .unwrap()
            .iter()
            .map(|stage| stage[count].as_u64().unwrap())
            .collect()
    }

    /// By stage.
    pub fn recomputed(&self) -> Vec<u64> {
        self.each("tasks_recomputed")
    }

    #[track_caller]
    pub fn assert_told(&self, words: &str) {
        assert!(
            self.0["incidents"].to_string().contains(words),
            "no {words:?} in {}",
            self.0["incidents"]
        );
    }
}

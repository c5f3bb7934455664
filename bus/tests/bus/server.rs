//! A real nats-server on a free loopback port.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub const LONG: Duration = Duration::from_secs(60);

pub struct Server(Child, tempfile::TempDir);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

impl Server {
    /// Also gives its URL.
    pub async fn start() -> (Self, String) {
        let program =
            which::which("nats-server").or_else(|_| which::which("/usr/sbin/nats-server"));
        let dir = tempfile::tempdir().unwrap();
        let mut command = Command::new(program.expect("nats-server is installed"));
        command.args(["-a", "127.0.0.1", "-p", "-1", "--ports_file_dir"]).arg(dir.path());
        command.args(["--jetstream", "--store_dir"]).arg(dir.path());
        let server = Server(command.stderr(Stdio::null()).spawn().unwrap(), dir);
        let (ports, started) =
            (server.1.path().join(format!("nats-server_{}.ports", server.0.id())), Instant::now());
        let url = loop {
            let text = std::fs::read_to_string(&ports).unwrap_or_default();
            if let Some(url) = text.split('"').find(|word| word.starts_with("nats://")) {
                break url.to_owned();
            }
            assert!(started.elapsed() < LONG, "nats-server did not start");
            tokio::time::sleep(Duration::from_millis(5)).await;
        };
        (server, url)
    }
}

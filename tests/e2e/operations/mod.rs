//! What those who run a cluster need: logins, permissions, limits, metrics and the web UI.

mod allowances;
mod idle;
mod logins;
mod permissions;
mod ui;
mod watching;

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::harness::{Desk, Running, nats_server, wait_until};

/// Starts a server with this configuration, and gives its URL.
fn server(desk: &Desk, config: &str) -> (Running, String) {
    desk.write("server.conf", config);
    let flags = ["--addr=127.0.0.1", "--port=-1", "--config=server.conf", "--ports_file_dir=."];
    let mut server = Running::start(desk.program(&nats_server()).args(flags));
    let url = wait_until("the server", || {
        assert!(!server.has_ended(), "{}", server.log());
        let ports =
            std::fs::read(desk.path(&format!("nats-server_{}.ports", server.pid()))).ok()?;
        Some(serde_json::from_slice::<Value>(&ports).ok()?["nats"][0].as_str()?.to_owned())
    });
    (server, url)
}

/// The status and the body.
fn get(url: &str) -> (u16, String) {
    request("GET", url, "localhost")
}

fn request(method: &str, url: &str, host: &str) -> (u16, String) {
    let (address, path) = url.trim_start_matches("http://").split_once('/').unwrap();
    let (mut socket, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    socket
        .write_all(format!("{method} /{path} HTTP/1.0\r\nHost: {host}\r\n\r\n").as_bytes())
        .unwrap();
    socket.read_to_string(&mut answer).unwrap();
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
}

/// A client that is no batchctl.
fn with_client<T>(
    url: &str,
    options: async_nats::ConnectOptions,
    work: impl AsyncFnOnce(async_nats::Client) -> T,
) -> T {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(async { work(options.connect(url).await.unwrap()).await })
}

//! Tables on a real S3 server, on loopback.

use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use s3s::auth::SimpleAuth;
use s3s::service::S3ServiceBuilder;
use tokio::runtime::Runtime;

use super::modes::try_each_mode;
use super::partitions::try_awkward_values;
use super::rivals::try_rivals;
use super::{Table, values};
use crate::harness::Desk;

/// A desk whose commands reach the bucket `lake`, for as long as the runtime lives.
pub fn desk_with_s3() -> (Desk, Runtime) {
    let (mut desk, runtime) = (Desk::new(), Runtime::new().unwrap());
    std::fs::create_dir_all(desk.path("s3/lake")).unwrap();
    let mut service = S3ServiceBuilder::new(s3s_fs::FileSystem::new(desk.path("s3")).unwrap());
    service.set_auth(SimpleAuth::from_single("key", "secret"));
    let service = service.build();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    desk.env.extend([
        ("AWS_ENDPOINT", format!("http://{}", listener.local_addr().unwrap())),
        ("AWS_ACCESS_KEY_ID", "key".into()),
        ("AWS_SECRET_ACCESS_KEY", "secret".into()),
    ]);
    runtime.spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            socket.set_nodelay(true).ok();
            let (server, service) = (auto::Builder::new(TokioExecutor::new()), service.clone());
            tokio::spawn(
                async move { server.serve_connection(TokioIo::new(socket), service).await },
            );
        }
    });
    (desk, runtime)
}

#[test]
fn each_mode_works_on_s3() {
    let (desk, _server) = desk_with_s3();
    for format in ["parquet", "csv", "delta"] {
        try_each_mode(Table::new(&desk, &format!("s3://lake/{format}"), format));
    }
    assert_eq!(desk.find("s3", ".staged"), [""; 0]);
    let glob = |path| Table::new(&desk, path, "parquet").ask("select n from x");
    glob("s3://lake/d*/*/*.parquet").fails(2, &["is a Delta table"]);
    assert_eq!(glob("s3://lake/par*/p=a").rows(), ["9"]);
}

#[test]
fn rivals_and_awkward_values_work_on_s3() {
    let (desk, _server) = desk_with_s3();
    for format in ["parquet", "delta"] {
        try_rivals(Table::new(&desk, &format!("s3://lake/rivals/{format}"), format));
        try_awkward_values(Table::new(&desk, &format!("s3a://lake/values/{format}"), format));
    }
}

#[test]
fn a_file_of_several_parts_is_written_and_found_by_name_glob_or_folder() {
    let (desk, _server) = desk_with_s3();
    let rows = "select value as n, repeat(value::text, 1000) as s from range(5000)";
    Table::new(&desk, "s3://lake/db/x", "csv").write(rows, "").ok();
    for table in [
        "--table=x=s3://lake/db/x/part-00000.csv",
        "--table=x=s3://lake/d?/*/*.csv",
        "--tables=s3://lake/db",
    ] {
        assert_eq!(desk.run("select count(*), sum(n) from x", &[table]).rows(), ["5000,12497500"]);
    }
}

#[test]
fn missing_keys_wrong_keys_and_missing_tables_are_named() {
    let (mut desk, _server) = desk_with_s3();
    let ask = |desk: &Desk| Table::new(desk, "s3://lake/x", "parquet").ask("select * from x");
    ask(&desk).fails(2, &["no files at s3://lake/x"]);
    desk.env.push(("AWS_SECRET_ACCESS_KEY", "wrong".into()));
    ask(&desk).fails(2, &["s3://lake/x", "Signature"]);
    desk.env.retain(|(name, _)| !name.contains("KEY"));
    ask(&desk).fails(2, &["no keys", "AWS_ACCESS_KEY_ID"]);
    Table::new(&desk, "s3://lake/x", "delta").write(&values("1a"), "").fails(2, &["no keys"]);
}

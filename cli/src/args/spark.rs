//! The flags for PySpark programs and for Spark Connect.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Args;

use super::{Capacity, CatalogFlags, Target, pair};

#[derive(Args)]
pub struct Program {
    /// For a PySpark program: .py and .zip files that it and its functions import
    #[arg(long, value_name = "FILES", value_delimiter = ',')]
    pub py_files: Vec<PathBuf>,
    /// For a PySpark program: its arguments
    #[arg(value_name = "ARGS", last = true)]
    pub arguments: Vec<OsString>,
}

#[derive(Args)]
pub struct Connect {
    /// Port 0 is any free one. Any address but loopback needs a token in BATCHCTL_CONNECT_TOKEN
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:15002")]
    pub listen: SocketAddr,
    /// A setting that each session starts with, such as spark.sql.ansi.enabled=false
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub set: Vec<(String, String)>,
    #[command(flatten)]
    pub catalogs: CatalogFlags,
    #[command(flatten)]
    pub capacity: Capacity,
    #[command(flatten)]
    pub target: Target,
}

//! The flags that say where tables are found by their names.

use std::path::PathBuf;

use clap::Args;

use super::pair;

#[derive(Args, Clone)]
pub struct CatalogFlags {
    /// The folder of the tables that have names [default: $BATCHCTL_WAREHOUSE, or ./spark-warehouse]
    #[arg(long, value_name = "PATH")]
    pub warehouse: Option<PathBuf>,
    /// An Iceberg REST catalog
    #[arg(long, value_name = "NAME=URL", value_parser = pair)]
    pub catalog: Vec<(String, String)>,
}

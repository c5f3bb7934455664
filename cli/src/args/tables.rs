//! The flags of the commands that maintain tables.

use std::path::PathBuf;

use bytesize::ByteSize;
use chrono::NaiveDate;
use clap::{Args, value_parser};

use super::{CatalogFlags, Job, JobLimits, Target, pair};

#[derive(Args)]
pub struct Backfill {
    /// A .toml job whose sinks overwrite partitions, or append
    #[arg(value_name = "JOB")]
    pub file: PathBuf,
    /// The parameter that takes the day. Give any other as NAME=VALUE
    #[arg(long, value_name = "NAME", required = true)]
    pub param: Vec<String>,
    /// The first day, such as 2026-01-31
    #[arg(long, value_name = "DAY", value_parser = day, required_unless_present = "incremental")]
    pub from: Option<NaiveDate>,
    /// The last day [default with --incremental: yesterday, in UTC]
    #[arg(long, value_name = "DAY", value_parser = day, required_unless_present = "incremental")]
    pub to: Option<NaiveDate>,
    /// Go on from the latest day that the sinks have, their watermark
    #[arg(long)]
    pub incremental: bool,
    /// Also run again this many days, up to the watermark, for late data
    #[arg(long, value_name = "DAYS", default_value_t = 0, requires = "incremental")]
    pub lookback: u32,
    /// Also run the days that the sinks already have
    #[arg(long, conflicts_with = "incremental")]
    pub force: bool,
    /// How many days run at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u16).range(1..=256))]
    pub parallel: u16,
    #[command(flatten)]
    pub limits: JobLimits,
    /// Only say which days would run
    #[arg(long)]
    pub dry_run: bool,
    /// Another path for a source
    #[arg(long, value_name = "NAME=PATH", value_parser = pair)]
    pub table: Vec<(String, String)>,
    /// A folder whose entries are tables
    #[arg(long, value_name = "DIR")]
    pub tables: Vec<PathBuf>,
    #[command(flatten)]
    pub catalogs: CatalogFlags,
    /// An engine setting, such as shuffle.partitions=200
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub set: Vec<(String, String)>,
    #[command(flatten)]
    pub target: Target,
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
}

impl Backfill {
    pub fn job(&self) -> Result<Job, crate::CommandError> {
        let param = self.param.iter().map(|text| pair(text).map_err(crate::CommandError::usage));
        Ok(Job {
            file: Some(self.file.clone()),
            sql: None,
            table: self.table.clone(),
            tables: self.tables.clone(),
            catalogs: self.catalogs.clone(),
            param: param.collect::<Result<_, _>>()?,
            set: [("job.priority".into(), "low".into())]
                .into_iter()
                .chain(self.set.clone())
                .collect(),
            limits: self.limits.clone(),
            output: None,
            format: None,
            json: false,
        })
    }
}

#[derive(Args)]
pub struct Inspect {
    /// A table: its name, a file, a folder or a glob
    pub path: PathBuf,
    #[command(flatten)]
    pub catalogs: CatalogFlags,
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Compact {
    /// The name or the folder of a Parquet, Delta or Iceberg table
    pub path: PathBuf,
    #[command(flatten)]
    pub catalogs: CatalogFlags,
    /// Only the partitions for which this SQL is true, such as "dt >= '2026-01-01'"
    #[arg(long = "where", value_name = "SQL")]
    pub filter: Option<String>,
    /// Rewrite every file, with its rows in this order
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    pub sort_by: Vec<String>,
    /// Rewrite every file, keeping rows together that are near in all these columns
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    pub zorder_by: Vec<String>,
    /// Rewrite every file, with Bloom filters on these columns [default: keep those there are]
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    pub bloom_filter: Vec<String>,
    /// About how large each new file should be [default: 128MiB]
    #[arg(long, value_name = "SIZE")]
    pub target_file_size: Option<ByteSize>,
    /// An engine setting, such as shuffle.partitions=200
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub set: Vec<(String, String)>,
    #[command(flatten)]
    pub target: Target,
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Vacuum {
    /// A table's name or its folder
    pub path: PathBuf,
    #[command(flatten)]
    pub catalogs: CatalogFlags,
    /// Keep files that are younger than this [default: 7d, or longer if a Delta table says so]
    #[arg(long, value_name = "TIME")]
    pub older_than: Option<humantime::Duration>,
    /// Allow an age under an hour, or under the retention that a Delta table has set
    #[arg(long)]
    pub force: bool,
    /// Only say what would be removed
    #[arg(long)]
    pub dry_run: bool,
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
}

fn day(text: &str) -> Result<NaiveDate, &'static str> {
    text.parse().ok().filter(|_| text.len() == 10).ok_or("expected a date such as 2026-01-31")
}

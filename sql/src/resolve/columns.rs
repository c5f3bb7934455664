//! The columns of a DataFrame, which are found with no job.

use std::sync::Mutex;

use batchctl_engine::Session;
use batchctl_job::JobSpec;
use batchctl_job::engine::invalid;
use batchctl_runtime::Failure;
use indexmap::IndexMap;

use super::Resolver;
use crate::plan::{Column, Description};
use crate::query::Rows;

const SOURCES_KEPT: usize = 256;

/// Finds the columns of plans. It remembers those of their sources, which are slow to open.
#[derive(Default)]
pub struct Describer {
    /// By name, which no other source ever has. The least recently used is first.
    sources: Mutex<IndexMap<String, Rows>>,
}

impl Describer {
    /// `spec` is [made from a plan](crate::plan::Relation::into_job). It blocks while it opens a table.
    pub async fn describe(&self, spec: &JobSpec) -> Result<Description, Failure> {
        let mut session = Session::for_description(spec.settings()?);
        let mut resolver = Resolver::new(spec, &mut session)?;
        resolver.readers.take_file_names();
        for name in spec.sources.keys() {
            let known = self.sources().shift_remove(name);
            let rows = match known {
                Some(rows) => rows,
                None => resolver.source(name, &spec.sources[name]).await?,
            };
            let mut sources = self.sources();
            sources.insert(name.clone(), rows.clone());
            if sources.len() > SOURCES_KEPT {
                sources.shift_remove_index(0);
            }
            resolver.catalog.tables.insert(name.clone(), rows);
        }
        let plan = resolver.plan.clone().ok_or_else(|| invalid("the job has no plan"))?;
        let rows = resolver.query(&plan.query, None).await?;
        Ok(Description {
            columns: rows.columns(),
            metadata: rows.metadata(),
            order: rows.known_order(),
        })
    }

    pub async fn columns(&self, spec: &JobSpec) -> Result<Vec<Column>, Failure> {
        Ok(self.describe(spec).await?.columns)
    }

    fn sources(&self) -> std::sync::MutexGuard<'_, IndexMap<String, Rows>> {
        self.sources.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

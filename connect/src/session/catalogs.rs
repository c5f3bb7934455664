//! Where a session looks for tables.

use std::collections::BTreeMap;

use batchctl_job::Source;
use batchctl_job::engine::fold_case;

#[derive(Default)]
pub(crate) struct Catalogs {
    /// What the command line names, by folded name.
    tables: BTreeMap<String, Source>,
}

impl Catalogs {
    pub(crate) fn with_tables(tables: impl IntoIterator<Item = (String, Source)>) -> Self {
        Self { tables: tables.into_iter().map(|(name, it)| (fold_case(&name), it)).collect() }
    }

    pub(crate) fn table(&self, name: &str) -> Option<Source> {
        self.tables.get(&fold_case(name)).cloned()
    }
}

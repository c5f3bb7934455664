//! A plan as a job carries it.

use std::collections::HashSet;
use std::sync::Arc;

use batchctl_job::engine::{Work, invalid};
use batchctl_job::{JobSpec, Sink};
use batchctl_runtime::Failure;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Definition, ExpressionKind, Part, Relation, RelationKind, RowChange, Shared};

const VERSION: u32 = 1;

/// That of a plan with a `change`, which a build that ignored it would take for an append.
const CHANGE_VERSION: u32 = 2;

#[derive(Serialize, Deserialize)]
pub(crate) struct Plan {
    version: u32,
    /// By name. The sources are the job's own.
    pub definitions: IndexMap<String, Arc<Definition>>,
    pub query: Relation,
    /// With the name of the source that it changes. The query then only mentions what it needs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<(RowChange, String)>,
}

impl RowChange {
    /// The job that carries it out. `sink` appends to the target's table.
    pub fn into_job(self, name: &str, text: &str, sink: Sink) -> Result<JobSpec, Failure> {
        let table = self.table_name().map(str::to_owned);
        let table = table.ok_or_else(|| invalid("only a table can be changed, and not a query"))?;
        self.mentions().job(name, text, Some(sink), Some((self, table)))
    }
}

impl Relation {
    /// The job that writes its rows to `sink`, or else returns them. `text` is for users to read.
    pub fn into_job(self, name: &str, text: &str, sink: Option<Sink>) -> Result<JobSpec, Failure> {
        self.job(name, text, sink, None)
    }

    fn job(
        self,
        name: &str,
        text: &str,
        sink: Option<Sink>,
        change: Option<(RowChange, String)>,
    ) -> Result<JobSpec, Failure> {
        let (mut definitions, mut sources, mut bundles) = (IndexMap::new(), Vec::new(), Vec::new());
        let (mut pending, mut seen) = (vec![&self], HashSet::new());
        while let Some(relation) = pending.pop() {
            for part in Part::Relation(relation).walk(|_| true) {
                bundles.extend(part.python_bundles().into_iter().cloned());
                let Part::Relation(Relation { kind, .. }) = part else { continue };
                let RelationKind::Shared(Shared { name, definition: Some(definition) }) = &**kind
                else {
                    continue;
                };
                if !seen.insert(name) {
                    continue;
                }
                bundles.extend(definition.bundles().into_iter().cloned());
                match &**definition {
                    Definition::Source(source) => {
                        sources.push((name.clone(), source.clone()));
                        continue;
                    }
                    Definition::View(view) => pending.push(view),
                    Definition::Stored(_) => {}
                }
                definitions.insert(name.clone(), definition.clone());
            }
        }
        bundles.sort_by(|one, other| one.hash.cmp(&other.hash));
        bundles.dedup();
        let version = if change.is_some() { CHANGE_VERSION } else { VERSION };
        let plan = Plan { version, definitions, query: self, change };
        let (plan, sink) = (serde_json::to_string(&plan).map_err(invalid)?, sink.map(Box::new));
        let mut spec = JobSpec::new(name, Work::Plan { plan, sink, bundles, text: text.into() });
        spec.sources.extend(sources);
        Ok(spec)
    }
}

impl<'a> Part<'a> {
    fn python_bundles(self) -> Vec<&'a batchctl_job::engine::Bundle> {
        let function = match self {
            Self::Relation(relation) => match &*relation.kind {
                RelationKind::Python(map) => Some(&map.function),
                _ => None,
            },
            Self::Expression(expression) => match &*expression.kind {
                ExpressionKind::Call(call) => call.python.as_ref(),
                _ => None,
            },
        };
        function.into_iter().flat_map(|it| it.bundles()).collect()
    }
}

impl Plan {
    pub(crate) fn decode(json: &str) -> Result<Self, Failure> {
        let mut reader = serde_json::Deserializer::from_str(json);
        // The stack grows as it is needed.
        reader.disable_recursion_limit();
        Self::deserialize(&mut reader).ok().filter(|it| it.version <= CHANGE_VERSION).ok_or_else(
            || invalid("the coordinator cannot read this plan; use the cluster's batchctl build"),
        )
    }

    /// Its query, and those of its views.
    pub(crate) fn relations(&self) -> impl Iterator<Item = &Relation> {
        let views = self.definitions.values().filter_map(|it| match &**it {
            Definition::View(view) => Some(view),
            _ => None,
        });
        views.chain([&self.query])
    }
}

//! The tables that a plan reads.

use std::collections::HashSet;

use batchctl_job::Source;

use super::{Definition, Part, Relation, RelationKind, Shared};

impl Relation {
    /// Each with the name of its definition, and once. Those of its views are among them.
    pub fn sources(&self) -> Vec<(String, Source)> {
        let (mut found, mut pending, mut seen) = (Vec::new(), vec![self], HashSet::new());
        while let Some(relation) = pending.pop() {
            for part in Part::Relation(relation).walk(|_| true) {
                if let Part::Relation(Relation { kind, .. }) = part
                    && let RelationKind::Shared(Shared { name, definition }) = &**kind
                    && seen.insert(name)
                {
                    match definition.as_deref() {
                        Some(Definition::Source(it)) => found.push((name.clone(), it.clone())),
                        Some(Definition::View(view)) => pending.push(view),
                        Some(Definition::Stored(_)) | None => {}
                    }
                }
            }
        }
        found
    }
}

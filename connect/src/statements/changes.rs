//! `MERGE`, `UPDATE`, `DELETE` and `REPLACE WHERE`.

use std::sync::Arc;

use arrow::array::Int64Array;
use batchctl_sql::plan::{Relation, RelationKind, RowChange, RowChangeKind};
use batchctl_sql::row_counter;

use super::Target;
use super::answers::Answer;
use crate::error::Result;
use crate::request::Request;
use crate::session::settings::AUTO_MERGE;

/// Runs the change as one job, and gives the row that Delta answers with.
pub(crate) fn run(request: &Request, mut change: RowChange) -> Result<Relation> {
    let target = Target::of(request, change.table())?;
    if let RowChangeKind::Merge(merge) = &mut change.kind {
        let is_set = request.session.settings.get(AUTO_MERGE).is_some_and(|it| it == "true");
        merge.evolves_schema |= is_set && target.format.traits().heeds_auto_merge;
    }
    let source = change.source_mut().map_or_else(|| RelationKind::OneRow.into(), |it| it.clone());
    let status = request.commit(&target.path, &source, |source| {
        let mut change = change.clone();
        change.source_mut().into_iter().for_each(|own| *own = source.clone());
        request.in_session(change.into_job(&request.name, &request.text, target.sink.clone())?)
    })?;
    let count = |fate| status.counters.get(&row_counter("output", fate)).copied().unwrap_or(0);
    let [updated, deleted, inserted] = ["updated", "deleted", "inserted"].map(count);
    let counts = [
        ("num_affected_rows", updated + deleted + inserted),
        ("num_updated_rows", updated),
        ("num_deleted_rows", deleted),
        ("num_inserted_rows", inserted),
    ];
    let shown = match change.kind {
        RowChangeKind::Merge(_) => &counts[..],
        RowChangeKind::Update { .. } | RowChangeKind::Delete { .. } => &counts[..1],
        RowChangeKind::ReplaceWhere { .. } => &[],
    };
    let add = |answer: Answer, (name, count): &(&str, u64)| {
        answer.column(name, Arc::new(Int64Array::from(vec![*count as i64])), false)
    };
    shown.iter().fold(Answer::default(), add).finish()
}

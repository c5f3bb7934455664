//! The columns that the later steps of a chain may use, though a DataFrame no longer shows them.

use std::collections::HashMap;

use batchctl_job::engine::fold_case;
use batchctl_tables::FILE_NAME;

use super::rows::Attribute;
use crate::plan::{Expression, ExpressionKind, FrameId, Step};

#[derive(Default)]
pub(super) struct LateUses {
    /// For each name that a filter or a sort uses, the places of the steps that do.
    names: HashMap<String, Vec<(Option<FrameId>, usize)>>,
    /// For each name that any step uses with a DataFrame or an alias, the place of the last.
    qualified: HashMap<String, usize>,
}

impl LateUses {
    /// `steps` come in order, each with its place.
    pub(super) fn of<'a>(steps: impl Iterator<Item = (usize, &'a Step)>) -> Self {
        let mut uses = Self::default();
        for (place, step) in steps {
            let is_late = matches!(step, Step::Filter(_) | Step::Sort(_));
            for part in step.expressions().into_iter().flat_map(Expression::parts) {
                let qualified = match &*part.kind {
                    ExpressionKind::Name(names) => names.get(1),
                    ExpressionKind::FrameColumn(_, names) => names.first(),
                    _ => None,
                };
                uses.qualified.extend(qualified.map(|it| (fold_case(it), place)));
                let (frame, names) = match &*part.kind {
                    ExpressionKind::Name(names) if is_late => (None, &names[..]),
                    ExpressionKind::FrameColumn(frame, names) if is_late => {
                        (Some(*frame), &names[..])
                    }
                    ExpressionKind::Call(call) if call.name == "input_file_name" => {
                        (None, &[FILE_NAME.to_owned()][..])
                    }
                    _ => continue,
                };
                for name in names.iter().take(2) {
                    uses.names.entry(fold_case(name)).or_default().push((frame, place));
                }
            }
        }
        uses
    }

    /// Whether a step after `place` may use `column`. A plain name means one of `shown` first.
    pub(super) fn wants(&self, column: &Attribute, place: usize, shown: &[Attribute]) -> bool {
        let is_shadowed =
            || shown.iter().any(|it| it.is_visible() && it.folded_name == column.folded_name);
        self.names.get(&column.folded_name).into_iter().flatten().any(|(frame, last)| {
            *last > place
                && frame.map_or_else(|| !is_shadowed(), |it| column.depth_of(it).is_some())
        })
    }

    /// Whether any filter or sort uses a column of this folded name.
    pub(super) fn has(&self, name: &str) -> bool {
        self.names.contains_key(name)
    }

    /// Whether a step after `place` may use `key`, which is one side's own after `USING`.
    pub(super) fn wants_key(&self, key: &Attribute, place: usize) -> bool {
        self.qualified.get(&key.folded_name).is_some_and(|last| *last > place)
    }
}

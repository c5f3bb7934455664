//! A column that is named through its DataFrame, which is how a self-join tells its sides apart.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use batchctl_functions::Value;
use batchctl_functions::raise;
use batchctl_job::engine::fold_case;
use datafusion::common::{Result, plan_err};

use super::rows::{Attribute, Visibility};
use super::scope::{Found, Scope, find_in, from_outside};
use crate::plan::{ExpressionKind, FrameId, Part, Relation};

/// A DataFrame that has had a column, and those that had it before.
#[derive(Debug, Clone)]
pub(super) struct Origin {
    occurrence: Arc<Occurrence>,
    /// That of the column in the DataFrame.
    place: usize,
    earlier: Option<Arc<Origin>>,
    /// The column has since been through a union.
    is_before_union: bool,
}

/// One use of a DataFrame in a plan. A self-join has two.
#[derive(Debug)]
struct Occurrence {
    frame: FrameId,
    /// How many DataFrames are around it.
    depth: usize,
    columns: usize,
}

/// The columns that a plan names through their DataFrames. Only those keep their origins.
#[derive(Default)]
pub(crate) struct FrameMentions {
    columns: HashSet<(FrameId, String)>,
    stars: HashSet<FrameId>,
}

impl FrameMentions {
    pub(crate) fn note(&mut self, query: &Relation) {
        for part in Part::Relation(query).walk(|_| true) {
            let Part::Expression(expression) = part else { continue };
            match &*expression.kind {
                ExpressionKind::FrameColumn(frame, parts) => {
                    self.columns.extend(parts.iter().take(2).map(|it| (*frame, fold_case(it))));
                    self.stars.extend(parts.is_empty().then_some(frame));
                }
                ExpressionKind::Star(star) => self.stars.extend(star.frame),
                _ => {}
            }
        }
    }

    /// Records that `frame` has these columns.
    pub(super) fn mark(&self, attributes: &mut [Attribute], frame: FrameId, depth: usize) {
        let (takes_all, mut key) = (self.stars.contains(&frame), (frame, String::new()));
        let columns = attributes.iter().filter(|it| it.is_visible()).count();
        let occurrence = Arc::new(Occurrence { frame, depth, columns });
        for (place, attribute) in attributes.iter_mut().filter(|it| it.is_visible()).enumerate() {
            key.1.clone_from(&attribute.folded_name);
            if takes_all || self.columns.contains(&key) {
                let (occurrence, earlier) = (occurrence.clone(), attribute.origin.take());
                let origin = Origin { occurrence, place, earlier, is_before_union: false };
                attribute.origin = Some(Arc::new(origin));
            }
        }
    }
}

impl Attribute {
    /// `None` unless `frame` has had it.
    pub(super) fn depth_of(&self, frame: FrameId) -> Option<usize> {
        self.origin_in(frame).map(|it| it.occurrence.depth)
    }

    pub(super) fn after_union(mut self) -> Self {
        self.origin =
            self.origin.map(|it| Arc::new(Origin { is_before_union: true, ..(*it).clone() }));
        self
    }

    fn origins(&self) -> impl Iterator<Item = &Arc<Origin>> {
        std::iter::successors(self.origin.as_ref(), |it| it.earlier.as_ref())
    }

    fn origin_in(&self, frame: FrameId) -> Option<&Arc<Origin>> {
        self.origins().find(|it| it.occurrence.frame == frame)
    }

    /// Whether `frame` has had it, with no union since.
    fn is_straight_from(&self, frame: FrameId) -> bool {
        self.origins().take_while(|it| !it.is_before_union).any(|it| it.occurrence.frame == frame)
    }
}

impl Scope<'_> {
    /// If a DataFrame is there twice, the one that is a direct input is meant, as in Spark. One that
    /// is within a union is meant last.
    fn columns_of(&self, frame: FrameId) -> Vec<Attribute> {
        let has_straight = self.columns.iter().any(|it| it.is_straight_from(frame));
        let all = self.columns.iter().filter(|it| !has_straight || it.is_straight_from(frame));
        let all = all.filter_map(|it| Some((it, it.depth_of(frame)?)));
        let has_direct = all.clone().any(|(_, depth)| depth == self.around.depth);
        all.filter(|(_, depth)| !has_direct || *depth == self.around.depth)
            .map(|(it, _)| match it.visibility {
                // A side's own key after `USING` is meant only if no column that is shown can be.
                Visibility::OnlyWithTable => {
                    Attribute { visibility: Visibility::OnlyByName, ..it.clone() }
                }
                _ => it.clone(),
            })
            .collect()
    }

    pub(super) fn find_in_frame<'n>(
        &self,
        frame: FrameId,
        parts: &'n [String],
    ) -> Result<Found<'n>> {
        if parts.is_empty() {
            return Ok(None);
        } else if let Some(found) = find_in(&self.columns_of(frame), parts).or_else(|_| {
            let name = parts.join(".");
            raise!(
                AmbiguousColumn,
                "`{name}` is ambiguous, since its DataFrame is on both sides of a join; give each \
                 side an alias, and write col(\"ALIAS.{name}\")"
            )
        })? {
            return Ok(Some(found));
        }
        for outer in self.outers() {
            if let Some((value, fields)) = find_in(&outer.columns_of(frame), parts)? {
                return Ok(Some((from_outside(value), fields)));
            }
        }
        Ok(None)
    }

    /// As in Spark, only an occurrence that has kept all its columns can be meant.
    pub(super) fn all_of_frame(&self, frame: FrameId) -> Result<Vec<Value>> {
        let mut found = HashMap::new();
        for column in self.columns {
            let Some(origin) = column.origin_in(frame) else { continue };
            let none = || (&origin.occurrence, vec![None; origin.occurrence.columns]);
            let (_, values) = found.entry(Arc::as_ptr(&origin.occurrence)).or_insert_with(none);
            values[origin.place].get_or_insert_with(|| column.value.clone());
        }
        let mut whole = Vec::from_iter(found.into_values().filter_map(|(occurrence, values)| {
            Some((occurrence.depth, values.into_iter().collect::<Option<Vec<_>>>()?))
        }));
        if whole.iter().any(|(depth, _)| *depth == self.around.depth) {
            whole.retain(|(depth, _)| *depth == self.around.depth);
        }
        match (whole.pop(), whole.is_empty()) {
            (Some((_, values)), true) => Ok(values),
            (Some(_), false) => plan_err!(
                "`*` is ambiguous, since its DataFrame is on both sides of a join; give each side \
                 an alias, and write col(\"ALIAS.*\")"
            ),
            (None, _) => plan_err!(
                "`*` is of a DataFrame that this one does not read, or whose columns have been \
                 dropped or replaced since"
            ),
        }
    }
}

//! How many rows any of a region's relations give when they are joined, and what a join costs.
//!
//! Keys are taken to be foreign keys, unless footers show that they repeat on every side. Filters are
//! taken to be independent of the keys. So the size of a set does not depend on its order.

use datafusion::common::JoinType;

use super::super::estimate::Estimate;
use super::super::join::{LEFT, RIGHT};
use super::super::statistics::summary;
use super::expressions::columns_of;
use super::region::{Attachment, Region, Set, members};

/// The share of rows that a condition on several relations is taken to keep.
const CONDITION_SHARE: f64 = 0.5;

/// What a row costs, as a multiple of looking one up in a hash table. Moving a row costs by its width
/// too, and twice as much at `DOUBLING_BYTES`.
const BUILD: f64 = 4.0;
const SHUFFLE: f64 = 4.0;
const DOUBLING_BYTES: f64 = 32.0;

/// The join of some relations.
#[derive(Clone, Copy)]
pub(super) struct Size {
    pub set: Set,
    pub rows: f64,
    row_bytes: f64,
}

/// What one join costs, without its inputs.
pub(super) struct Step {
    pub cost: f64,
    pub has_keys: bool,
    /// No condition that may fail can be pushed below this join, to rows that it would drop.
    pub is_safe: bool,
}

/// Equal columns.
struct Class {
    set: Set,
    /// From the largest down.
    relations: Vec<usize>,
    values: f64,
}

/// How long a column is wanted.
pub(super) struct Uses {
    is_output: bool,
    /// It is wanted until all of these relations have been joined.
    until: Set,
    bytes: f64,
}

impl Uses {
    /// Whether it is wanted after the join of `set`, other than for its class.
    pub(super) fn outlast(&self, set: Set) -> bool {
        self.is_output || self.until & !set != 0
    }
}

pub(super) struct Costs<'a> {
    pub region: &'a Region,
    /// By relation.
    pub estimates: Vec<Estimate>,
    /// By column.
    pub uses: Vec<Uses>,
    /// The relations, from the largest down.
    by_size: Vec<usize>,
    /// By relation, what joining it multiplies the rows by, before any class applies.
    factors: Vec<f64>,
    classes: Vec<Class>,
    broadcast_bytes: f64,
}

impl<'a> Costs<'a> {
    pub(super) fn new(region: &'a Region, broadcast_bytes: u64) -> Self {
        let estimates =
            Vec::from_iter(region.relations.iter().map(|it| Estimate::of_plan(&it.plan)));
        let mut by_size = Vec::from_iter(0..estimates.len());
        by_size.sort_by(|a, b| estimates[*b].unfiltered.total_cmp(&estimates[*a].unfiltered));
        let class = |columns: &Vec<usize>| {
            let set = region.owners_of(columns.iter().copied());
            let relations = by_size.iter().copied().filter(|it| set >> it & 1 == 1).collect();
            Class { set, relations, values: key_values(region, &estimates, columns) }
        };
        let factors = region.relations.iter().zip(&estimates).map(|(relation, own)| {
            relation.attachment.as_ref().map_or(own.rows, |it| factor(region, &estimates, it, *own))
        });
        let (classes, factors) = (region.classes.iter().map(class).collect(), factors.collect());
        let (uses, broadcast_bytes) = (uses(region), broadcast_bytes as f64);
        Self { region, estimates, uses, by_size, factors, classes, broadcast_bytes }
    }

    pub(super) fn size(&self, set: Set) -> Size {
        let rows = match set.is_power_of_two() {
            true => self.estimates[set.trailing_zeros() as usize].rows,
            false => {
                let own = self.by_size.iter().filter(|it| set >> **it & 1 == 1);
                let joined: f64 =
                    own.map(|it| self.factors[*it] / self.divisor(*it, set)).product();
                let conditions =
                    self.region.conditions.iter().filter(|it| self.region.covers(set, it));
                conditions.fold(joined, |rows, _| rows * CONDITION_SHARE)
            }
        };
        let columns = members(set).flat_map(|it| &self.region.relations[it].columns);
        let wanted = columns.map(|it| &self.uses[*it]).filter(|it| it.outlast(set));
        let keys = self.classes.iter().filter(|it| it.set & set != 0 && it.set & !set != 0);
        let row_bytes = wanted.map(|it| it.bytes).sum::<f64>() + 8.0 * keys.count() as f64;
        Size { set, rows: rows.max(1.0), row_bytes }
    }

    /// One in how many rows of `relation` matches a row of the larger ones in `set`.
    fn divisor(&self, relation: usize, set: Set) -> f64 {
        // For each larger relation, the product of the classes that they share, and its limit.
        let mut shared = [(1.0, 1.0_f64); Set::BITS as usize];
        let mut larger: Set = 0;
        for class in self.classes.iter().filter(|it| it.set >> relation & 1 == 1) {
            let first = class.relations.iter().find(|it| set >> **it & 1 == 1);
            if let Some(&first) = first.filter(|it| **it != relation) {
                shared[first] = (shared[first].0 * class.values, shared[first].1.max(class.values));
                larger |= 1 << first;
            }
        }
        // A key of several columns has no more values than its table has rows.
        let rows = self.estimates[relation].unfiltered;
        members(larger).map(|it| rows.max(shared[it].1).min(shared[it].0)).product()
    }

    /// Whether the sides can be joined this way round, and if so whether they have equal keys.
    pub(super) fn link(&self, left: Set, right: Set) -> Option<bool> {
        match (self.region.attachment(left), self.region.attachment(right)) {
            (Some(_), _) => None,
            (_, Some(attachment)) => (attachment.needs & !left == 0).then_some(true),
            _ => Some(self.classes.iter().any(|it| it.set & left != 0 && it.set & right != 0)),
        }
    }

    pub(super) fn step(&self, left: Size, right: Size, joined: Size) -> Option<Step> {
        let has_keys = self.link(left.set, right.set)?;
        let attachment = self.region.attachment(right.set);
        let mut fallible =
            self.region.conditions_at([left.set, right.set]).filter(|it| it.may_fail);
        let is_safe = fallible.all(|it| match attachment {
            Some(_) => self.region.owners_of(columns_of(&it.predicate)) & right.set != 0,
            None => has_keys,
        });
        let bytes = |side: Size| side.rows * side.row_bytes;
        let moved = |side: Size| side.rows * (1.0 + side.row_bytes / DOUBLING_BYTES);
        let [small, large] = if bytes(left) < bytes(right) { [left, right] } else { [right, left] };
        let mut cost = large.rows + BUILD * moved(small) + moved(joined);
        let copied =
            if attachment.is_some_and(|it| it.kind != JoinType::Inner) { right } else { small };
        if !has_keys {
            cost += left.rows * right.rows;
        } else if bytes(copied) > self.broadcast_bytes || copied.set != small.set {
            // A filter by the smaller side's keys spares most of the rows that match nothing.
            let rows = large.rows.min(2.0 * joined.rows.max(small.rows));
            cost += SHUFFLE * moved(Size { rows, ..large });
        }
        Some(Step { cost, has_keys, is_safe })
    }
}

/// How many values these equal columns draw from.
fn key_values(region: &Region, estimates: &[Estimate], columns: &[usize]) -> f64 {
    let (mut dense, mut most, mut smallest) = (0.0_f64, 1.0_f64, (f64::INFINITY, false));
    for (relation, place) in columns.iter().map(|it| region.owners[*it]) {
        let rows = estimates[relation].unfiltered.max(1.0);
        let known = summary(&region.relations[relation].plan, place);
        let distinct = known.and_then(|it| it.distinct).map(|it| it.min(rows));
        let may_be_unique = distinct.is_none_or(|it| it >= 0.9 * rows);
        let span = known.and_then(|it| it.range).map(|(least, greatest)| greatest - least + 1.0);
        // Rows that are numbered without a gap are surely what the others refer to.
        if may_be_unique && span == Some(rows) {
            dense = dense.max(rows);
        }
        most = most.max(distinct.unwrap_or(1.0));
        if rows < smallest.0 {
            smallest = (rows, may_be_unique);
        }
    }
    match smallest {
        _ if dense > 0.0 => dense,
        (rows, true) => rows,
        (rows, false) => most.min(rows),
    }
}

/// What a join with an attached relation multiplies the other side's rows by.
fn factor(region: &Region, estimates: &[Estimate], attachment: &Attachment, own: Estimate) -> f64 {
    let values = Vec::from_iter(attachment.keys.iter().map(|it| key_values(region, estimates, it)));
    let others = attachment.keys.iter().map(|it| estimates[region.owners[it[LEFT]].0].unfiltered);
    let most = values.iter().copied().fold(others.fold(own.unfiltered, f64::min), f64::max);
    let matches = own.rows / values.iter().product::<f64>().min(most);
    match attachment.kind {
        JoinType::Left => matches.max(1.0),
        JoinType::LeftSemi => matches.min(1.0),
        JoinType::LeftAnti => 1.0 - matches.min(1.0) / 2.0,
        _ => matches,
    }
}

fn uses(region: &Region) -> Vec<Uses> {
    let unused = |(relation, place): &(usize, usize)| {
        let width =
            region.relations[*relation].plan.schema().field(*place).data_type().primitive_width();
        Uses { is_output: false, until: 0, bytes: width.unwrap_or(32) as f64 }
    };
    let mut uses = Vec::from_iter(region.owners.iter().map(unused));
    for column in region.outputs.iter().flat_map(|(value, _)| columns_of(value)) {
        uses[column].is_output = true;
    }
    for condition in &region.conditions {
        columns_of(&condition.predicate)
            .into_iter()
            .for_each(|it| uses[it].until |= condition.needs);
    }
    for (number, relation) in region.relations.iter().enumerate() {
        let Some(Attachment { keys, filter, needs, .. }) = &relation.attachment else { continue };
        let keys = keys.iter().flat_map(|it| [it[LEFT], it[RIGHT]]);
        for column in keys.chain(filter.iter().flat_map(columns_of)) {
            uses[column].until |= 1 << number | needs;
        }
    }
    uses
}

//! Recognising a plan within another. Each part's fingerprint is made from those of its inputs, so
//! all of them together take one pass.

use std::collections::HashMap;

use aws_lc_rs::digest::{Context, SHA256};
use batchctl_sql::plan::{
    Definition, ExpressionKind, Part, Relation, RelationKind, SetOperator, Shared, Step,
};
use serde::Serialize;

use super::inputs::{inputs_mut, take};
use crate::error::{Exception, Result};
use crate::session::caches::Fingerprint;

/// Two calls of one of these that are written alike may still give different values.
const RANDOM_FUNCTIONS: [&str; 7] =
    ["rand", "random", "randn", "randstr", "uniform", "uuid", "shuffle"];

/// It is the same for plans that are written alike, whatever their DataFrames' ids and aliases.
pub(crate) fn fingerprint(relation: &Relation) -> Result<Fingerprint> {
    Ok(Search::new(&|_| false).visit(&mut relation.clone())?.fingerprint)
}

#[derive(Clone, Copy)]
pub(super) struct Hashes {
    pub fingerprint: Fingerprint,
    without_ids: Fingerprint,
    with_ids: Fingerprint,
    /// It names a column through its DataFrame, so the ids are part of what it means.
    needs_ids: bool,
    is_random: bool,
}

/// Where a relation is in memory, which does not change while its holder is moved.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Address(usize);

pub(super) struct Match {
    pub fingerprint: Fingerprint,
    /// If it is only so many of a union's first inputs that match.
    pub prefix: Option<usize>,
}

/// Finds the parts of a plan that have a wanted fingerprint.
pub(super) struct Search<'a> {
    is_wanted: &'a dyn Fn(&Fingerprint) -> bool,
    pub matches: HashMap<Address, Match>,
    /// A copy of each view, by name. The matches within a view are in this copy.
    pub views: HashMap<String, Relation>,
    definitions: HashMap<String, Hashes>,
}

impl Address {
    pub(super) fn of(relation: &Relation) -> Self {
        Self(std::ptr::from_ref(&*relation.kind).addr())
    }
}

fn hash(parts: &[&[u8]]) -> Fingerprint {
    let mut context = Context::new(&SHA256);
    parts.iter().for_each(|part| context.update(part));
    let digest = context.finish();
    std::array::from_fn(|place| digest.as_ref()[place])
}

fn hash_json(value: &impl Serialize) -> Result<Fingerprint> {
    Ok(hash(&[&serde_json::to_vec(value).map_err(|it| Exception::Runtime.because(it))?]))
}

impl Hashes {
    fn of(own: Fingerprint) -> Self {
        Self {
            fingerprint: own,
            without_ids: own,
            with_ids: own,
            needs_ids: false,
            is_random: false,
        }
    }

    /// `bare` has no inputs.
    fn of_node(bare: &Relation) -> Result<Self> {
        let mut own = Self::of(hash_json(&bare.kind)?);
        for part in Part::Relation(bare).walk(|_| true) {
            match part {
                Part::Expression(expression) => match &*expression.kind {
                    ExpressionKind::FrameColumn(..) => own.needs_ids = true,
                    ExpressionKind::Star(star) => own.needs_ids |= star.frame.is_some(),
                    ExpressionKind::Call(call) => {
                        own.is_random |= RANDOM_FUNCTIONS.contains(&call.name.as_str());
                    }
                    _ => {}
                },
                Part::Relation(relation) => {
                    own.is_random |=
                        matches!(*relation.kind, RelationKind::Sample { seed: None, .. })
                }
            }
        }
        Ok(own)
    }

    fn with_input(self, input: &Self) -> Self {
        let without_ids = hash(&[&self.without_ids, &input.without_ids]);
        let with_ids = hash(&[&self.with_ids, &input.with_ids]);
        let (needs_ids, is_random) =
            (self.needs_ids || input.needs_ids, self.is_random || input.is_random);
        let fingerprint = if needs_ids || is_random { with_ids } else { without_ids };
        Self { fingerprint, without_ids, with_ids, needs_ids, is_random }
    }
}

impl<'a> Search<'a> {
    pub(super) fn new(is_wanted: &'a dyn Fn(&Fingerprint) -> bool) -> Self {
        let (matches, views, definitions) = (HashMap::new(), HashMap::new(), HashMap::new());
        Self { is_wanted, matches, views, definitions }
    }

    /// It leaves `relation` as it was. Of the parts that share a fingerprint, the innermost matches.
    #[recursive::recursive]
    pub(super) fn visit(&mut self, relation: &mut Relation) -> Result<Hashes> {
        let address = Address::of(relation);
        let (hashes, has_own_fingerprint) = match &mut *relation.kind {
            RelationKind::Frame(frame, input) => {
                let inner = self.visit(input)?;
                let with_ids = hash(&[&frame.0.to_le_bytes(), &inner.with_ids]);
                let fingerprint = if inner.is_random { with_ids } else { inner.fingerprint };
                (Hashes { fingerprint, with_ids, ..inner }, inner.is_random)
            }
            RelationKind::Alias { input, name, columns } if columns.is_empty() => {
                let inner = self.visit(input)?;
                let aliased = Hashes::of(hash_json(name)?).with_input(&inner);
                (Hashes { fingerprint: inner.fingerprint, ..aliased }, false)
            }
            // A view of a cached DataFrame is cached too.
            RelationKind::Step(input, Step::Under(_)) => (self.visit(input)?, false),
            RelationKind::Shared(shared) => (self.definition(shared)?, true),
            RelationKind::Set { operator: SetOperator::Union, is_all, by_name, inputs } => {
                let mut hashes = Hashes::of(hash_json(&("union", *is_all, *by_name))?);
                for (count, input) in (1..).zip(inputs) {
                    hashes = hashes.with_input(&self.visit(input)?);
                    self.note(address, hashes, Some(count));
                }
                (hashes, true)
            }
            _ => {
                let mut inputs = Vec::from_iter(inputs_mut(relation).into_iter().map(take));
                let mut hashes = Hashes::of_node(relation)?;
                for (input, place) in inputs.iter_mut().zip(inputs_mut(relation)) {
                    hashes = hashes.with_input(&self.visit(input)?);
                    std::mem::swap(input, place);
                }
                (hashes, true)
            }
        };
        if has_own_fingerprint {
            self.note(address, hashes, None);
        }
        Ok(hashes)
    }

    fn note(
        &mut self,
        address: Address,
        Hashes { fingerprint, .. }: Hashes,
        prefix: Option<usize>,
    ) {
        if (self.is_wanted)(&fingerprint) {
            self.matches.insert(address, Match { fingerprint, prefix });
        }
    }

    /// A definition goes by what it says, since each request may give it another name.
    fn definition(&mut self, Shared { name, definition }: &Shared) -> Result<Hashes> {
        if let Some(known) = self.definitions.get(name) {
            return Ok(*known);
        }
        let fingerprint = match definition.as_deref() {
            Some(Definition::View(view)) => {
                let mut view = view.clone();
                let hashes = self.visit(&mut view)?;
                self.views.insert(name.clone(), view);
                if hashes.is_random { hash_json(name)? } else { hashes.fingerprint }
            }
            Some(other) => hash_json(other)?,
            None => hash_json(name)?,
        };
        Ok(*self.definitions.entry(name.clone()).or_insert(Hashes::of(fingerprint)))
    }
}

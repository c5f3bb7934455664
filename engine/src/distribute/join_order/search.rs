//! The cheapest order of a region's joins. Every order of a few relations is tried. Of more, the
//! cheapest joins are fixed one by one, until few parts are left.

use std::sync::Arc;

use super::costs::{Costs, Size};
use super::region::{Set, Tree};

/// So many parts have about 60,000 ways to be split in two.
const MAX_PARTS: usize = 10;

/// Estimates are rough, so the written order stays unless another costs at most this share of it.
const WORTHWHILE: f64 = 0.9;

#[derive(Clone)]
struct Candidate {
    tree: Tree,
    size: Size,
    /// How many of its joins have no keys, and then its cost.
    price: (u32, f64),
}

fn leaf(costs: &Costs, relation: usize) -> Candidate {
    Candidate { tree: Tree::Leaf(relation), size: costs.size(1 << relation), price: (0, 0.0) }
}

/// The price of joining these, and whether that is safe.
fn price(costs: &Costs, [left, right]: [&Candidate; 2], size: Size) -> Option<((u32, f64), bool)> {
    let step = costs.step(left.size, right.size, size)?;
    let keyless = left.price.0 + right.price.0 + u32::from(!step.has_keys);
    Some(((keyless, left.price.1 + right.price.1 + step.cost), step.is_safe))
}

fn safe_price(costs: &Costs, sides: [&Candidate; 2], size: Size) -> Option<(u32, f64)> {
    price(costs, sides, size).and_then(|(price, is_safe)| is_safe.then_some(price))
}

fn join(sides: [&Candidate; 2], size: Size, price: (u32, f64)) -> Candidate {
    Candidate { tree: Tree::Join(Arc::new(sides.map(|it| it.tree.clone()))), size, price }
}

fn as_written(costs: &Costs, tree: &Tree) -> Option<Candidate> {
    match tree {
        Tree::Leaf(relation) => Some(leaf(costs, *relation)),
        Tree::Join(sides) => {
            let (left, right) = (as_written(costs, &sides[0])?, as_written(costs, &sides[1])?);
            let size = costs.size(left.size.set | right.size.set);
            Some(join([&left, &right], size, price(costs, [&left, &right], size)?.0))
        }
    }
}

/// `None` if the written order is about as good as any.
pub(super) fn better_order(costs: &Costs) -> Option<Tree> {
    let (keyless, cost) = as_written(costs, &costs.region.written)?.price;
    let mut parts = Vec::from_iter((0..costs.region.relations.len()).map(|it| leaf(costs, it)));
    while parts.len() > MAX_PARTS {
        let joined = cheapest_pair(costs, &parts)?;
        parts.retain(|it| it.size.set & joined.size.set == 0);
        parts.push(joined);
    }
    let best = cheapest_tree(costs, &parts)?;
    (best.price < (keyless, cost * WORTHWHILE)).then_some(best.tree)
}

/// Of the joins with keys, the one that gives the fewest rows.
fn cheapest_pair(costs: &Costs, parts: &[Candidate]) -> Option<Candidate> {
    let pairs = parts.iter().flat_map(|left| parts.iter().map(move |right| [left, right]));
    let linked = pairs.filter(|[left, right]| {
        left.size.set != right.size.set && costs.link(left.size.set, right.size.set) == Some(true)
    });
    let joins = linked.filter_map(|sides| {
        let size = costs.size(sides[0].size.set | sides[1].size.set);
        Some(join(sides, size, safe_price(costs, sides, size)?))
    });
    joins.min_by(|a, b| a.size.rows.total_cmp(&b.size.rows))
}

/// By dynamic programming over the subsets of `parts`.
fn cheapest_tree(costs: &Costs, parts: &[Candidate]) -> Option<Candidate> {
    let mut best: Vec<Option<Candidate>> = vec![None];
    for subset in 1..1_usize << parts.len() {
        if subset.is_power_of_two() {
            best.push(Some(parts[subset.trailing_zeros() as usize].clone()));
            continue;
        }
        let own = parts.iter().enumerate().filter(|(place, _)| subset >> place & 1 == 1);
        let size = costs.size(own.fold(0, |set: Set, (_, part)| set | part.size.set));
        let (mut found, mut left) = (None::<Candidate>, (subset - 1) & subset);
        while left != 0 {
            // Of two ways round that cost the same, the one with the larger side on the left.
            if let (Some(one), Some(other)) = (&best[left], &best[subset ^ left])
                && (one.size.rows >= other.size.rows
                    || costs.region.attachment(other.size.set).is_some())
                && let Some(price) = safe_price(costs, [one, other], size)
                && found.as_ref().is_none_or(|it| price < it.price)
            {
                found = Some(join([one, other], size, price));
            }
            left = (left - 1) & subset;
        }
        best.push(found);
    }
    best.pop()?
}

//! Keeps the plan narrow in a long run of `withColumn` calls that read each other's columns.
//!
//! Each such call takes a select list of its own, which would have to pass on all the columns
//! before it. So those are packed into one, and the packs in turn, until the run ends.

use std::collections::HashMap;

use batchctl_functions::packs::{member, pack};
use datafusion::common::Result;
use datafusion::logical_expr::Expr;

use super::QueryResolver;
use super::nodes::{columns, named, project, replace_columns};
use super::rows::{Attribute, Rows};

/// A shorter run is planned quickly as it is.
const MOST_PLAIN_LISTS: usize = 32;

const MEMBERS: usize = 16;

/// What one run has added to its plan.
#[derive(Default)]
pub(super) struct Packing {
    lists: usize,
    /// By name, the columns that may be packed, each with the depth of the packs within it.
    depths: HashMap<String, usize>,
}

impl Packing {
    pub(super) fn allow(&mut self, name: String) {
        self.depths.insert(name, 0);
    }
}

impl QueryResolver<'_> {
    /// Call it after each select list of the run. It tells whether it has packed any columns of
    /// `rows`. `others` are further columns of their plan.
    pub(super) fn pack_columns(
        &self,
        packing: &mut Packing,
        rows: &mut Rows,
        others: &mut [Attribute],
    ) -> Result<bool> {
        packing.lists += 1;
        let mut depth = 0;
        while packing.lists > MOST_PLAIN_LISTS {
            let is_member = |it: &Expr| {
                it.try_as_col().and_then(|it| packing.depths.get(&it.name)) == Some(&depth)
            };
            let (members, mut list): (Vec<_>, Vec<_>) =
                columns(&rows.plan).into_iter().partition(is_member);
            if members.len() < MEMBERS {
                break;
            }
            let id = self.next_number() as u64;
            let column = self.new_columns(Some(&rows.plan)).add(&format!("#pack{id}"));
            let mut moves = HashMap::new();
            for (place, old) in members.iter().filter_map(Expr::try_as_col).enumerate() {
                packing.depths.remove(&old.name);
                moves.insert(old.clone(), member(id, place, column.clone().into()));
            }
            list.push(named(pack(id, members), &column));
            rows.plan = project(std::mem::take(&mut rows.plan), list)?;
            for attribute in rows.attributes.iter_mut().chain(&mut *others) {
                replace_columns(&mut attribute.value.expr, &moves)?;
            }
            depth += 1;
            packing.depths.insert(column.name, depth);
        }
        Ok(depth > 0)
    }
}

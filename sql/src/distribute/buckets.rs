//! Joining tables that were written with the same buckets, each bucket within one task.

use std::cell::RefCell;

use batchctl_tables::Split;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;

use super::fragment::{Branch, Fragment, Spread};
use crate::Plan;
use crate::leaf::{Input, Leaf, Portion, column};

/// Whether it is right on any share of its table's rows.
fn is_plain_scan(plan: &Plan) -> bool {
    let is_narrow =
        plan.is::<ProjectionExec>() || plan.is::<FilterExec>() && plan.fetch().is_none();
    plan.is::<Leaf>() || is_narrow && is_plain_scan(plan.children()[0])
}

impl Fragment {
    /// The same rows with the table that its tasks divide divided by bucket, if it has buckets.
    pub(super) fn by_bucket(&self) -> Result<Option<Self>> {
        let (plan, divided) = match &self.branches[..] {
            [Branch { spread: Spread::Buckets(_), .. }] => return Ok(Some(self.clone())),
            [Branch { plan, spread: Spread::Splits(_) }] => (plan, Portion::Splits),
            [Branch { plan, spread: Spread::One }] if is_plain_scan(plan) => (plan, Portion::Whole),
            _ => return Ok(None),
        };
        let sizes = RefCell::new(None);
        let by_bucket = |plan: &Plan| {
            let Input::Table { files, scan, portion } = &plan.downcast_ref::<Leaf>()?.input else {
                return None;
            };
            let ((columns, splits), schema) =
                (files.buckets().filter(|_| *portion == divided)?, plan.schema());
            let keys =
                columns.iter().map(|name| Some(column(&schema, schema.index_of(name).ok()?)));
            let keys = keys.collect::<Option<_>>()?;
            sizes.replace(Some(splits.iter().map(|it| it.iter().map(Split::size).sum()).collect()));
            let input = Input::Table {
                files: files.clone(),
                scan: scan.clone(),
                portion: Portion::Buckets,
            };
            Some(Leaf::plan(input, schema, Some(keys)))
        };
        let plan = plan
            .clone()
            .transform_up(|it| Ok(by_bucket(&it).map_or(Transformed::no(it), Transformed::yes)));
        let branches = |plan, sizes| vec![Branch { plan, spread: Spread::Buckets(sizes) }];
        let plan = plan.data()?;
        Ok(sizes.into_inner().map(|sizes| Self { branches: branches(plan, sizes), ..self.clone() }))
    }
}

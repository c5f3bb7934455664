//! Random rows. Each row draws the next number of `rand(seed)`, as in Spark.

use batchctl_functions::types::is_incomparable;
use batchctl_sql::plan::{Expression, Partitioning, Relation, Step};

use super::shorthand::{ascending, call, literal, ordinal};
use super::{Decoder, literals};
use crate::error::{Exception, Result, required};
use crate::proto;

/// The bounds of `randomSplit` are sums of fractions, which may pass 1 by this much.
const ROUNDING: f64 = 1e-6;

const COPY: &str = "#copy";

impl Decoder<'_> {
    pub(super) fn sample(&self, message: &proto::Sample) -> Result<Relation> {
        let mut input = self.sliced(self.input(&message.input)?)?;
        let (lower, upper) = (message.lower_bound, message.upper_bound);
        let most = if message.with_replacement() { f64::MAX } else { 1.0 + ROUNDING };
        let fraction = checked(upper - lower, most)?;
        if message.deterministic_order {
            // Each part of a `randomSplit` must give the same row the same number.
            let columns = self.request.columns(&input)?.into_iter().enumerate();
            let keys = columns.filter(|(_, it)| !is_incomparable(&it.of_type.data_type));
            let keys = Vec::from_iter(keys.map(|(place, _)| ascending(ordinal(place))));
            if !keys.is_empty() {
                input = input.then(Step::Partition(Partitioning::SortWithin(keys)));
            }
        }
        if !message.with_replacement() {
            let arguments = [draw(message.seed), literal(lower), literal(upper)];
            return Ok(input.then(Step::Filter(call("frame.is_within", arguments))));
        }
        let seed = message.seed.unwrap_or_else(|| uuid::Uuid::now_v7().as_u64_pair().1 as i64);
        let count = call("frame.poisson", [literal(fraction), literal(seed)]);
        let copies = call("explode", [call("array_repeat", [literal(true), count])]);
        let input = input.then(Step::WithColumns(vec![(COPY.into(), copies)]));
        Ok(input.then(Step::Drop { names: vec![COPY.into()], columns: Vec::new() }))
    }

    pub(super) fn sample_by(&self, message: &proto::StatSampleBy) -> Result<Relation> {
        let input = self.input(&message.input)?;
        let (key, mut branches) = (self.operand(required(&message.col, "column")?)?, Vec::new());
        for it in &message.fractions {
            let stratum = literals::decode(required(&it.stratum, "stratum")?)?;
            let fraction = literal(checked(it.fraction, 1.0)?);
            branches.extend([call("<=>", [key.clone(), stratum]), fraction]);
        }
        branches.extend([literal(true), literal(0.0), literal(0.0)]);
        let arguments = [draw(message.seed), literal(0.0), call("when", branches)];
        Ok(input.then(Step::Filter(call("frame.is_within", arguments))))
    }
}

fn draw(seed: Option<i64>) -> Expression {
    call("rand", Vec::from_iter(seed.map(literal)))
}

fn checked(fraction: f64, most: f64) -> Result<f64> {
    match (-ROUNDING..=most).contains(&fraction) {
        true => Ok(fraction),
        false => Err(Exception::IllegalArgument.because(format!(
            "the fraction of a sample is {fraction}; it is at least 0, and without replacement at \
             most 1"
        ))),
    }
}

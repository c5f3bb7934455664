//! `df.stat`, `summary` and `describe`.

use batchctl_functions::types::{self, DOUBLE, STRING};
use batchctl_sql::plan::{
    Call, Expression, ExpressionKind, Grouping, Pivot, Relation, RelationKind, SortOrder, Step,
};

use super::shorthand::{
    aliased, ascending, call, cast, expression, literal, null_of, ordinal, select, totals,
};
use super::{Decoder, names};
use crate::error::{Error, Exception, Result};
use crate::proto;

const SUMMARY: [&str; 8] = ["count", "mean", "stddev", "min", "25%", "50%", "75%", "max"];
const DESCRIPTION: [&str; 5] = ["count", "mean", "stddev", "min", "max"];

impl Decoder<'_> {
    pub(super) fn summary(&self, message: &proto::StatSummary) -> Result<Relation> {
        let given = Vec::from_iter(message.statistics.iter().map(String::as_str));
        self.statistics(
            self.input(&message.input)?,
            if given.is_empty() { &SUMMARY } else { &given },
        )
    }

    pub(super) fn describe(&self, message: &proto::StatDescribe) -> Result<Relation> {
        let mut input = self.input(&message.input)?;
        if !message.cols.is_empty() && message.cols != ["*"] {
            let items = message.cols.iter().map(|it| names::column(it)).collect::<Result<_>>()?;
            input = input.then(Step::Project(items));
        }
        self.statistics(input, &DESCRIPTION)
    }

    /// A row for each statistic, and a column for each of numbers or of strings.
    fn statistics(&self, input: Relation, statistics: &[&str]) -> Result<Relation> {
        let mut columns = Vec::from_iter(self.request.columns(&input)?.into_iter().enumerate());
        columns
            .retain(|(_, it)| it.of_type.data_type.is_numeric() || it.of_type.data_type == STRING);
        let mut cells = vec![literal(statistics.len() as i32)];
        for name in statistics {
            cells.push(literal(*name));
            for (place, column) in &columns {
                let is_text = column.of_type.data_type == STRING;
                cells.push(cast(statistic(name, ordinal(*place), is_text)?, STRING));
            }
        }
        let names =
            ["summary".to_owned()].into_iter().chain(columns.into_iter().map(|it| it.1.name));
        let rows = ExpressionKind::Alias(call("stack", cells), names.collect());
        Ok(totals(self.sliced(input)?, vec![expression(rows)]))
    }

    pub(super) fn crosstab(
        &self,
        message: &proto::StatCrosstab,
        id: Option<i64>,
    ) -> Result<Relation> {
        let label = |name| -> Result<_> {
            Ok(call("coalesce", [cast(names::column(name)?, STRING), literal("null")]))
        };
        let name = format!("{}_{}", message.col1, message.col2);
        let counts = self.pivot(
            id,
            Pivot {
                input: self.input(&message.input)?,
                group_by: Some(vec![aliased(label(&message.col1)?, name)]),
                aggregates: vec![call("count", [literal(1)])],
                key: call("replace", [label(&message.col2)?, literal("`"), literal("")]),
                values: Vec::new(),
            },
        )?;
        let columns = self.request.columns(&counts)?.into_iter().enumerate().skip(1);
        let filled = columns.map(|(place, it)| {
            aliased(call("coalesce", [ordinal(place), literal(0_i64)]), it.name)
        });
        Ok(counts.then(Step::Project([ordinal(0)].into_iter().chain(filled).collect())))
    }

    pub(super) fn covariance(&self, message: &proto::StatCov) -> Result<Relation> {
        let input = self.input(&message.input)?;
        let value = call("covar_samp", self.nulls_as_zero(&input, [&message.col1, &message.col2])?);
        Ok(totals(
            self.sliced(input)?,
            vec![aliased(call("coalesce", [value, literal(0.0)]), "cov")],
        ))
    }

    pub(super) fn correlation(&self, message: &proto::StatCorr) -> Result<Relation> {
        if let Some(method) = message.method.as_ref().filter(|it| *it != "pearson") {
            return Err(Error::unsupported(format!("the correlation {method}")));
        }
        let input = self.input(&message.input)?;
        let value = call("corr", self.nulls_as_zero(&input, [&message.col1, &message.col2])?);
        Ok(totals(
            self.sliced(input)?,
            vec![aliased(call("coalesce", [value, literal(f64::NAN)]), "corr")],
        ))
    }

    fn nulls_as_zero(&self, input: &Relation, pair: [&String; 2]) -> Result<Vec<Expression>> {
        let values = self.doubles(input, pair)?;
        Ok(values.into_iter().map(|it| call("coalesce", [it, literal(0.0)])).collect())
    }

    /// The columns of these names, which must be numbers.
    fn doubles<'n>(
        &self,
        input: &Relation,
        given: impl IntoIterator<Item = &'n String>,
    ) -> Result<Vec<Expression>> {
        let values = given.into_iter().map(|it| names::column(it)).collect::<Result<Vec<_>>>()?;
        let columns = self.columns_for(input, &values)?;
        match columns.iter().find(|it| !it.of_type.data_type.is_numeric()) {
            None => Ok(values.into_iter().map(|it| cast(it, DOUBLE)).collect()),
            Some(other) => Err(Exception::IllegalArgument.because(format!(
                "this statistic is of numbers, and {} is {}",
                other.name,
                types::sql_name(&other.of_type.data_type)
            ))),
        }
    }

    /// One value, which has an array for each column.
    pub(super) fn quantiles(&self, message: &proto::StatApproxQuantile) -> Result<Relation> {
        let input = self.input(&message.input)?;
        let wanted = Vec::from_iter(message.probabilities.iter().map(|it| literal(*it)));
        // With no error allowed, the cast gives the greatest accuracy.
        let accuracy = literal(((1.0 / message.relative_error).ceil() as i32).max(1));
        let quantiles = |value| {
            let known = call("nanvl", [value, null_of(&DOUBLE)]);
            let arguments = [known, call("array", wanted.clone()), accuracy.clone()];
            call("coalesce", [call("percentile_approx", arguments), call("array", [])])
        };
        let lists = Vec::from_iter(self.doubles(&input, &message.cols)?.into_iter().map(quantiles));
        Ok(totals(input, vec![aliased(call("array", lists), "approx_quantile")]))
    }

    /// No more than `1 / support` values can be frequent, so the commonest that many include them
    /// all. Like Spark's answer, this may have others too.
    pub(super) fn frequent_items(&self, message: &proto::StatFreqItems) -> Result<Relation> {
        let (input, support) = (self.input(&message.input)?, message.support.unwrap_or(0.01));
        if !(1e-4..=1.0).contains(&support) {
            return Err(Exception::IllegalArgument.because(format!(
                "the support of freqItems is from 0.0001 to 1, and not {support}"
            )));
        }
        let items = |name: &String| {
            let (value, key) = (names::column(name)?, call("count", [literal(1)]));
            let commonest = select(input.clone(), |it| {
                it.items = vec![aliased(value.clone(), "item"), key];
                it.grouping = Some(Grouping::Keys(vec![value.clone()]));
                let by_count = SortOrder { is_descending: true, ..ascending(literal(2)) };
                it.order_by = vec![by_count, ascending(literal(1))];
                it.limit = Some(literal((1.0 / support) as i64));
            });
            // Within a struct, NULL is collected too.
            let all = call("collect_list", [call("named_struct", [literal("item"), ordinal(0)])]);
            let list = totals(commonest, vec![call("[]", [all, literal("item")])]);
            let list = expression(ExpressionKind::ScalarSubquery(list));
            Ok(aliased(call("coalesce", [list, call("array", [])]), format!("{name}_freqItems")))
        };
        let items = message.cols.iter().map(items).collect::<Result<_>>()?;
        Ok(Relation::from(RelationKind::OneRow).then(Step::Project(items)))
    }
}

fn statistic(name: &str, value: Expression, is_text: bool) -> Result<Expression> {
    let number = match is_text {
        true => expression(ExpressionKind::Cast {
            value: value.clone(),
            to: DOUBLE.into(),
            is_try: true,
        }),
        false => value.clone(),
    };
    let percent = name.strip_suffix('%').and_then(|it| it.parse::<f64>().ok());
    Ok(match (name.to_lowercase().as_str(), percent) {
        (own @ ("count" | "approx_count_distinct" | "min" | "max"), _) => call(own, [value]),
        (own @ ("mean" | "stddev"), _) => call(own, [number]),
        ("count_distinct", _) => expression(ExpressionKind::Call(Call {
            name: "count".into(),
            arguments: vec![value],
            is_distinct: true,
            ..Call::default()
        })),
        (_, Some(percent @ 0.0..=100.0)) => {
            call("percentile_approx", [number, literal(percent / 100.0)])
        }
        _ => {
            return Err(Exception::IllegalArgument.because(format!(
                "{name} is not a statistic; summary has count, count_distinct, \
                 approx_count_distinct, mean, stddev, min, max, and 0% to 100%"
            )));
        }
    })
}

//! Columns, filters, sorts, limits and partitions.

use batchctl_job::engine::fold_case;
use batchctl_sql::plan::{ExpressionKind, Partitioning, Relation, RelationKind, Step};
use datafusion::common::ScalarValue;

use super::shorthand::{call, literal, select, totals};
use super::{Decoder, names};
use crate::error::{Error, Exception, Result, required};
use crate::proto;
use crate::proto::expression::ExprType;
use crate::proto::expression::literal::LiteralType;

pub(super) fn tasks(partitions: i32) -> Result<u32> {
    u32::try_from(partitions).ok().filter(|it| *it > 0).ok_or_else(|| {
        Exception::IllegalArgument
            .because(format!("the number of partitions must be positive, and is {partitions}"))
    })
}

fn row_count(method: &str, count: i32) -> Result<u64> {
    u64::try_from(count).map_err(|_| {
        Exception::Analysis
            .because(format!("the {method} is {count}, and cannot be negative"))
            .with_condition("INVALID_LIMIT_LIKE_EXPRESSION.IS_NEGATIVE")
    })
}

impl Decoder<'_> {
    pub(super) fn project(&self, message: &proto::Project) -> Result<Relation> {
        let input = match &message.input {
            Some(input) => self.relation(input)?,
            None => RelationKind::OneRow.into(),
        };
        let mut items = Vec::new();
        for item in &message.expressions {
            if let Some(ExprType::UnresolvedRegex(regex)) = &item.expr_type
                && let Some(pattern) = regex.col_name.strip_prefix('`')
                && let Some(pattern) = pattern.strip_suffix('`')
            {
                items.extend(names::matching(&self.request.columns(&input)?, pattern)?);
            } else {
                items.push(self.expression(item)?);
            }
        }
        Ok(self.sliced_for(input, &items)?.then(Step::Project(items)))
    }

    pub(super) fn with_columns(&self, message: &proto::WithColumns) -> Result<Relation> {
        let input = self.input(&message.input)?;
        let columns = message.aliases.iter().map(|alias| match &alias.name[..] {
            [name] => Ok((name.clone(), self.without_alias(alias)?)),
            _ => Err(Exception::IllegalArgument.because("each new column must have one name")),
        });
        Ok(input.then(Step::WithColumns(columns.collect::<Result<_>>()?)))
    }

    pub(super) fn rename(&self, message: &proto::WithColumnsRenamed) -> Result<Relation> {
        #[allow(deprecated, reason = "clients of 3.5 send it")]
        let mut pairs = Vec::from_iter(message.rename_columns_map.clone());
        let is_renamed_again = |(own, new): &(String, String)| {
            pairs.iter().any(|(old, _)| old != own && fold_case(old) == fold_case(new))
        };
        // A map has no order, and that of these renamings would matter.
        if let Some((_, name)) = pairs.iter().find(|it| is_renamed_again(it)) {
            return Err(Error::unsupported(format!(
                "with a client of 3.5, renaming to and from {name} in one call"
            )));
        }
        pairs.extend(
            message.renames.iter().map(|it| (it.col_name.clone(), it.new_col_name.clone())),
        );
        Ok(self.input(&message.input)?.then(Step::Rename(pairs)))
    }

    pub(super) fn drop_columns(&self, message: &proto::Drop) -> Result<Relation> {
        let (input, names) = (self.input(&message.input)?, message.column_names.clone());
        Ok(input.then(Step::Drop { names, columns: self.operands(&message.columns)? }))
    }

    pub(super) fn with_names(&self, message: &proto::ToDf) -> Result<Relation> {
        let (input, columns) = (self.input(&message.input)?, message.column_names.clone());
        if columns.is_empty() && !self.request.columns(&input)?.is_empty() {
            return Err(Exception::Analysis.because("toDF needs a name for each column"));
        }
        Ok(RelationKind::Alias { input, name: None, columns }.into())
    }

    pub(super) fn alias(&self, message: &proto::SubqueryAlias) -> Result<Relation> {
        if !message.qualifier.is_empty() {
            return Err(Error::unsupported("an alias with a qualifier"));
        }
        let (input, name) = (self.input(&message.input)?, Some(message.alias.clone()));
        Ok(RelationKind::Alias { input, name, columns: Vec::new() }.into())
    }

    pub(super) fn filter(&self, message: &proto::Filter) -> Result<Relation> {
        let input = self.input(&message.input)?;
        Ok(input.then(Step::Filter(self.expression(required(&message.condition, "condition")?)?)))
    }

    pub(super) fn sort(&self, message: &proto::Sort) -> Result<Relation> {
        let input = self.input(&message.input)?;
        let keys = message.order.iter().map(|it| self.given_order(it)).collect::<Result<_>>()?;
        Ok(input.then(match message.is_global() {
            true => Step::Sort(keys),
            false => Step::Partition(Partitioning::SortWithin(keys)),
        }))
    }

    pub(super) fn limit(&self, message: &proto::Limit) -> Result<Relation> {
        Ok(self.input(&message.input)?.then(Step::Limit(row_count("limit", message.limit)?)))
    }

    pub(super) fn offset(&self, message: &proto::Offset) -> Result<Relation> {
        Ok(self.input(&message.input)?.then(Step::Offset(row_count("offset", message.offset)?)))
    }

    /// A job counts the rows first.
    pub(super) fn tail(&self, message: &proto::Tail) -> Result<Relation> {
        let input = self.input(&message.input)?;
        let count = totals(input.clone(), vec![call("count", [literal(1)])]);
        let [ScalarValue::Int64(Some(count))] = self.first_column(&count)?[..] else {
            return Err(Exception::Runtime.because("the rows of tail could not be counted"));
        };
        let skipped = (count - i64::from(message.limit)).max(0);
        let bounds = (Some(literal(skipped)), Some(literal(message.limit)));
        Ok(select(input, |it| (it.offset, it.limit) = bounds))
    }

    /// It runs a job.
    pub(super) fn first_column(&self, rows: &Relation) -> Result<Vec<ScalarValue>> {
        let mut values = Vec::new();
        for column in self.request.collect(rows)?.iter().filter_map(|it| it.columns().first()) {
            for row in 0..column.len() {
                values.push(ScalarValue::try_from_array(column, row)?);
            }
        }
        Ok(values)
    }

    pub(super) fn deduplicate(&self, message: &proto::Deduplicate) -> Result<Relation> {
        if message.within_watermark() {
            return Err(Error::unsupported("dropDuplicatesWithinWatermark"));
        }
        let input = self.input(&message.input)?;
        match (message.all_columns_as_keys(), &message.column_names[..]) {
            (true, []) => Ok(input.then(Step::Distinct)),
            (false, names @ [_, ..]) => Ok(input.then(Step::Deduplicate(names.to_vec()))),
            _ => Err(Exception::IllegalArgument
                .because("dropDuplicates takes either some columns or all of them")),
        }
    }

    pub(super) fn repartition(&self, message: &proto::Repartition) -> Result<Relation> {
        let tasks = tasks(message.num_partitions)?;
        Ok(self.input(&message.input)?.then(Step::Partition(match message.shuffle() {
            true => Partitioning::Hash { tasks: Some(tasks), keys: Vec::new() },
            false => Partitioning::Coalesce(tasks),
        })))
    }

    pub(super) fn repartition_by(
        &self,
        message: &proto::RepartitionByExpression,
    ) -> Result<Relation> {
        let (input, keys) = (self.input(&message.input)?, &message.partition_exprs);
        let is_range = keys.iter().any(|it| matches!(it.expr_type, Some(ExprType::SortOrder(_))));
        let tasks = message.num_partitions.map(tasks).transpose()?;
        if let ([only], Some(tasks)) = (&keys[..], tasks)
            && let Some(ExprType::DirectShufflePartitionId(id)) = &only.expr_type
        {
            let number = self.operand(required(&id.child, "partition id")?)?;
            return Ok(input.then(Step::Partition(Partitioning::Numbered { tasks, number })));
        }
        Ok(input.then(Step::Partition(self.partitioning(tasks, keys, is_range)?)))
    }

    fn partitioning(
        &self,
        tasks: Option<u32>,
        keys: &[proto::Expression],
        is_range: bool,
    ) -> Result<Partitioning> {
        if !is_range {
            return Ok(Partitioning::Hash { tasks, keys: self.operands(keys)? });
        }
        let keys = keys.iter().map(|it| self.sort_order(it)).collect::<Result<_>>()?;
        Ok(Partitioning::Range { tasks, keys })
    }

    /// No hint changes the rows. As in Spark, one that is not understood is passed over.
    pub(super) fn hint(&self, message: &proto::Hint) -> Result<Relation> {
        let (input, name) = (self.input(&message.input)?, message.name.to_lowercase());
        let (count, keys) = match &message.parameters[..] {
            [first, keys @ ..] if whole_number(first).is_some() => (whole_number(first), keys),
            keys => (None, keys),
        };
        let mut how = match (name.as_str(), count) {
            ("broadcast" | "broadcastjoin" | "mapjoin", _) => {
                return Ok(input.then(Step::Broadcast));
            }
            ("coalesce", Some(count)) => Partitioning::Coalesce(tasks(count)?),
            ("repartition" | "rebalance" | "repartition_by_range", _) => {
                self.partitioning(count.map(tasks).transpose()?, keys, name.ends_with("range"))?
            }
            _ => return Ok(input),
        };
        // A hint names its columns by strings.
        let keys = match &mut how {
            Partitioning::Hash { keys, .. } => keys.iter_mut().collect(),
            Partitioning::Range { keys, .. } => keys.iter_mut().map(|it| &mut it.key).collect(),
            _ => Vec::new(),
        };
        for key in keys {
            if let ExpressionKind::Literal(ScalarValue::Utf8(Some(name))) = &*key.kind {
                *key = names::column(name)?;
            }
        }
        Ok(input.then(Step::Partition(how)))
    }
}

fn whole_number(message: &proto::Expression) -> Option<i32> {
    let Some(ExprType::Literal(literal)) = &message.expr_type else { return None };
    match literal.literal_type {
        Some(LiteralType::Integer(number)) => Some(number),
        _ => None,
    }
}

//! The calls that change rows.

use batchctl_sql::plan::{
    Assignment, Expression, ExpressionKind, Merge, MergeAction, MergeClause, Relation, RowChange,
    RowChangeKind,
};

use super::messages::{self, Action};
use super::{Decode, missing};
use crate::error::{Exception, Result, required};
use crate::proto::expression::ExprType;
use crate::proto::merge_action::ActionType;
use crate::{proto, statements};

pub(super) fn delete(decoder: &impl Decode, message: &messages::Update) -> Result<Relation> {
    let condition = condition(decoder, message.condition.as_ref())?;
    run(decoder, &message.target, RowChangeKind::Delete { condition })
}

pub(super) fn update(decoder: &impl Decode, message: &messages::Update) -> Result<Relation> {
    let condition = condition(decoder, message.condition.as_ref())?;
    let assignments = assignments(decoder, &message.assignments)?;
    run(decoder, &message.target, RowChangeKind::Update { assignments, condition })
}

pub(super) fn merge(decoder: &impl Decode, message: &messages::Merge) -> Result<Relation> {
    let clause = |clause: &messages::Clause| {
        let action = match required(&clause.action, "action that is known here")? {
            Action::Delete(()) => MergeAction::Delete,
            Action::Update(it) => MergeAction::Update(assignments(decoder, &it.all)?),
            Action::UpdateAll(()) => MergeAction::UpdateAll,
            Action::Insert(it) => MergeAction::Insert(assignments(decoder, &it.all)?),
            Action::InsertAll(()) => MergeAction::InsertAll,
        };
        Ok(MergeClause { condition: condition(decoder, clause.condition.as_ref())?, action })
    };
    let clauses = |all: &[messages::Clause]| all.iter().map(clause).collect::<Result<_>>();
    let merge = Merge {
        source: decoder.rows(required(&message.source, "source")?)?,
        on: decoder.value(required(&message.condition, "condition")?)?,
        matched: clauses(&message.matched)?,
        not_matched: clauses(&message.not_matched)?,
        not_matched_by_source: clauses(&message.not_matched_by_source)?,
        evolves_schema: message.evolves_schema,
    };
    run(decoder, &message.target, RowChangeKind::Merge(merge))
}

/// Spark's own `df.mergeInto`.
pub(crate) fn merge_into(
    decoder: &impl Decode,
    message: &proto::MergeIntoTableCommand,
) -> Result<()> {
    let clause = |clause: &proto::Expression| {
        let Some(ExprType::MergeAction(clause)) = &clause.expr_type else {
            return Err(missing("action"));
        };
        let assignments = || {
            let all = clause.assignments.iter().map(|it| assignment(decoder, &it.key, &it.value));
            all.collect::<Result<_>>()
        };
        let action = match clause.action_type() {
            ActionType::Delete => MergeAction::Delete,
            ActionType::Update => MergeAction::Update(assignments()?),
            ActionType::UpdateStar => MergeAction::UpdateAll,
            ActionType::Insert => MergeAction::Insert(assignments()?),
            ActionType::InsertStar => MergeAction::InsertAll,
            ActionType::Invalid => return Err(missing("action that is known here")),
        };
        Ok(MergeClause { condition: condition(decoder, clause.condition.as_deref())?, action })
    };
    let clauses = |all: &[proto::Expression]| all.iter().map(clause).collect::<Result<_>>();
    let merge = Merge {
        source: decoder.rows(required(&message.source_table_plan, "source")?)?,
        on: decoder.value(required(&message.merge_condition, "condition")?)?,
        matched: clauses(&message.match_actions)?,
        not_matched: clauses(&message.not_matched_actions)?,
        not_matched_by_source: clauses(&message.not_matched_by_source_actions)?,
        evolves_schema: message.with_schema_evolution,
    };
    let target = statements::table(decoder.request(), &message.target_table_name)?;
    let change = RowChange { target, kind: RowChangeKind::Merge(merge) };
    statements::changes::run(decoder.request(), change).map(drop)
}

fn run(
    decoder: &impl Decode,
    target: &Option<proto::Relation>,
    kind: RowChangeKind,
) -> Result<Relation> {
    let target = decoder.rows(required(target, "table")?)?;
    statements::changes::run(decoder.request(), RowChange { target, kind })
}

fn condition(
    decoder: &impl Decode,
    message: Option<&proto::Expression>,
) -> Result<Option<Expression>> {
    message.map(|it| decoder.value(it)).transpose()
}

fn assignments(decoder: &impl Decode, all: &[messages::Assignment]) -> Result<Vec<Assignment>> {
    all.iter().map(|it| assignment(decoder, &it.field, &it.value)).collect()
}

fn assignment(
    decoder: &impl Decode,
    column: &Option<proto::Expression>,
    value: &Option<proto::Expression>,
) -> Result<Assignment> {
    let ExpressionKind::Name(column) = *decoder.value(required(column, "column")?)?.kind else {
        return Err(Exception::Analysis.because("only a column or a field of one can be set"));
    };
    Ok(Assignment { column, value: decoder.value(required(value, "value")?)? })
}

//! What each command does.

use batchctl_sql::plan::{Expression, Relation};

use crate::decode::Decoder;
use crate::delta_api::{self, Extension};
use crate::error::{Error, Result, required};
use crate::proto::command::CommandType;
use crate::proto::execute_plan_response::{ObservedMetrics, ResponseType, SqlCommandResult};
use crate::proto::plan::OpType;
use crate::proto::relation::RelType;
use crate::proto::{self, ExecutePlanResponse};
use crate::request::Request;
use crate::results::{self, Reply};
use crate::statements::{self, Outcome};
use crate::stored;

/// Gives what each `observe` in the plan has measured.
pub(crate) fn execute(
    request: &Request,
    plan: &proto::Plan,
    reply: Reply,
) -> Result<Vec<ObservedMetrics>> {
    let decoder = Decoder::new(request);
    match required(&plan.op_type, "plan")? {
        OpType::Root(message) => {
            let rows = match &message.rel_type {
                Some(RelType::Extension(it)) => delta_api::execute(
                    &decoder,
                    Extension { type_url: &it.type_url, value: &it.value },
                )?,
                _ => decoder.relation(message)?,
            };
            send_rows(request, &rows, reply)?;
            decoder.observed_metrics()
        }
        OpType::Command(message) => {
            command(&decoder, required(&message.command_type, "command that is known here")?, reply)
        }
        OpType::CompressedOperation(_) => Err(Error::unsupported("compressing a plan twice")),
    }
}

impl delta_api::Decode for Decoder<'_> {
    fn request(&self) -> &Request {
        self.request
    }

    fn rows(&self, message: &proto::Relation) -> Result<Relation> {
        self.relation(message)
    }

    fn value(&self, message: &proto::Expression) -> Result<Expression> {
        self.operand(message)
    }
}

fn send_rows(request: &Request, relation: &Relation, reply: Reply) -> Result<()> {
    let columns = request.columns(relation)?;
    let relation = &*results::for_client(relation, &columns);
    let mut sender = results::Sender::new(request, &columns, reply)?;
    match stored::local_batches(relation) {
        Some(batches) => batches.into_iter().try_for_each(|batch| sender.push(batch))?,
        None => request.stream(relation, |batch| sender.push(batch))?,
    }
    sender.finish()
}

fn command(decoder: &Decoder, command: &CommandType, reply: Reply) -> Result<Vec<ObservedMetrics>> {
    let request = decoder.request;
    let input = |message| decoder.relation(required(message, "DataFrame")?);
    let answer = |it| reply(ExecutePlanResponse { response_type: Some(it), ..Default::default() });
    let refuse = |what: &str| Err(Error::unsupported(what));
    match command {
        CommandType::SqlCommand(sql) => {
            let relation = Some(sql_result(decoder, sql)?);
            answer(ResponseType::SqlCommandResult(SqlCommandResult { relation }))
        }
        CommandType::WriteOperation(write) => {
            let rows = input(&write.input)?;
            // The write may replace a table that the metrics are computed from.
            let metrics = decoder.observed_metrics()?;
            return statements::write(request, write, rows).map(|()| metrics);
        }
        CommandType::CreateDataframeView(view) => {
            statements::create_view(request, view, input(&view.input)?)
        }
        CommandType::RegisterFunction(function) => decoder.register_function(function),
        CommandType::CheckpointCommand(it) => {
            let relation_id = stored::checkpoint(request, input(&it.relation)?, it.eager)?;
            let relation = Some(proto::CachedRemoteRelation { relation_id });
            answer(ResponseType::CheckpointCommandResult(proto::CheckpointCommandResult {
                relation,
            }))
        }
        CommandType::RemoveCachedRemoteRelationCommand(it) => {
            stored::remove_checkpoint(request, &required(&it.relation, "checkpoint")?.relation_id);
            Ok(())
        }
        CommandType::WriteOperationV2(write) => {
            let (rows, metrics) = (input(&write.input)?, decoder.observed_metrics()?);
            let keys = write.partitioning_columns.iter().map(|it| decoder.operand(it));
            let keys = keys.collect::<Result<Vec<_>>>()?;
            let condition = write.overwrite_condition.as_ref().map(|it| decoder.operand(it));
            return statements::write_to(request, write, rows, &keys, condition.transpose()?)
                .map(|()| metrics);
        }
        CommandType::MergeIntoTableCommand(it) => delta_api::merge_into(decoder, it),
        CommandType::WriteStreamOperationStart(_)
        | CommandType::StreamingQueryCommand(_)
        | CommandType::StreamingQueryManagerCommand(_)
        | CommandType::StreamingQueryListenerBusCommand(_) => refuse("streaming"),
        CommandType::GetResourcesCommand(_) | CommandType::CreateResourceProfileCommand(_) => {
            refuse("a resource profile")
        }
        CommandType::RegisterTableFunction(_) => refuse("a Python table function"),
        CommandType::RegisterDataSource(_) => refuse("a Python data source"),
        CommandType::MlCommand(_) => refuse("Spark ML"),
        CommandType::ExecuteExternalCommand(_) => refuse("executeCommand"),
        CommandType::PipelineCommand(_) => refuse("a declarative pipeline"),
        CommandType::Extension(it) => {
            delta_api::command(request, Extension { type_url: &it.type_url, value: &it.value })
        }
    }?;
    Ok(Vec::new())
}

/// What the client sends from now on in the statement's place.
fn sql_result(decoder: &Decoder, command: &proto::SqlCommand) -> Result<proto::Relation> {
    let request = decoder.request;
    let relation = |kind| proto::Relation { common: None, rel_type: Some(kind) };
    match decoder.sql_command(command)? {
        Outcome::Query(rows) => {
            // As in Spark, a query that names no such column fails here, and not at its action.
            request.columns(&rows)?;
            let mut reply =
                command.input.clone().unwrap_or_else(|| relation(RelType::Sql(bare_sql(command))));
            statements::pin(request, rows, &mut reply);
            Ok(reply)
        }
        Outcome::Done(rows) => {
            let batches =
                stored::local_batches(&rows).map_or_else(|| request.collect(&rows), Ok)?;
            let data = Some(results::as_one_stream(&request.columns(&rows)?, &batches)?);
            Ok(relation(RelType::LocalRelation(proto::LocalRelation { data, schema: None })))
        }
    }
}

#[allow(deprecated, reason = "clients of 3.5 send these fields")]
fn bare_sql(command: &proto::SqlCommand) -> proto::Sql {
    let proto::SqlCommand { sql, args, pos_args, named_arguments, pos_arguments, .. } =
        command.clone();
    proto::Sql { query: sql, args, pos_args, named_arguments, pos_arguments }
}

/// What its jobs show as their text: the SQL, if the plan is no more than a query.
pub(crate) fn text_of(plan: &proto::Plan) -> String {
    let mut rows = match &plan.op_type {
        Some(OpType::Root(rows)) => Some(rows),
        Some(OpType::Command(proto::Command {
            command_type: Some(CommandType::WriteOperation(it)),
        })) => it.input.as_ref(),
        _ => None,
    };
    loop {
        rows = match rows.and_then(|it| it.rel_type.as_ref()) {
            Some(RelType::Sql(sql)) => return sql.query.clone(),
            Some(RelType::ShowString(it)) => it.input.as_deref(),
            Some(RelType::Limit(it)) => it.input.as_deref(),
            Some(RelType::WithRelations(it)) => it.root.as_deref(),
            _ => return "-- a DataFrame".into(),
        };
    }
}

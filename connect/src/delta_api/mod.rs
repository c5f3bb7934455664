//! Delta's Python API, whose client sends messages of its own inside Spark's, and `df.mergeInto`.
//!
//! - `messages`: those messages. `changes`: the calls that change rows. `creation`: a table's builder.

mod changes;
mod creation;
mod messages;

use std::path::Path;

use batchctl_job::Format;
use batchctl_sql::plan::{Expression, Position, Relation};
use batchctl_sql::syntax::{Optimize, Retention, Travel, UpkeepAction};
use bytes::Bytes;

pub(crate) use self::changes::merge_into;
use self::messages::{CommandKind, DeltaCommand, DeltaRelation, DeltaTable, RelationKind};
use crate::error::{Error, Exception, Result, required};
use crate::request::Request;
use crate::statements::answers::Answer;
use crate::statements::{self, Target, upkeep};
use crate::{proto, wire};

/// Decodes Spark's messages within Delta's.
pub(crate) trait Decode {
    fn request(&self) -> &Request;
    fn rows(&self, message: &proto::Relation) -> Result<Relation>;
    fn value(&self, message: &proto::Expression) -> Result<Expression>;
}

/// A message in the field `extension` of one of Spark's.
#[derive(Clone, Copy)]
pub(crate) struct Extension<'a> {
    pub type_url: &'a str,
    pub value: &'a [u8],
}

impl Extension<'_> {
    fn decode<M: prost::Message + Default>(self, name: &str) -> Result<M> {
        match self.type_url.rsplit('/').next() == Some(name) {
            true => wire::decode_deep(Bytes::copy_from_slice(self.value)),
            false => Err(Error::unsupported(format!("the extension {}", self.type_url))),
        }
    }

    fn relation(self) -> Result<RelationKind> {
        let message: DeltaRelation = self.decode("delta.connect.DeltaRelation")?;
        message.kind.ok_or_else(|| Error::unsupported("this call of DeltaTable"))
    }
}

/// A DataFrame within any plan. A plan may be decoded many times, so it must change nothing.
pub(crate) fn read(request: &Request, extension: Extension) -> Result<Relation> {
    report(request, extension.relation()?)
}

/// A DataFrame that is a whole plan to execute, which is how the client changes a table.
pub(crate) fn execute(decoder: &impl Decode, extension: Extension) -> Result<Relation> {
    let request = decoder.request();
    match extension.relation()? {
        RelationKind::Delete(it) => changes::delete(decoder, &it),
        RelationKind::Update(it) => changes::update(decoder, &it),
        RelationKind::Merge(it) => changes::merge(decoder, &it),
        RelationKind::Restore(it) => {
            let time = |text| Travel::Timestamp(Expression::literal(text, Position::NOWHERE));
            let travel = it.version.map(Travel::Version).or(it.timestamp.map(time));
            let travel = travel.ok_or_else(|| missing("version or timestamp"))?;
            upkeep::apply(request, &table(request, &it.table)?, UpkeepAction::Restore(travel))
        }
        RelationKind::Optimize(it) => {
            // A filter may end in a comment.
            let filters = Vec::from_iter(it.partition_filters.iter().map(|it| format!("({it}\n)")));
            let filter = (!filters.is_empty()).then(|| filters.join(" and "));
            let optimize = Optimize { filter, zorder_by: it.zorder_columns, ..Optimize::default() };
            upkeep::apply(request, &table(request, &it.table)?, UpkeepAction::Optimize(optimize))
        }
        other => report(request, other),
    }
}

fn report(request: &Request, kind: RelationKind) -> Result<Relation> {
    let describe = |of, action| upkeep::apply(request, &table(request, of)?, action);
    match &kind {
        RelationKind::Scan(it) => Ok(table(request, &it.table)?.rows),
        RelationKind::History(it) => describe(&it.table, UpkeepAction::History { limit: None }),
        RelationKind::Detail(it) => describe(&it.table, UpkeepAction::Detail),
        RelationKind::IsDeltaTable(it) => {
            Answer::default().flags("value", [is_delta_table(Path::new(&it.path))?]).finish()
        }
        RelationKind::Convert(_) => Err(Error::unsupported("convertToDelta")),
        _ => Err(Error::unsupported("a change to a Delta table within another DataFrame")),
    }
}

pub(crate) fn command(request: &Request, extension: Extension) -> Result<()> {
    let message: DeltaCommand = extension.decode("delta.connect.DeltaCommand")?;
    Err(Error::unsupported(match message.kind {
        Some(CommandKind::Create(it)) => return creation::create(request, &it),
        Some(CommandKind::Vacuum(it)) => {
            let keeps = it.retention_hours.map_or(Retention::Default, Retention::Hours);
            let action = UpkeepAction::Vacuum { keeps, is_dry_run: false };
            return upkeep::apply(request, &table(request, &it.table)?, action).map(drop);
        }
        Some(CommandKind::Clone(_)) => "cloning a Delta table",
        Some(CommandKind::UpgradeProtocol(_)) => "upgradeTableProtocol",
        Some(CommandKind::Generate(_)) => "DeltaTable.generate",
        Some(CommandKind::AddFeature(_)) => "addFeatureSupport",
        Some(CommandKind::DropFeature(_)) => "dropFeatureSupport",
        None => "this call of DeltaTable",
    }))
}

fn is_delta_table(path: &Path) -> Result<bool> {
    let path = batchctl_job::engine::absolute(path)?;
    Ok(batchctl_tables::describe(&path)?.is_some_and(|it| it.format == Format::Delta))
}

fn table(request: &Request, message: &Option<DeltaTable>) -> Result<Target> {
    let not_delta = |name: &str| {
        let error = Exception::Analysis.because(format!("`{name}` is not a Delta table"));
        error.with_condition("DELTA_MISSING_DELTA_TABLE")
    };
    match required(message, "table")? {
        DeltaTable { path: Some(it), .. } if !is_delta_table(Path::new(&it.path))? => {
            Err(not_delta(&it.path))
        }
        DeltaTable { path: Some(it), .. } => {
            Target::at(request, Path::new(&it.path), Some(Format::Delta))
        }
        DeltaTable { name: Some(name), .. } => {
            let table = Target::named(request, &statements::parse_name(name)?)?;
            if table.format == Format::Delta { Ok(table) } else { Err(not_delta(name)) }
        }
        _ => Err(missing("path or name")),
    }
}

fn missing(what: &str) -> Error {
    Exception::IllegalArgument.because(format!("the request has no {what}"))
}

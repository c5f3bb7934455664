//! `spark.sql`, views and the catalog.
//!
//! - `commands`: what each statement does. `catalog`: what each call of `spark.catalog` does.
//! - `listings`: the names of what there is. `answers`: the few rows that answer a statement.
//! - `views`: creating, dropping and caching them. `binder`: what the names in a text stand for.
//! - `definitions`: tables, permanent views and databases. `target`: the table that a statement changes.
//! - `changes`: `MERGE`, `UPDATE` and `DELETE`. `upkeep`: `ALTER TABLE`, `OPTIMIZE` and their kin.
//! - `names`: what a name means. `variables`: `${key}` in a text.

pub(crate) mod answers;
mod binder;
mod catalog;
pub(crate) mod changes;
mod commands;
mod definitions;
mod listings;
mod names;
mod target;
pub(crate) mod upkeep;
mod variables;
mod views;

use std::collections::HashMap;

use batchctl_sql::plan::{Expression, ExpressionKind, Relation};
use batchctl_sql::syntax::{self, Command, Travel};

use self::binder::Binder;
pub(crate) use self::catalog::catalog;
pub(crate) use self::definitions::databases::complete_call;
pub(crate) use self::definitions::writers::{write, write_to};
pub(crate) use self::names::parse as parse_name;
pub(crate) use self::target::Target;
pub(crate) use self::views::create_view;
use crate::error::Result;
pub(crate) use crate::files::as_of;
use crate::proto::expression::literal::LiteralType;
use crate::proto::expression::{ExprType, Literal};
use crate::proto::relation::RelType;
use crate::request::Request;
pub(crate) use crate::session::views::Arguments;
use crate::session::views::Pin;
use crate::{files, proto};

/// The argument that has the id of a query's pin. No `:name` can spell it.
const PIN_ARGUMENT: &str = "#pin";

pub(crate) enum Outcome {
    /// Nothing has been run.
    Query(Relation),
    /// The statement has been carried out, and these are its few rows.
    Done(Relation),
}

pub(crate) fn sql(request: &Request, text: &str, arguments: &Arguments) -> Result<Outcome> {
    if let Some(ExpressionKind::Literal(id)) = arguments.named.get(PIN_ARGUMENT).map(|it| &*it.kind)
        && let Some(query) = request.session.views.pinned(&Pin::Query(id.to_string()))
    {
        return Ok(Outcome::Query(query));
    }
    let text = match arguments.script {
        Some(_) => text.to_owned(),
        None => variables::substituted(request, text)?,
    };
    let binder = Binder::new(request);
    match binder.parse(arguments, |it| syntax::parse_command(&text, it))? {
        (Command::Query(query), _) => Ok(Outcome::Query(query)),
        (command, uses) => {
            let statement = views::Statement { text, arguments, uses };
            commands::run(&binder, command, statement).map(Outcome::Done)
        }
    }
}

/// Marks the `reply` to `spark.sql`, so that it means `query` even after its views are replaced.
pub(crate) fn pin(request: &Request, query: Relation, reply: &mut proto::Relation) {
    let reply = match &mut reply.rel_type {
        Some(RelType::Sql(sql)) => sql,
        Some(RelType::WithRelations(with)) => {
            return with.root.iter_mut().for_each(|root| pin(request, query.clone(), root));
        }
        _ => return,
    };
    let id = uuid::Uuid::new_v4().to_string();
    request.session.views.pin(Pin::Query(id.clone()), query);
    let id = Literal { literal_type: Some(LiteralType::String(id)), ..Default::default() };
    let id = proto::Expression { expr_type: Some(ExprType::Literal(id)), ..Default::default() };
    reply.named_arguments.insert(PIN_ARGUMENT.into(), id);
}

/// The text of `F.expr`. It may have an alias, and may use views and registered functions.
pub(crate) fn expression(request: &Request, text: &str) -> Result<Expression> {
    let text = variables::substituted(request, text)?;
    Ok(Binder::new(request).parse(&Arguments::default(), |it| syntax::parse_item(&text, it))?.0)
}

pub(crate) fn table(request: &Request, name: &str) -> Result<Relation> {
    views::rows(request, &names::parse(name)?)
}

/// `spark.table`, which goes on reading the same view or table. `frame` is the id of its DataFrame.
pub(crate) fn pinned_table(
    request: &Request,
    name: &str,
    options: &HashMap<String, String>,
    frame: Option<i64>,
) -> Result<Relation> {
    let pin = frame.map(|it| Pin::Table(it, name.into(), options.clone()));
    if let Some(rows) = pin.as_ref().and_then(|it| request.session.views.pinned(it)) {
        return Ok(rows);
    }
    let mut as_of = files::in_table_options(request, options)?;
    let mut bare = name;
    if let Some((before, suffix)) = name.rsplit_once('@').filter(|_| as_of.is_none())
        && let Some(travel) = Travel::of_suffix(suffix)
    {
        (bare, as_of) = (before, Some(files::as_of(request, &travel)?));
    }
    let (parts, arguments) = (names::parse(bare)?, Arguments::default());
    let rows = Binder::new(request).table(&parts, as_of, &arguments, &mut Default::default())?;
    pin.into_iter().for_each(|pin| request.session.views.pin(pin, rows.clone()));
    Ok(rows)
}

/// `spark.read`, of paths or of the name that Iceberg takes for one.
pub(crate) fn read(
    request: &Request,
    source: &proto::read::DataSource,
    frame: Option<i64>,
) -> Result<Relation> {
    match &source.paths[..] {
        [name]
            if source.schema().is_empty()
                && names::is_table_name(request, source.format.as_deref(), name) =>
        {
            pinned_table(request, name, &source.options, frame)
        }
        _ => files::read(request, source, frame),
    }
}

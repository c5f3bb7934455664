//! What is refused before a script's first statement runs.

use std::collections::{BTreeMap, HashMap};

use batchctl_client::Failure;
use batchctl_engine::planning_failure;
use batchctl_job::engine::{Settings as JobSettings, fold_case, invalid};
use batchctl_sql::syntax::{ChangeVerb, ScriptStatement, StatementKind};

use super::Script;
use crate::session::settings::Settings;
use crate::session::writes::MAX_KEY_BYTES;

/// The settings that change what a query means, each with our own name for it.
const MEANINGS: [(&str, &str); 4] = [
    ("spark.sql.ansi.enabled", "sql.ansi"),
    ("spark.sql.mapKeyDedupPolicy", "spark.sql.mapKeyDedupPolicy"),
    ("spark.sql.session.timeZone", "sql.time_zone"),
    ("sql.null_order", "sql.null_order"),
];

/// A script may write these in any case, and a session knows one.
const OTHER_KEYS: [&str; 5] = [
    "spark.databricks.delta.retentionDurationCheck.enabled",
    "spark.databricks.delta.schema.autoMerge.enabled",
    "spark.sql.defaultCatalog",
    "spark.sql.sources.default",
    "spark.sql.sources.partitionOverwriteMode",
];

/// The key as a session spells it.
pub(super) fn spelling(key: &str) -> String {
    let mut known = MEANINGS.into_iter().chain(OTHER_KEYS.map(|it| (it, it)));
    match known.find(|it| key.eq_ignore_ascii_case(it.0) || key.eq_ignore_ascii_case(it.1)) {
        Some((known, _)) => known.into(),
        None if key.starts_with("spark.") => key.into(),
        None => fold_case(key),
    }
}

fn refuse(statement: &ScriptStatement, message: impl std::fmt::Display) -> Failure {
    planning_failure(statement.whole.start.error(message))
}

pub(super) fn check(script: &Script) -> Result<(), Failure> {
    use StatementKind::{DropViews, Query, Set, View};
    check_settings(script)?;
    let kinds = || script.statements.iter().map(|it| &it.kind);
    if !script.is_one_job() {
        check_views_are_read(&script.statements)?;
    }
    if kinds().all(|it| matches!(it, Set { .. } | View(..) | DropViews { .. })) {
        return Err(invalid("there is no query in the SQL"));
    }
    let last = kinds().rfind(|it| !matches!(it, DropViews { .. }));
    match script.output.is_some() && !matches!(last, Some(Query)) {
        true => Err(invalid(
            "--output takes the rows of a script's last statement, which must be a query",
        )),
        false => Ok(()),
    }
}

/// A view keeps the meaning that it had when it was created, and a job has only one.
fn check_settings(script: &Script) -> Result<(), Failure> {
    let settings = Settings::starting_with(&script.settings).map_err(super::failure)?;
    let meaning = || BTreeMap::from(MEANINGS.map(|(key, name)| (name, settings.get(key))));
    let mut views = HashMap::<String, BTreeMap<_, _>>::new();
    for statement in &script.statements {
        let now = meaning();
        for name in statement.reads.iter().filter(|it| it.len() == 1).flatten() {
            let mut then = views.get(&fold_case(name)).into_iter().flatten();
            if let Some((key, _)) = then.find(|(key, value)| now[*key] != **value) {
                let message = format!(
                    "reading the view {name} under another {key} than it was created with is not supported here; SET that before the view"
                );
                return Err(refuse(statement, message));
            }
        }
        match &statement.kind {
            StatementKind::Set { key, value } => {
                set(&settings, key, value).map_err(|it| refuse(statement, it))?;
            }
            StatementKind::Reset(key) => reset(&settings, key.as_deref()),
            StatementKind::View(view, _) => drop(views.insert(fold_case(&view.name), now)),
            StatementKind::DropViews { names, .. } => {
                names.iter().for_each(|it| drop(views.remove(&fold_case(it))));
            }
            _ => {}
        }
    }
    Ok(())
}

pub(super) fn set(settings: &Settings, key: &str, value: &str) -> Result<(), String> {
    let key = spelling(key);
    if !key.starts_with("spark.") {
        JobSettings::default().set(&key, value)?;
        if !key.starts_with("sql.") {
            return Err(format!("{key} holds for the whole job; give it with --set"));
        }
    }
    settings.set(&key, value).map_err(|it| it.message)
}

pub(super) fn reset(settings: &Settings, key: Option<&str>) {
    match key {
        Some(key) => settings.unset(&spelling(key)),
        None => settings.all().iter().for_each(|(key, _)| settings.unset(key)),
    }
}

/// In Spark, a view that is not `TEMPORARY` is kept. One that nothing reads must be meant so.
fn check_views_are_read(statements: &[ScriptStatement]) -> Result<(), Failure> {
    let mut unread = BTreeMap::new();
    for statement in statements {
        let is_report = matches!(statement.kind, StatementKind::Report);
        let described = statement.words.split(' ').filter(|_| is_report);
        let read = statement.reads.iter().filter(|it| it.len() == 1).flatten().map(String::as_str);
        read.chain(described).for_each(|name| _ = unread.remove(&fold_case(name)));
        if let StatementKind::View(view, _) = &statement.kind
            && !view.is_temporary
        {
            unread.insert(fold_case(&view.name), statement);
        }
    }
    unread.pop_first().map_or(Ok(()), |(name, statement)| {
        let message = format!(
            "no query reads the view {name}, which ends with its script; to keep it, name its database too, as in default.{name}"
        );
        Err(refuse(statement, message))
    })
}

pub(super) fn check_key(script: &Script, key: &str) -> Result<(), Failure> {
    let renames = |it: &&ScriptStatement| {
        matches!(it.kind, StatementKind::Change { verb: ChangeVerb::Rename, .. })
    };
    let changes = |it: &ScriptStatement| matches!(it.kind, StatementKind::Change { .. });
    if key.len() > MAX_KEY_BYTES {
        Err(invalid(format!("the --id of such a script must have 1 to {MAX_KEY_BYTES} bytes")))
    } else if let Some(statement) = script.statements.iter().find(renames) {
        Err(refuse(
            statement,
            "RENAME TO is not supported with --id, since it leaves no record for a rerun; use CREATE OR REPLACE TABLE",
        ))
    } else if script.output.is_none() && !script.statements.iter().any(changes) {
        Err(invalid("--id needs an --output, or a statement that changes a table"))
    } else {
        Ok(())
    }
}

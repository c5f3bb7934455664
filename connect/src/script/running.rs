//! Running each statement of a script.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use batchctl_client::{JobError, ResultSink};
use batchctl_job::JobSpec;
use batchctl_job::engine::fold_case;
use batchctl_sql::plan::{Relation, RelationKind};
use batchctl_sql::syntax::{
    ChangeVerb, Excerpt, ScriptPlace, ScriptStatement, StatementKind, ViewHead,
};

use super::rerun::Rerun;
use super::{Console, Script, ScriptError, checks, failure};
use crate::error::{Error, Exception, Result};
use crate::request::Request;
use crate::statements::{self, Arguments, Outcome};
use crate::{proto, stored};

/// What a statement that drops or creates something says if it has been run before.
const ALREADY_GONE: [&str; 2] = ["TABLE_OR_VIEW_NOT_FOUND", "SCHEMA_NOT_FOUND"];
const ALREADY_THERE: [&str; 1] = ["SCHEMA_ALREADY_EXISTS"];

const SHOWN_CHARS: usize = 60;

pub(super) struct Runner<'a> {
    pub script: &'a Script,
    pub request: Request,
    current: Option<&'a ScriptStatement>,
    /// The views among the skipped statements that cannot be created any more, and why.
    broken_views: HashMap<String, Error>,
}

impl<'a> Runner<'a> {
    pub(super) fn new(script: &'a Script, request: Request) -> Self {
        Self { script, request, current: None, broken_views: HashMap::new() }
    }

    pub(super) fn only_job(&mut self) -> Result<JobSpec> {
        let script = self.script;
        for statement in &script.statements {
            self.begin(statement)?;
            if let StatementKind::Query = statement.kind {
                let rows = self.rows(&statement.whole)?;
                self.request.text = script.spec.text();
                return self.request.spec(&rows, script.output.clone());
            }
            self.prepare(statement)?;
        }
        Err(Exception::Analysis.because("there is no query in the SQL"))
    }

    pub(super) fn all(&mut self, rerun: Option<&Rerun>, console: &impl Console) -> Result<()> {
        let session = self.request.session.clone();
        let state = session.script.as_ref();
        let skipped = rerun.map_or(0, |it| it.done);
        // A statement that commits nothing may have been run after the last that left a record.
        let mut may_be_done = skipped > 0;
        for (place, statement) in self.script.statements.iter().enumerate() {
            let key = rerun.and_then(|it| it.keys[place].as_ref());
            if place < skipped && rerun.is_none_or(|it| it.unfinished != Some(place)) {
                self.skip(statement, key.is_some(), console)?;
                continue;
            }
            self.begin(statement)?;
            state.iter().for_each(|it| *it.key.lock() = key.cloned());
            match self.execute(place, statement, console) {
                Err(error) if may_be_done && shows_it_is_done(statement, &error) => {}
                outcome => {
                    outcome?;
                    may_be_done &= key.is_none() || place < skipped;
                }
            }
            if let Some(unused) = state.and_then(|it| it.key.lock().take()) {
                Rerun::record(&self.request, &unused)?;
            }
        }
        Ok(())
    }

    pub(super) fn begin(&mut self, statement: &'a ScriptStatement) -> Result<()> {
        (self.current, self.request.text) = (Some(statement), statement.whole.text.clone());
        if self.request.cancelled.is_cancelled() {
            return Err(Error::cancelled());
        }
        let mut names = statement.reads.iter().filter(|it| it.len() == 1).flatten();
        let broken = names.find_map(|it| self.broken_views.get(&fold_case(it))).cloned();
        broken.map_or(Ok(()), Err)
    }

    /// The later statements still need the settings and the views of those that are done.
    fn skip(
        &mut self,
        statement: &'a ScriptStatement,
        has_key: bool,
        console: &impl Console,
    ) -> Result<()> {
        let view = match &statement.kind {
            StatementKind::View(ViewHead { name, .. }, _)
            | StatementKind::Session { view: Some(name) } => Some(fold_case(name)),
            StatementKind::Query | StatementKind::Report | StatementKind::Change { .. } => {
                if has_key {
                    console.note(&format!("skipping {}", place_of(statement)));
                }
                return Ok(());
            }
            _ => None,
        };
        match (self.begin(statement).and_then(|()| self.prepare(statement)), view) {
            (Ok(()), view) => view.iter().for_each(|it| drop(self.broken_views.remove(it))),
            (Err(error), Some(view)) => drop(self.broken_views.insert(view, error)),
            // Such as caching a table that has been dropped since.
            (Err(_), None) if matches!(statement.kind, StatementKind::Session { .. }) => {}
            (Err(error), None) => return Err(error),
        }
        Ok(())
    }

    fn execute(
        &mut self,
        place: usize,
        statement: &ScriptStatement,
        console: &impl Console,
    ) -> Result<()> {
        match (&statement.kind, self.script.output.clone()) {
            (StatementKind::Query, Some(sink)) if self.script.writes_output(place) => {
                self.request.write(&self.rows(&statement.whole)?, sink)
            }
            (StatementKind::Query | StatementKind::Report, _) => {
                self.print(&self.rows(&statement.whole)?, console)
            }
            _ => self.prepare(statement),
        }
    }

    /// Runs a statement whose rows are not wanted.
    pub(super) fn prepare(&mut self, statement: &ScriptStatement) -> Result<()> {
        let session = self.request.session.clone();
        match &statement.kind {
            StatementKind::Set { key, value } => checks::set(&session.settings, key, value)
                .map_err(|it| Exception::IllegalArgument.because(it))?,
            StatementKind::Reset(key) => checks::reset(&session.settings, key.as_deref()),
            StatementKind::View(head, query) => self.create_view(head, query)?,
            StatementKind::DropViews { names, .. } => {
                for name in names.iter().map(|it| fold_case(it)) {
                    self.broken_views.remove(&name);
                    session
                        .views
                        .remove(&name)
                        .inspect(|it| stored::unpersist(&self.request, &it.rows()));
                }
            }
            _ => drop(self.rows(&statement.whole)?),
        }
        Ok(())
    }

    /// As in a script that is one job, its names keep standing for what they do now.
    fn create_view(&mut self, head: &ViewHead, query: &Excerpt) -> Result<()> {
        let name = fold_case(&head.name);
        let is_taken =
            self.request.session.views.get(&name).is_some() || self.script.spec.has_table(&name);
        if is_taken && !head.replaces {
            let message = format!("there is already a table or view named {name}");
            return if head.if_absent { Ok(()) } else { Err(Exception::Analysis.because(message)) };
        }
        let (input, columns) = (self.rows(query)?, head.columns.clone());
        let rows = Relation::new(RelationKind::Alias { input, name: None, columns }, query.start);
        let command = proto::CreateDataFrameViewCommand {
            name: format!("`{}`", name.replace('`', "``")),
            replace: true,
            ..Default::default()
        };
        statements::create_view(&self.request, &command, rows)?;
        self.broken_views.remove(&name);
        Ok(())
    }

    fn rows(&self, Excerpt { text, start }: &Excerpt) -> Result<Relation> {
        let place = ScriptPlace { params: self.script.spec.params.clone(), start: *start };
        let arguments = Arguments { script: Some(Arc::new(place)), ..Arguments::default() };
        let (Outcome::Query(rows) | Outcome::Done(rows)) =
            statements::sql(&self.request, text, &arguments)?;
        Ok(rows)
    }

    fn print(&self, rows: &Relation, console: &impl Console) -> Result<()> {
        let (request, mut sink) = (&self.request, console.rows());
        let has_times =
            |batch: &RecordBatch| batch.columns().iter().any(|it| it.data_type().is_temporal());
        // A job gives instants in the script's time zone.
        match stored::local_batches(rows).filter(|it| !it.iter().any(has_times)) {
            Some(batches) => {
                let field = |it: batchctl_sql::plan::Column| {
                    Field::new(it.name, it.of_type.data_type, true)
                };
                let schema = Arc::new(Schema::new(Vec::from_iter(
                    request.columns(rows)?.into_iter().map(field),
                )));
                sink.begin(schema.clone())?;
                for batch in batches {
                    request.wait(sink.write(crate::results::cast_batch(&batch, &schema)?))??;
                }
                sink.finish()?;
            }
            None => request.read_into(rows, &mut sink)?,
        }
        Ok(request.wait(console.print(sink))??)
    }

    pub(super) fn blame(&self, error: Error) -> ScriptError {
        let lost = self.request.session.script.as_ref().and_then(|it| it.lost_job.lock().take());
        ScriptError {
            cause: Box::new(lost.unwrap_or_else(|| JobError::Failed(failure(error)))),
            place: self.current.map(place_of),
        }
    }
}

fn shows_it_is_done(statement: &ScriptStatement, error: &Error) -> bool {
    let conditions: &[&str] = match statement.kind {
        StatementKind::Change { verb: ChangeVerb::Drop, .. } => &ALREADY_GONE,
        StatementKind::Change { .. } => &ALREADY_THERE,
        _ => &[],
    };
    error.condition.is_some_and(|it| conditions.contains(&it))
}

pub(super) fn place_of(statement: &ScriptStatement) -> String {
    let words = statement.whole.text.split_whitespace().take(SHOWN_CHARS);
    let text = Vec::from_iter(words).join(" ");
    let more = if text.chars().count() > SHOWN_CHARS { "..." } else { "" };
    format!("the statement at line {}: {text:.SHOWN_CHARS$}{more}", statement.whole.start.line)
}

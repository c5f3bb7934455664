//! What the names in a text stand for. A view's plan is made once and then shared, until a view or
//! a function that its text names becomes another.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use batchctl_job::engine::{AsOf, absolute, fold_case};
use batchctl_sql::plan::{
    Call, Column, Definition, Expression, ExpressionKind, Position, PythonFunction, Relation,
    RelationKind, Semantics, Step,
};
use batchctl_sql::syntax::{self, Command, Environment, Parameter, ScriptPlace, Travel, ViewRows};
use batchctl_tables::{CatalogEntry, FullName, has_log, metadata_table};
use datafusion::common::ScalarValue;

use super::answers::Answer;
use super::definitions;
use super::names::{self, Meaning, invalid};
use super::target::{Target, plain_rows};
use crate::error::{Error, Exception, Result};
use crate::request::Request;
use crate::session::views::{Arguments, Binding, EntryState, Origin, Uses, View, ViewName};
use crate::{files, proto, stored};

/// It looks each view up once, so all of one text sees the same.
pub(super) struct Binder<'a> {
    pub request: &'a Request,
    /// A view has `None` while those that it reads are looked up.
    seen: RefCell<BTreeMap<ViewName, Option<Relation>>>,
    /// The same for what catalogs have, by full name.
    entries: RefCell<BTreeMap<Vec<String>, Option<Relation>>>,
    /// Each view stands for its columns alone, and no file is opened.
    is_dry: bool,
}

impl<'a> Binder<'a> {
    pub(super) fn new(request: &'a Request) -> Self {
        Self { request, seen: RefCell::default(), entries: RefCell::default(), is_dry: false }
    }

    pub(super) fn parse<T>(
        &self,
        arguments: &Arguments,
        parse: impl FnOnce(&dyn Environment) -> datafusion::common::Result<T>,
    ) -> Result<(T, Uses)> {
        let text = Text { binder: self, arguments, uses: RefCell::default(), error: None.into() };
        let parsed = parse(&text).map_err(names::syntax_error)?;
        text.error.into_inner().map_or(Ok((parsed, text.uses.into_inner())), Err)
    }

    /// Whether a text has read this view, if only through others.
    pub(super) fn has_read(&self, name: &ViewName) -> bool {
        self.seen.borrow().contains_key(name)
    }

    /// The same for a table or a view of a catalog.
    pub(super) fn has_read_entry(&self, name: &FullName) -> bool {
        self.entries.borrow().contains_key(&name.parts())
    }

    pub(super) fn table(
        &self,
        parts: &[String],
        as_of: Option<AsOf>,
        arguments: &Arguments,
        uses: &mut Uses,
    ) -> Result<Relation> {
        let (request, mut catalogs) = (self.request, names::catalogs(self.request)?);
        catalogs.current = arguments.home.clone().unwrap_or(catalogs.current);
        let meaning = match arguments.is_permanent {
            true => names::lasting_meaning(&catalogs, parts),
            false => names::meaning(request, &catalogs, parts),
        };
        // A REST catalog may take the table's name for a namespace that it cannot have.
        if meaning.is_err()
            && as_of.is_none()
            && let Some(rows) = self.metadata_table(parts, arguments, uses)?
        {
            return Ok(aliased(rows, parts.last().cloned(), Vec::new()));
        }
        let meaning = meaning?;
        let no_history = || names::has_no_history(&parts.join("."));
        let input = match meaning {
            Meaning::Temporary(_) | Meaning::Entry(_, CatalogEntry::View(_)) if as_of.is_some() => {
                return Err(no_history());
            }
            Meaning::Temporary(_) if self.is_dry => {
                let (_, view) = names::expect(request, parts)?;
                stored::rows(view.columns.iter().map(|it| it.0.clone()).collect(), &[])?
            }
            Meaning::Temporary(name) => {
                let rows = self.view(&name)?;
                uses.views.insert(name, rows.clone());
                rows
            }
            Meaning::Given(mut source) => {
                (uses.has_given_table, source.as_of) = (true, as_of.or(source.as_of));
                Definition::Source(*source).into_relation(&parts.join("."))
            }
            Meaning::Entry(name, entry) => {
                uses.entries.insert(name.parts());
                match as_of {
                    Some(_) => Target::rows_of(request, &name, &entry, as_of)?,
                    None => self.entry(&name, &entry)?,
                }
            }
            Meaning::Path(format, path) => {
                match (files::format_named(request, Some(&format))?, as_of) {
                    (format, None) => files::read_path(request, Path::new(&path), format, [])?,
                    (format, _) if !has_log(format) => return Err(no_history()),
                    (format, as_of) => {
                        let path = absolute(Path::new(&path))?;
                        files::expect_path(&path)?;
                        plain_rows(&path, format, as_of, &path.to_string_lossy())
                    }
                }
            }
        };
        Ok(aliased(input, parts.last().cloned(), Vec::new()))
    }

    /// The rows of a table about a table, if `parts` are those of one, such as `orders.snapshots`.
    fn metadata_table(
        &self,
        parts: &[String],
        arguments: &Arguments,
        uses: &mut Uses,
    ) -> Result<Option<Relation>> {
        let ([_, _, ..], [table @ .., name]) = (parts, parts) else { return Ok(None) };
        let table = self.table(table, None, arguments, uses);
        let Ok(table) = table.and_then(|it| Target::of(self.request, &it)) else { return Ok(None) };
        let Some(rows) = metadata_table(&table.path, &fold_case(name))? else { return Ok(None) };
        let columns = rows.schema_ref().fields().iter().zip(rows.columns());
        let answer = columns.fold(Answer::default(), |answer, (field, values)| {
            answer.column(field.name(), values.clone(), false)
        });
        answer.finish().map(Some)
    }

    #[recursive::recursive]
    fn entry(&self, name: &FullName, entry: &CatalogEntry) -> Result<Relation> {
        if let Some(seen) = self.entries.borrow().get(&name.parts()) {
            return seen.clone().ok_or_else(|| definitions::views::reads_itself(name));
        }
        self.entries.borrow_mut().insert(name.parts(), None);
        let rows = match entry {
            CatalogEntry::View(view) => definitions::views::rows(self, name, view),
            table => Target::rows_of(self.request, name, table, None),
        };
        match &rows {
            Ok(rows) => self.entries.borrow_mut().insert(name.parts(), Some(rows.clone())),
            Err(_) => self.entries.borrow_mut().remove(&name.parts()),
        };
        rows
    }

    /// What the entries that a text `uses` are like now. A log may gain a column under the same plan.
    pub(super) fn states(&self, uses: &Uses) -> Result<Vec<EntryState>> {
        let state = |parts: &Vec<String>| {
            let rows = self.table(parts, None, &Arguments::default(), &mut Uses::default())?;
            let columns =
                self.request.columns(&rows)?.into_iter().map(|it| (it.name, it.of_type.data_type));
            Ok(EntryState { rows: stored::fingerprint(&rows)?, columns: columns.collect() })
        };
        uses.entries.iter().map(state).collect()
    }

    #[recursive::recursive]
    pub(super) fn view(&self, name: &ViewName) -> Result<Relation> {
        if let Some(seen) = self.seen.borrow().get(name) {
            return seen.clone().ok_or_else(|| reads_itself(name));
        }
        let view = name.view(self.request).ok_or_else(|| names::not_found(&name.to_string()))?;
        self.seen.borrow_mut().insert(name.clone(), None);
        let rows = self.current(name, &view);
        match &rows {
            Ok(rows) => self.seen.borrow_mut().insert(name.clone(), Some(rows.clone())),
            Err(_) => self.seen.borrow_mut().remove(name),
        };
        rows
    }

    fn current(&self, name: &ViewName, view: &View) -> Result<Relation> {
        let binding = view.binding.lock().clone();
        let (uses, functions) = (&binding.uses, &self.request.session.functions);
        let mut is_current = uses.functions.iter().all(|(name, it)| functions.get(name) == *it);
        for (name, old) in &uses.views {
            is_current &= self.view(name)? == *old;
        }
        if !is_current || self.states(uses)? != uses.states {
            self.bind_again(name, view)?;
        }
        Ok(view.rows())
    }

    /// Parses a view's text anew. Its cache is of the old rows, so that goes.
    pub(super) fn bind_again(&self, name: &ViewName, view: &View) -> Result<()> {
        stored::unpersist(self.request, &view.rows());
        let Origin::Statement { text, arguments, selected } = &view.origin else { return Ok(()) };
        let (rows, mut uses) = self.definition(text, arguments)?;
        uses.states = self.states(&uses)?;
        let places =
            places_in(&self.columns(&rows, &uses, text, arguments)?, name, selected, view)?;
        let column = |place| Expression::new(ExpressionKind::Ordinal(place), Position::NOWHERE);
        let rows = rows.then(Step::Project(places.into_iter().map(column).collect()));
        let rows = aliased(rows, None, view.columns.iter().map(|it| it.0.name.clone()).collect());
        let mut current = view.binding.lock();
        *current = binding(name, rows, uses, current.semantics.clone());
        Ok(())
    }

    /// The rows of the view that `text` creates.
    fn definition(&self, text: &str, arguments: &Arguments) -> Result<(Relation, Uses)> {
        match self.parse(arguments, |it| syntax::parse_command(text, it))? {
            (Command::CreateView { view, .. }, uses) => Ok((self.rows_of(view.rows)?, uses)),
            (Command::Cache { query: Some(query), .. }, uses) => Ok((query, uses)),
            _ => Err(Exception::Runtime.because("the text of a view defines none")),
        }
    }

    /// The columns of `rows`, which `text` defines. The views that it reads are resolved only if
    /// their columns do not tell, or each link of a chain would cost as much as all before it.
    pub(super) fn columns(
        &self,
        rows: &Relation,
        uses: &Uses,
        text: &str,
        arguments: &Arguments,
    ) -> Result<Vec<Column>> {
        let dry = Self { is_dry: true, ..Self::new(self.request) };
        let describe = || self.request.columns(&dry.definition(text, arguments)?.0);
        match (!uses.views.is_empty()).then(describe) {
            Some(Ok(columns)) => Ok(columns),
            _ => self.request.columns(rows),
        }
    }

    pub(super) fn rows_of(&self, rows: ViewRows) -> Result<Relation> {
        match rows {
            ViewRows::Query { query, .. } => Ok(query),
            ViewRows::Files { format, options, schema } => {
                let (format, options) = (Some(format), options.into_iter().collect());
                let source =
                    proto::read::DataSource { format, options, schema, ..Default::default() };
                files::read(self.request, &source, None)
            }
        }
    }
}

pub(super) fn binding(
    name: &ViewName,
    rows: Relation,
    uses: Uses,
    semantics: Semantics,
) -> Arc<Binding> {
    let rows = Definition::View(rows.then(Step::Under(semantics.clone())));
    Arc::new(Binding { rows: rows.into_relation(&name.name), uses, semantics })
}

pub(super) fn aliased(input: Relation, name: Option<String>, columns: Vec<String>) -> Relation {
    RelationKind::Alias { input, name, columns }.into()
}

pub(super) fn reads_itself(name: &ViewName) -> Error {
    invalid("RECURSIVE_VIEW", format!("the view `{name}` would read itself"))
}

/// Where each of a view's columns is among those that its query has `now`.
fn places_in(
    now: &[Column],
    name: &ViewName,
    selected: &[String],
    view: &View,
) -> Result<Vec<usize>> {
    let place = |(own_place, wanted): (usize, &String)| {
        let is_it = |other: &String| fold_case(other) == fold_case(wanted);
        let namesakes_before = selected[..own_place].iter().filter(|it| is_it(it)).count();
        let found = now.iter().enumerate().filter(|(_, it)| is_it(&it.name)).nth(namesakes_before);
        let (problem, condition) = match found {
            Some((place, it)) if it.of_type == view.columns[own_place].0.of_type => {
                return Ok(place);
            }
            Some(_) => ("has another type", "CANNOT_UP_CAST_DATATYPE"),
            None => ("is gone", "INCOMPATIBLE_VIEW_SCHEMA_CHANGE"),
        };
        let message =
            format!("the column {wanted} of the view `{name}` {problem}; create the view again");
        Err(invalid(condition, message))
    };
    selected.iter().enumerate().map(place).collect()
}

/// One text, while it is parsed.
struct Text<'a> {
    binder: &'a Binder<'a>,
    arguments: &'a Arguments,
    uses: RefCell<Uses>,
    /// The first name that stood for nothing.
    error: RefCell<Option<Error>>,
}

impl Text<'_> {
    fn or_placeholder<T>(&self, found: Result<T>, placeholder: T) -> T {
        found.unwrap_or_else(|error| {
            self.error.borrow_mut().get_or_insert(error);
            placeholder
        })
    }
}

impl Environment for Text<'_> {
    fn table(&self, parts: &[String]) -> Relation {
        let is_meant = |name: &str| matches!(parts, [only] if only.eq_ignore_ascii_case(name));
        if let Some((name, rows)) = self.arguments.tables.iter().find(|(name, _)| is_meant(name)) {
            return aliased(rows.clone(), Some(name.clone()), Vec::new());
        }
        let found = self.binder.table(parts, None, self.arguments, &mut self.uses.borrow_mut());
        self.or_placeholder(found, RelationKind::OneRow.into())
    }

    fn earlier_table(&self, parts: &[String], travel: &Travel) -> Relation {
        let found = files::as_of(self.binder.request, travel).and_then(|it| {
            self.binder.table(parts, Some(it), self.arguments, &mut self.uses.borrow_mut())
        });
        self.or_placeholder(found, RelationKind::OneRow.into())
    }

    fn function(&self, name: &str) -> Option<Arc<PythonFunction>> {
        let function = self
            .binder
            .request
            .session
            .functions
            .get(name)
            .filter(|_| !self.arguments.is_permanent);
        self.uses.borrow_mut().functions.insert(name.into(), function.clone());
        function
    }

    fn complete_call(&self, call: &mut Call) {
        super::complete_call(self.binder.request, call);
    }

    fn script(&self) -> Option<&ScriptPlace> {
        self.arguments.script.as_deref()
    }

    fn parameter(&self, parameter: Parameter) -> Expression {
        let (value, name) = match parameter {
            Parameter::Named(name) => (self.arguments.named.get(name), format!(":{name}")),
            Parameter::Positional(place) => {
                (self.arguments.positional.get(place), format!("? number {}", place + 1))
            }
        };
        let is_constant = |it: &Expression| {
            matches!(
                *it.kind,
                ExpressionKind::Literal(_) | ExpressionKind::Call(_) | ExpressionKind::Cast { .. }
            )
        };
        let found = match value {
            Some(value) if value.parts().all(is_constant) => Ok(value.clone()),
            Some(_) => {
                Err(invalid("INVALID_SQL_ARG", format!("the parameter {name} must be a constant")))
            }
            None => Err(invalid(
                "UNBOUND_SQL_PARAMETER",
                format!("the parameter {name} has no value in `args`"),
            )),
        };
        self.or_placeholder(found, Expression::literal(ScalarValue::Null, Position::NOWHERE))
    }
}

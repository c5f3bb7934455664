//! Permanent views. The warehouse keeps a view's text, which is parsed whenever it is read.

use batchctl_job::engine::fold_case;
use batchctl_sql::plan::{Definition, Relation, Semantics, Step};
use batchctl_sql::syntax::{self, Command, CreateView, IfExists};
use batchctl_tables::{CatalogEntry, FullName, ViewRecord};

use super::columns::{self, StoredColumn};
use super::creation::already_exists;
use crate::error::{Error, Exception, Result};
use crate::files::plans::{alias, cast, check_names, ordinal};
use crate::session::views::{Arguments, Uses};
use crate::statements::binder::Binder;
use crate::statements::names::{self, invalid};
use crate::statements::views::check_arity;

pub(super) fn create(binder: &Binder, statement: CreateView, uses: &Uses) -> Result<()> {
    let CreateView { name, if_exists, columns: renamed, comment, properties, text, .. } = statement;
    let request = binder.request;
    let name = names::for_new(request, &name)?;
    let (shown, warehouse) = (name.to_string(), name.catalog().warehouse());
    let warehouse = warehouse.ok_or_else(|| Error::unsupported("a view in a REST catalog"))?;
    if uses.has_given_table
        || !uses.views.is_empty()
        || uses.functions.values().any(Option::is_some)
    {
        return Err(invalid(
            "INVALID_TEMP_OBJ_REFERENCE",
            format!(
                "the view `{shown}` would outlive a view, a table or a function of this session; make it TEMPORARY"
            ),
        ));
    }
    let (creator, replaces) = (super::creator(request, &shown)?, if_exists == IfExists::Replace);
    match name.find()? {
        Some(_) if if_exists == IfExists::Keep => return Ok(()),
        Some(_) if creator.is_some() && warehouse.creator(&name.table)? == creator => return Ok(()),
        Some(_) if !replaces => return Err(already_exists(&shown)),
        Some(CatalogEntry::View(_)) if binder.has_read_entry(&name) => {
            return Err(reads_itself(&name));
        }
        Some(CatalogEntry::View(_)) | None => {}
        Some(_) => {
            let message = format!("`{shown}` is a table, which no view can replace");
            return Err(invalid("EXPECT_VIEW_NOT_TABLE.NO_ALTERNATIVE", message));
        }
    }
    let home = request.session.catalogs.current(&request.session.settings);
    // It is parsed again as every reader will, with no parameters.
    let mut own = request.columns(&query(binder, &text, &home)?)?;
    let selected = Vec::from_iter(own.iter().map(|it| it.name.clone()));
    check_arity(&shown, renamed.len(), own.len())?;
    own.iter_mut().zip(&renamed).for_each(|(column, new)| column.name.clone_from(&new.0));
    check_names(own.iter().map(|it| &it.name))?;
    let mut own = Vec::from_iter(own.iter().map(StoredColumn::of));
    for (column, (_, comment)) in own.iter_mut().zip(renamed) {
        comment.into_iter().for_each(|it| column.json["metadata"]["comment"] = it.into());
    }
    let Semantics { time_zone, is_ansi } = request.semantics()?;
    let view = ViewRecord {
        time_zone,
        is_ansi,
        query: text,
        home,
        columns: columns::encode(&own),
        selected,
        comment,
        properties,
    };
    let is_done = warehouse.define_view(&name.table, &view, replaces, creator.as_deref())?;
    if is_done || if_exists == IfExists::Keep { Ok(()) } else { Err(already_exists(&shown)) }
}

pub(in crate::statements) fn reads_itself(name: &FullName) -> Error {
    invalid("RECURSIVE_VIEW", format!("the view `{name}` would read itself"))
}

fn query(binder: &Binder, text: &str, home: &[String]) -> Result<Relation> {
    let arguments =
        Arguments { home: Some(home.into()), is_permanent: true, ..Arguments::default() };
    match binder.parse(&arguments, |it| syntax::parse_command(text, it))?.0 {
        Command::Query(query) => Ok(query),
        _ => Err(Exception::Runtime.because("the text of a view is no query")),
    }
}

/// As in Spark, it keeps the columns that it was made with, which are found by name and then cast.
pub(in crate::statements) fn rows(
    binder: &Binder,
    name: &FullName,
    view: &ViewRecord,
) -> Result<Relation> {
    let semantics = Semantics { time_zone: view.time_zone.clone(), is_ansi: view.is_ansi };
    let rows = query(binder, &view.query, &view.home)?.then(Step::Under(semantics));
    let (now, mut values) = (binder.request.columns(&rows)?, Vec::new());
    for (own_place, (wanted, column)) in
        view.selected.iter().zip(columns::decode(&view.columns)?).enumerate()
    {
        let is_it = |other: &String| fold_case(other) == fold_case(wanted);
        let namesakes_before = view.selected[..own_place].iter().filter(|it| is_it(it)).count();
        let found = now.iter().enumerate().filter(|(_, it)| is_it(&it.name)).nth(namesakes_before);
        let Some((place, found)) = found else {
            let message =
                format!("the column {wanted} of the view `{name}` is gone; create the view again");
            return Err(invalid("INCOMPATIBLE_VIEW_SCHEMA_CHANGE", message));
        };
        let value = match found.of_type.data_type == column.data_type {
            true => ordinal(place),
            false => cast(ordinal(place), column.data_type),
        };
        values.push(alias(value, &column.name));
    }
    Ok(Definition::View(rows.then(Step::Project(values))).into_relation(&name.table.name))
}

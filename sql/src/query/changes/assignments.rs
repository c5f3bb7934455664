//! The values of a row that a clause writes, and the columns that the table gains for them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};
use batchctl_functions::Value;
use batchctl_functions::types::{self, element_of, entry_of, fields_of};
use batchctl_job::engine::{fold_case, unknown};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Expr, cast};

use super::casts::{Casting, expect_microseconds, place_in};
use crate::plan::{Assignment, Position};
use crate::query::QueryResolver;
use crate::query::rows::Attribute;
use crate::query::scope::{Scope, find_in};

/// A value for a column, or for a field within one.
pub(super) struct Assigned {
    path: Vec<String>,
    value: Value,
    at: Position,
}

impl Assigned {
    /// For the column that has the value's name.
    pub(super) fn by_name(value: Value) -> Self {
        Self { path: vec![value.name.clone()], value, at: Position::NOWHERE }
    }
}

/// A row of the table that is changed.
pub(super) struct TargetRow<'a> {
    resolver: &'a QueryResolver<'a>,
    casting: Casting,
    /// The columns that it has now.
    pub target: &'a [Attribute],
    /// Those that it has afterwards. They start with the same ones.
    pub columns: Fields,
    /// It may gain columns and fields.
    pub evolves: bool,
}

impl<'a> TargetRow<'a> {
    pub(super) fn new(
        resolver: &'a QueryResolver<'a>,
        target: &'a [Attribute],
        casting: Casting,
    ) -> Self {
        let field = |it: &Attribute| Field::new(&it.value.name, it.value.data_type.clone(), true);
        let columns = target.iter().map(field).collect();
        Self { resolver, casting, target, columns, evolves: false }
    }

    pub(super) fn assigned(&self, assignment: &Assignment, scope: Scope) -> Result<Assigned> {
        let Assignment { column, value } = assignment;
        let is_column = |name: &String| place_in(&self.columns, name).is_some();
        let is_table =
            |name: &String| self.target.iter().any(|it| it.table == Some(fold_case(name)));
        let path = match &column[..] {
            [table, rest @ ..] if !rest.is_empty() && is_table(table) => {
                if is_column(&rest[0]) || !is_column(table) { rest } else { column }
            }
            _ => column,
        };
        let (at, value) = (value.at, self.resolver.row_value(value, scope, "an assignment")?);
        Ok(Assigned { path: path.to_vec(), value, at })
    }

    /// What `*` stands for in an update, or else in an insert.
    pub(super) fn all_from(&self, source: &[Attribute], is_update: bool) -> Result<Vec<Assigned>> {
        let (own, theirs) = (self.target.iter(), source.iter().filter(|it| it.is_visible()));
        let new = theirs.filter(|it| place_in(&self.columns, &it.value.name).is_none());
        let mut all = Vec::new();
        for Attribute { value: Value { name, .. }, .. } in own.chain(new.filter(|_| self.evolves)) {
            match find_in(source, std::slice::from_ref(name))? {
                Some((value, _)) => all.push(Assigned::by_name(value)),
                None if self.evolves => {}
                None => return plan_err!("the source has no column {name}, which `*` needs"),
            }
        }
        let mut spread = Vec::new();
        for assigned in all {
            let place = place_in(&self.columns, &assigned.path[0]);
            match place.filter(|_| is_update && self.evolves) {
                Some(place) => {
                    self.spread(assigned, self.columns[place].data_type(), &mut spread)?
                }
                None => spread.push(assigned),
            }
        }
        Ok(spread)
    }

    /// A struct that lacks some fields of `old` is assigned field by field, so that those stay.
    fn spread(&self, whole: Assigned, old: &DataType, all: &mut Vec<Assigned>) -> Result<()> {
        let Some(old) = fields_of(old).filter(|_| lacks_fields(&whole.value.data_type, old)) else {
            all.push(whole);
            return Ok(());
        };
        let names = fields_of(&whole.value.data_type).into_iter().flatten().map(|it| it.name());
        for (name, value) in names.zip(self.resolver.fields(whole.value.clone(), whole.at)?) {
            let path = whole.path.iter().chain([name]).cloned().collect();
            let part = Assigned { path, value, at: whole.at };
            match place_in(old, name) {
                Some(place) => self.spread(part, old[place].data_type(), all)?,
                None => all.push(part),
            }
        }
        Ok(())
    }

    /// The folded names of the columns that get no value.
    pub(super) fn omitted_by(&self, all: &[Assigned]) -> Vec<String> {
        let names = self.target.iter().map(|it| it.folded_name.clone());
        names.filter(|name| all.iter().all(|it| fold_case(&it.path[0]) != *name)).collect()
    }

    /// Adds the columns and the fields that it needs. Fails if the table lacks one and may not evolve.
    pub(super) fn make_room_for(&mut self, assigned: &Assigned) -> Result<()> {
        let columns = self.with_room(&self.columns, assigned, 0);
        self.columns = columns.map_err(|it| assigned.at.blame(it))?;
        Ok(())
    }

    fn with_room(&self, fields: &Fields, assigned: &Assigned, depth: usize) -> Result<Fields> {
        let (Assigned { path, value, .. }, mut all) = (assigned, fields.to_vec());
        let (name, is_last) = (&path[depth], depth + 1 == path.len());
        let Some(place) = place_in(fields, name) else {
            if !self.evolves || !is_last {
                let names = Vec::from_iter(fields.iter().map(|it| it.name()));
                let kind = if depth == 0 { "column" } else { "field" };
                return plan_err!("the table has no such {kind}: {}", unknown(kind, name, &names));
            }
            all.push(Arc::new(Field::new(name, types::canonical(&value.data_type), true)));
            return Ok(all.into());
        };
        let old = fields[place].data_type();
        let new = match fields_of(old) {
            _ if is_last && self.evolves => merged(old, &value.data_type),
            _ if is_last => return Ok(fields.clone()),
            Some(inner) => DataType::Struct(self.with_room(inner, assigned, depth + 1)?),
            None => {
                let (whole, path) = (path[..=depth].join("."), path.join("."));
                return plan_err!("{whole} is no struct, so {path} cannot be assigned");
            }
        };
        all[place] = Arc::new(Field::clone(&fields[place]).with_data_type(new));
        Ok(all.into())
    }

    /// One for each column. What is not assigned is as it was if it `keeps_old`, and else NULL.
    pub(super) fn values(&self, all: &[Assigned], keeps_old: bool) -> Result<Vec<Expr>> {
        let old = self.target.iter().filter(|_| keeps_old).map(|it| it.value.clone());
        let values = self.members(&self.columns, old.collect(), &Vec::from_iter(all), 0)?;
        // A NULL for text has the usual layout, which a partition column does not.
        let typed = |(value, field): (Value, &Arc<Field>)| match field.data_type() {
            own if *own == value.data_type => value.expr,
            own => cast(value.expr, own.clone()),
        };
        Ok(values.into_iter().zip(&self.columns).map(typed).collect())
    }

    /// `old` has a value for each of the first `fields`. The paths of `all` name one at `depth`.
    fn members(
        &self,
        fields: &Fields,
        old: Vec<Value>,
        all: &[&Assigned],
        depth: usize,
    ) -> Result<Vec<Value>> {
        let (context, mut old, mut members) = (&self.resolver.context, old.into_iter(), Vec::new());
        for field in fields {
            let (name, to, old) = (fold_case(field.name()), field.data_type(), old.next());
            let own = all.iter().copied().filter(|it| fold_case(&it.path[depth]) == name);
            let own = Vec::from_iter(own);
            let whole = own.iter().find(|it| it.path.len() == depth + 1);
            members.push(match (whole, &own[..], fields_of(to)) {
                (Some(Assigned { path, value, at }), [_], _) => {
                    let (name, casting) = (path.join("."), self.casting);
                    let stored = casting.apply(context, value.clone(), to, &name, self.evolves);
                    stored.map_err(|it| at.blame(it))?
                }
                (Some(Assigned { path, at, .. }), ..) => {
                    return Err(at.error(format!("{} is assigned twice", path.join("."))));
                }
                (None, [first, ..], Some(inner)) => {
                    expect_microseconds(to, field.name())?;
                    let old = old.map(|it| self.resolver.fields(it, first.at)).transpose()?;
                    let values = self.members(inner, old.unwrap_or_default(), &own, depth + 1)?;
                    let names = inner.iter().map(|it| Value::literal(it.name().as_str()));
                    let pairs = names.zip(values).flat_map(|(name, value)| [name, value]);
                    context.cast(context.call("named_struct", Vec::from_iter(pairs))?, to)?
                }
                (None, ..) => match old {
                    Some(old) => Casting::Assignment.apply(context, old, to, field.name(), true)?,
                    None => Value::null(to)?,
                },
            });
        }
        Ok(members)
    }
}

/// Whether both are structs, and `old` has a field that `new` lacks, at any depth of structs.
fn lacks_fields(new: &DataType, old: &DataType) -> bool {
    let Some((new, old)) = fields_of(new).zip(fields_of(old)) else { return false };
    old.iter().any(|it| {
        place_in(new, it.name()).is_none_or(|at| lacks_fields(new[at].data_type(), it.data_type()))
    })
}

/// `old`, with the fields that only `new` has after the others of their struct.
fn merged(old: &DataType, new: &DataType) -> DataType {
    let whole = if let Some((old, new)) = element_of(old).zip(element_of(new)) {
        types::array_of(merged(old, new))
    } else if let Some((old, new)) = entry_of(old).zip(entry_of(new)) {
        types::map_of(old.0.clone(), merged(old.1, new.1))
    } else if let Some((old, new)) = fields_of(old).zip(fields_of(new)) {
        let own = old.iter().map(|it| match place_in(new, it.name()) {
            Some(place) => (it.name(), merged(it.data_type(), new[place].data_type())),
            None => (it.name(), it.data_type().clone()),
        });
        let added = new.iter().filter(|it| place_in(old, it.name()).is_none());
        types::struct_of(own.chain(added.map(|it| (it.name(), types::canonical(it.data_type())))))
    } else {
        return old.clone();
    };
    if types::canonical(&whole) == types::canonical(old) { old.clone() } else { whole }
}

//! `df.na`: filling, dropping and replacing values.

use arrow::datatypes::DataType;
use batchctl_functions::types::{self, BOOLEAN, DOUBLE, STRING};
use batchctl_sql::plan::{Column, Expression, ExpressionKind, KnownOrder, Relation, Step};

use super::shorthand::{aliased, ascending, call, cast, literal, null_of, ordinal, star};
use super::{Decoder, literals, names};
use crate::error::{Error, Exception, Result, required};
use crate::proto;

impl Decoder<'_> {
    /// One value fills only the columns of its own kind. Each of several is cast to its column's type.
    pub(super) fn fill_missing(&self, message: &proto::NaFill) -> Result<Relation> {
        let input = self.input(&message.input)?;
        let columns = self.request.columns(&input)?;
        let values = message.values.iter().map(literals::decode).collect::<Result<Vec<_>>>()?;
        let changes = match &values[..] {
            [only] => {
                let places = self.places_of_kind(&input, &columns, &message.cols, only)?;
                places.into_iter().map(|it| (it, only.clone())).collect()
            }
            [_, _, ..] if values.len() == message.cols.len() => {
                let place = |name: &String| match self.place_of(&input, &columns, name)? {
                    Some(place) => Ok(place),
                    None => Err(Error::unsupported(format!("filling the field {name}"))),
                };
                let places = message.cols.iter().map(place).collect::<Result<Vec<_>>>()?;
                Vec::from_iter(places.into_iter().zip(values))
            }
            _ => {
                return Err(Exception::IllegalArgument
                    .because("fillna takes one value, or one for each of its columns"));
            }
        };
        let filled = |(place, value): (usize, Expression)| {
            let of_type = &columns[place].of_type;
            let own = match of_type.data_type.is_floating() {
                true => call("nanvl", [ordinal(place), null_of(&of_type.data_type)]),
                false => ordinal(place),
            };
            (place, call("coalesce", [own, cast(value, of_type.clone())]))
        };
        Ok(changed(input, &columns, changes.into_iter().map(filled)))
    }

    pub(super) fn drop_missing(&self, message: &proto::NaDrop) -> Result<Relation> {
        let mut arguments = vec![literal(message.min_non_nulls)];
        for name in &message.cols {
            arguments.push(names::column(name)?);
        }
        arguments.extend(message.cols.is_empty().then(star));
        Ok(self.input(&message.input)?.then(Step::Filter(call("frame.are_present", arguments))))
    }

    pub(super) fn replace(&self, message: &proto::NaReplace) -> Result<Relation> {
        let (input, mut pairs) = (self.input(&message.input)?, Vec::new());
        for pair in &message.replacements {
            let old = literals::decode(required(&pair.old_value, "value to replace")?)?;
            pairs.push((old, literals::decode(required(&pair.new_value, "replacement")?)?));
        }
        let Some((first, _)) = pairs.first() else { return Ok(input) };
        let columns = self.request.columns(&input)?;
        let named = if message.cols == ["*"] { &[] } else { &message.cols[..] };
        let places = self.places_of_kind(&input, &columns, named, first)?;
        let replaced = |place: usize| {
            let branches = pairs.iter().flat_map(|(old, new)| {
                let is_old = call("=", [ordinal(place), old.clone()]);
                [is_old, cast(new.clone(), columns[place].of_type.clone())]
            });
            (place, call("when", Vec::from_iter(branches.chain([ordinal(place)]))))
        };
        Ok(changed(input, &columns, places.into_iter().map(replaced)))
    }

    /// The columns that have the kind of `value`, among those that are `named` if any are.
    fn places_of_kind(
        &self,
        input: &Relation,
        columns: &[Column],
        named: &[String],
        value: &Expression,
    ) -> Result<Vec<usize>> {
        let kind = match &*value.kind {
            ExpressionKind::Literal(constant) => kind_of(&constant.data_type()),
            _ => None,
        };
        if kind.is_none() {
            return Err(Exception::IllegalArgument
                .because("fillna and replace take numbers, strings and booleans"));
        }
        let mut places = Vec::from_iter((0..columns.len()).filter(|_| named.is_empty()));
        for name in named {
            places.extend(self.place_of(input, columns, name)?);
        }
        places.retain(|it| kind_of(&columns[*it].of_type.data_type) == kind);
        Ok(places)
    }

    /// `None` for the field of a struct, which Spark leaves as it is.
    fn place_of(&self, input: &Relation, columns: &[Column], name: &str) -> Result<Option<usize>> {
        let parts = names::parts_of(name)?;
        if let [only] = &parts[..] {
            let place = names::find(columns, only)?;
            return place.map(Some).ok_or_else(|| names::no_such_column(columns, only));
        }
        self.columns_for(input, &[names::column(name)?])?;
        match (names::find(columns, &parts[0])?, &parts[1..]) {
            (None, [after_alias]) => names::find(columns, after_alias).or_else(|ambiguity| {
                self.place_among_namesakes(input, name)?.map(Some).ok_or(ambiguity)
            }),
            _ => Ok(None),
        }
    }

    /// The resolver tells the place of a column that rows are sorted by.
    fn place_among_namesakes(&self, input: &Relation, name: &str) -> Result<Option<usize>> {
        let sorted = input.clone().then(Step::Sort(vec![ascending(names::column(name)?)]));
        let Some(KnownOrder::By(keys)) = self.request.describe(&sorted)?.order else {
            return Ok(None);
        };
        Ok(keys.first().and_then(|it| match *it.key.kind {
            ExpressionKind::Ordinal(place) => Some(place),
            _ => None,
        }))
    }
}

/// All numbers are of one kind.
fn kind_of(data_type: &DataType) -> Option<DataType> {
    match types::canonical(data_type) {
        own @ (STRING | BOOLEAN) => Some(own),
        own => own.is_numeric().then_some(DOUBLE),
    }
}

/// `input`, with new values in some places.
fn changed(
    input: Relation,
    columns: &[Column],
    changes: impl Iterator<Item = (usize, Expression)>,
) -> Relation {
    let mut items = Vec::from_iter((0..columns.len()).map(ordinal));
    changes.for_each(|(place, value)| items[place] = aliased(value, &columns[place].name));
    input.then(Step::Project(items))
}

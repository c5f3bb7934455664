//! Tables whose files know a field by its id or by a name of their own, so that it can be renamed.
//!
//! A task gives the fields of each footer the table's names. All else then works as for any file,
//! so statistics skip rows and only the wanted fields of a struct are read.

use std::collections::HashSet;
use std::sync::Arc;

use batchctl_job::engine::fold_case;
use parquet::basic::{ConvertedType, Repetition};
use parquet::schema::types::{Type, TypePtr};
use serde::{Deserialize, Serialize};

use super::columns::nested_types;
use crate::Result;
use crate::files::constant::Constant;
use crate::files::listing::Extras;

/// How a table's columns are found in its files.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct FieldMapping {
    pub fields: Vec<MappedField>,
    /// A file that has no field ids is refused.
    pub needs_ids: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct MappedField {
    /// As the table spells it.
    pub name: String,
    pub id: Option<i32>,
    /// What files may call it. These count only if it or the file has no id.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stored_names: Vec<String>,
    /// Those of a struct. Or else, by their place, a list's element or a map's key and value.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<MappedField>,
    /// Its value in a file that lacks it, if that is not NULL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<Constant>,
}

/// A file's schema under the table's names.
pub(super) struct Mapped {
    pub schema: Type,
    /// The columns that the file lacks and that are not NULL in it, by name.
    pub constants: Vec<(String, Constant)>,
}

pub(super) fn has_ids(root: &Type) -> bool {
    nested_types(root).iter().skip(1).any(|it| it.get_basic_info().has_id())
}

impl MappedField {
    pub(super) fn matches(&self, stored: &Type, file_has_ids: bool) -> bool {
        let info = stored.get_basic_info();
        match self.id.filter(|_| file_has_ids) {
            Some(id) => info.has_id() && info.id() == id,
            None => self.stored_names.iter().any(|name| name == info.name()),
        }
    }

    /// The file's partition comes before the default.
    pub(super) fn value_if_missing<'a>(&'a self, file: &'a Extras) -> Option<&'a Constant> {
        let of_partition = file.constants.iter().find(|(id, _)| Some(*id) == self.id);
        of_partition.map_or(&self.default, |(_, value)| value).as_ref()
    }
}

impl FieldMapping {
    /// For just the columns that `is_wanted` takes, by name.
    pub(super) fn only(&self, is_wanted: impl Fn(&str) -> bool) -> Self {
        let fields = self.fields.iter().filter(|field| is_wanted(&field.name));
        Self { fields: fields.cloned().collect(), needs_ids: self.needs_ids }
    }

    pub(super) fn apply(&self, root: &Type, file: &Extras) -> Result<Mapped> {
        let renamer = Renamer { by_id: has_ids(root), file };
        if self.needs_ids && !renamer.by_id {
            return Err(
                "its columns have no field ids, and the table does not map their names".into()
            );
        }
        let (fields, missing) = renamer.match_fields(root.get_fields(), &self.fields)?;
        let constants = missing
            .into_iter()
            .filter_map(|field| Some((field.name.clone(), field.value_if_missing(file)?.clone())));
        Ok(Mapped { schema: rebuilt(root, root.name(), fields)?, constants: constants.collect() })
    }
}

struct Renamer<'a> {
    by_id: bool,
    file: &'a Extras,
}

impl Renamer<'_> {
    /// The `stored` fields of one struct under their new names, and those `wanted` that it lacks.
    fn match_fields<'w>(
        &self,
        stored: &[TypePtr],
        wanted: &'w [MappedField],
    ) -> Result<(Vec<TypePtr>, Vec<&'w MappedField>)> {
        let names: HashSet<_> = wanted.iter().map(|field| fold_case(&field.name)).collect();
        let (mut fields, mut is_found) = (Vec::new(), vec![false; wanted.len()]);
        for (place, field) in stored.iter().enumerate() {
            fields.push(match wanted.iter().position(|it| it.matches(field, self.by_id)) {
                Some(index) if std::mem::replace(&mut is_found[index], true) => {
                    return Err(format!("it has the field {} twice", wanted[index].name).into());
                }
                Some(index) => self.field(field, &wanted[index].name, &wanted[index])?,
                // A field that was dropped must not pass for a new one of its name.
                None if names.contains(&fold_case(field.name())) => {
                    Arc::new(rebuilt(field, &format!("#unused {place}"), children(field).to_vec())?)
                }
                None => field.clone(),
            });
        }
        let missing = wanted.iter().zip(is_found).filter(|(_, is_found)| !is_found);
        Ok((fields, missing.map(|(field, _)| field).collect()))
    }

    fn field(&self, stored: &Type, name: &str, wanted: &MappedField) -> Result<TypePtr> {
        use ConvertedType::{LIST, MAP, MAP_KEY_VALUE};
        let kind = stored.get_basic_info().converted_type();
        let fields = match (kind, children(stored), &wanted.fields[..]) {
            (LIST, [repeated], [element]) => vec![self.list_items(stored, repeated, element)?],
            (MAP | MAP_KEY_VALUE, [entries], pair @ [_, _]) if children(entries).len() == 2 => {
                let pair = children(entries).iter().zip(pair);
                let pair = pair.map(|(stored, wanted)| self.field(stored, stored.name(), wanted));
                vec![Arc::new(rebuilt(entries, entries.name(), pair.collect::<Result<_>>()?)?)]
            }
            (LIST | MAP | MAP_KEY_VALUE, ..) => {
                return Err(format!("its field {} is not of the table's type", wanted.name).into());
            }
            // A repeated field that is in no list is both a list and its element.
            (_, inner, [element]) if is_repeated(stored) => self.struct_fields(inner, element)?,
            (_, inner, _) => self.struct_fields(inner, wanted)?,
        };
        Ok(Arc::new(rebuilt(stored, name, fields)?))
    }

    /// Older writers make the repeated field the element, where others wrap it around that.
    fn list_items(&self, list: &Type, repeated: &Type, element: &MappedField) -> Result<TypePtr> {
        let is_old_name = ["array", &format!("{}_tuple", list.name())].contains(&repeated.name());
        let (name, fields) = match children(repeated) {
            // Such a list of lists has no level between the two.
            [inner] if is_repeated(inner) => {
                ("list", vec![self.field(inner, inner.name(), element)?])
            }
            [inner] if !is_old_name => ("list", vec![self.field(inner, inner.name(), element)?]),
            inner => ("array", self.struct_fields(inner, element)?),
        };
        Ok(Arc::new(rebuilt(repeated, name, fields)?))
    }

    fn struct_fields(&self, stored: &[TypePtr], wanted: &MappedField) -> Result<Vec<TypePtr>> {
        let (fields, missing) = self.match_fields(stored, &wanted.fields)?;
        match missing.iter().find(|field| field.value_if_missing(self.file).is_some()) {
            None => Ok(fields),
            Some(field) => Err(format!(
                "it lacks the field {} of {}, and batchctl fills in defaults only for whole columns",
                field.name, wanted.name
            )
            .into()),
        }
    }
}

fn children(stored: &Type) -> &[TypePtr] {
    if stored.is_group() { stored.get_fields() } else { &[] }
}

fn is_repeated(stored: &Type) -> bool {
    let info = stored.get_basic_info();
    info.has_repetition() && info.repetition() == Repetition::REPEATED
}

/// `stored` with another name and, if it is a group, other fields.
fn rebuilt(stored: &Type, name: &str, fields: Vec<TypePtr>) -> Result<Type> {
    let info = stored.get_basic_info();
    let (id, logical) = (info.has_id().then(|| info.id()), info.logical_type_ref().cloned());
    Ok(match stored {
        Type::PrimitiveType { physical_type, type_length, scale, precision, .. } => {
            Type::primitive_type_builder(name, *physical_type)
                .with_repetition(info.repetition())
                .with_converted_type(info.converted_type())
                .with_logical_type(logical)
                .with_length(*type_length)
                .with_precision(*precision)
                .with_scale(*scale)
                .with_id(id)
                .build()?
        }
        Type::GroupType { .. } => {
            let group = Type::group_type_builder(name)
                .with_converted_type(info.converted_type())
                .with_logical_type(logical)
                .with_fields(fields)
                .with_id(id);
            if info.has_repetition() { group.with_repetition(info.repetition()) } else { group }
                .build()?
        }
    })
}

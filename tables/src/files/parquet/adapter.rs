//! Rewrites a scan's filters and outputs, which name the table's columns, to use one file's.
//!
//! DataFusion's own adapter matches names exactly and casts whatever differs, so it can turn a
//! column into NULLs or round it. But the reader skips rows and struct fields only through the casts
//! that it makes. So it gets the columns that it is right about, and the others are [`Converted`].

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, exec_datafusion_err, internal_err};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapter, PhysicalExprAdapter, PhysicalExprAdapterFactory,
};
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::expressions::{Column, lit};

use super::calendar::Calendar;
use super::columns::{counterpart, leaves, list_item, map_parts, with_list_item};
use super::convert::{convert, is_plain_widening, rebase};
use super::reader::FileNotes;

type Expression = Arc<dyn PhysicalExpr>;

/// For files that are opened by a [`CorrectingReaderFactory`](super::reader::CorrectingReaderFactory).
#[derive(Debug)]
pub(super) struct FileAdapterFactory;

impl PhysicalExprAdapterFactory for FileAdapterFactory {
    fn create(&self, table: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let (mut shown, mut replacements) = (file.fields().to_vec(), Vec::new());
        let notes = FileNotes::of(&file, &mut shown)?;
        for field in table.fields() {
            let found = counterpart(field.name(), table.fields(), file.fields())
                .map_err(|error| exec_datafusion_err!("cannot read {}: {error}", notes.path))?;
            let Some(place) = found else { continue };
            let stored = file.field(place);
            let column: Expression = Arc::new(Column::new(stored.name(), place));
            let calendars = calendars_of(&file, place, &notes);
            if !calendars.is_empty() || !is_plain_cast(stored.data_type(), field.data_type()) {
                let (field, path) = (field.clone(), notes.path.clone());
                shown[place] = field.clone();
                let converted = Converted { column, field, calendars, path };
                replacements.push((place, Arc::new(converted) as Expression));
            } else if stored.name() != field.name() {
                shown[place] = Arc::new(stored.clone().with_name(field.name()));
                replacements.push((place, column));
            }
        }
        let mut constants = Vec::new();
        for (name, constant) in &notes.constants {
            let value = constant.value(table.field_with_name(name)?.data_type())?;
            constants.push((name.clone(), lit(value)));
        }
        let default = DefaultPhysicalExprAdapter::new(table, Arc::new(Schema::new(shown)));
        Ok(Arc::new(FileAdapter { default, replacements, constants }))
    }
}

/// One for each leaf of the file's column at `place`, or none at all if no leaf has a calendar.
fn calendars_of(file: &Schema, place: usize, notes: &FileNotes) -> Vec<Option<Calendar>> {
    if notes.calendars.is_empty() {
        return Vec::new();
    }
    let first: usize = file.fields()[..place].iter().map(|field| leaves(field).len()).sum();
    let calendar = |leaf| notes.calendars.iter().find(|it| it.0 == leaf).map(|it| it.1.clone());
    let own: Vec<_> = (first..first + leaves(file.field(place)).len()).map(calendar).collect();
    if own.iter().any(Option::is_some) { own } else { Vec::new() }
}

/// Whether DataFusion's cast pairs up the right fields, and changes no value.
fn is_plain_cast(from: &DataType, to: &DataType) -> bool {
    let is_plain = |from: &FieldRef, to: &FieldRef| is_plain_cast(from.data_type(), to.data_type());
    if from == to {
        return true;
    }
    if let (Some(item), Some(to_item)) = (list_item(from), list_item(to)) {
        return with_list_item(from, to_item.clone()) == *to && is_plain(item, to_item);
    }
    if let (Some((key, value)), Some((to_key, to_value))) = (map_parts(from), map_parts(to)) {
        let is_unsorted = matches!((from, to), (DataType::Map(_, false), DataType::Map(_, false)));
        return is_unsorted && key.data_type() == to_key.data_type() && is_plain(value, to_value);
    }
    let (DataType::Struct(stored), DataType::Struct(wanted)) = (from, to) else {
        return is_plain_widening(from, to);
    };
    let is_plain_field = |field: &FieldRef| match counterpart(field.name(), wanted, stored) {
        Ok(Some(place)) => stored[place].name() == field.name() && is_plain(&stored[place], field),
        Ok(None) => true,
        Err(_) => false,
    };
    wanted.iter().all(is_plain_field) && wanted.iter().any(|it| stored.find(it.name()).is_some())
}

#[derive(Debug)]
struct FileAdapter {
    /// It takes the file's replaced columns to be just as the table has them.
    default: DefaultPhysicalExprAdapter,
    /// By the column's place in the file.
    replacements: Vec<(usize, Expression)>,
    /// By the name of a column that the file lacks.
    constants: Vec<(String, Expression)>,
}

impl PhysicalExprAdapter for FileAdapter {
    fn rewrite(&self, expression: Expression) -> Result<Expression> {
        let fill_in = |part: Expression| {
            let name = part.downcast_ref::<Column>().map(Column::name);
            Ok(match self.constants.iter().find(|it| Some(it.0.as_str()) == name) {
                Some((_, constant)) => Transformed::yes(constant.clone()),
                None => Transformed::no(part),
            })
        };
        let expression = self.default.rewrite(expression.transform_up(fill_in).data()?)?;
        if self.replacements.is_empty() {
            return Ok(expression);
        }
        let replace = |part: Expression| {
            let place = part.downcast_ref::<Column>().map(Column::index);
            Ok(match self.replacements.iter().find(|it| Some(it.0) == place) {
                Some((_, replacement)) => Transformed::yes(replacement.clone()),
                None => Transformed::no(part),
            })
        };
        expression.transform_up(replace).data()
    }
}

/// A file's column as the table has it. No statistics or Bloom filter rule out its rows.
#[derive(Debug, Clone, Eq)]
struct Converted {
    column: Expression,
    field: FieldRef,
    calendars: Vec<Option<Calendar>>,
    path: String,
}

impl PartialEq for Converted {
    fn eq(&self, other: &Self) -> bool {
        self.column.eq(&other.column) && self.field == other.field && self.path == other.path
    }
}

impl std::hash::Hash for Converted {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (&self.column, &self.field, &self.path).hash(state);
    }
}

impl fmt::Display for Converted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "convert({})", self.column)
    }
}

impl PhysicalExpr for Converted {
    fn return_field(&self, _: &Schema) -> Result<FieldRef> {
        Ok(self.field.clone())
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let stored = self.column.evaluate(batch)?.into_array(batch.num_rows())?;
        let rebased = match self.calendars.is_empty() {
            true => Ok(stored),
            false => rebase(&stored, &mut self.calendars.iter()),
        };
        let converted = rebased.and_then(|values| convert(&values, self.field.data_type()));
        converted.map(ColumnarValue::Array).map_err(|error| {
            exec_datafusion_err!(
                "cannot read column {} of {}: {error}",
                self.field.name(),
                self.path
            )
        })
    }

    fn children(&self) -> Vec<&Expression> {
        vec![&self.column]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Expression>) -> Result<Expression> {
        let [column] = &children[..] else { return internal_err!("{self} has one child") };
        Ok(Arc::new(Self { column: column.clone(), ..Self::clone(&self) }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.column.fmt_sql(f)
    }
}

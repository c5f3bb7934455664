//! The few rows that answer a statement or a call of the catalog.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, ListBuilder, RecordBatch, StringViewArray, StringViewBuilder,
};
use batchctl_functions::Nullability;
use batchctl_functions::types::canonical;
use batchctl_sql::plan::{Column, Relation};

use crate::error::Result;
use crate::stored;

/// It is built a column at a time.
#[derive(Default)]
pub(crate) struct Answer {
    columns: Vec<Column>,
    values: Vec<ArrayRef>,
}

impl Answer {
    pub(crate) fn texts(
        self,
        name: &str,
        values: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        self.column(name, Arc::new(StringViewArray::from_iter_values(values)), true)
    }

    pub(crate) fn optional_texts<'a>(
        self,
        name: &str,
        values: impl IntoIterator<Item = Option<&'a str>>,
    ) -> Self {
        self.column(name, Arc::new(StringViewArray::from_iter(values)), false)
    }

    pub(crate) fn nulls(self, name: &str) -> Self {
        let rows = self.rows();
        self.optional_texts(name, vec![None; rows])
    }

    /// The same text in each row.
    pub(crate) fn text(self, name: &str, value: &str) -> Self {
        let rows = self.rows();
        self.texts(name, vec![value; rows])
    }

    pub(crate) fn flags(self, name: &str, values: impl IntoIterator<Item = bool>) -> Self {
        self.column(name, Arc::new(BooleanArray::from(Vec::from_iter(values))), true)
    }

    /// The same in each row.
    pub(crate) fn flag(self, name: &str, value: bool) -> Self {
        let rows = self.rows();
        self.flags(name, vec![value; rows])
    }

    pub(crate) fn lists<'a>(
        self,
        name: &str,
        values: impl IntoIterator<Item = Option<Vec<&'a str>>>,
    ) -> Self {
        let mut lists = ListBuilder::new(StringViewBuilder::new());
        lists.extend(values.into_iter().map(|list| list.map(|it| it.into_iter().map(Some))));
        self.column(name, Arc::new(lists.finish()), false)
    }

    pub(crate) fn finish(self) -> Result<Relation> {
        if self.columns.is_empty() {
            return stored::rows(Vec::new(), &[]);
        }
        let names = self.columns.iter().map(|it| &it.name);
        let batch = RecordBatch::try_from_iter(names.zip(self.values))?;
        stored::rows(self.columns, &[batch])
    }

    fn rows(&self) -> usize {
        self.values.first().map_or(0, |it| it.len())
    }

    pub(crate) fn column(mut self, name: &str, values: ArrayRef, is_never_null: bool) -> Self {
        let (name, of_type) = (name.into(), canonical(values.data_type()).into());
        let nullability = Nullability { is_never_null, parts: Vec::new() };
        self.columns.push(Column { name, of_type, nullability });
        self.values.push(values);
        self
    }
}

//! The options that say how XML's names and texts become fields and values.

use datafusion::common::Result;
use roxmltree::Node;

use super::document::{all_attributes, trimmed, written_name};
use crate::formats::options::Options;

/// `rowTag` names the root only in writing. Any root is read.
pub(super) const OPTIONS: &str = "rowTag attributePrefix valueTag nullValue";
pub(super) const READING_OPTIONS: &str = "excludeAttribute ignoreNamespace ignoreSurroundingSpaces";

pub(super) struct Dialect {
    pub attribute_prefix: String,
    /// The field for the text of an element that also has attributes or children.
    pub value_tag: String,
    pub null_value: Option<String>,
    excludes_attributes: bool,
    ignores_namespaces: bool,
    trims: bool,
}

impl Dialect {
    pub(super) fn new(options: &Options) -> Result<Self> {
        Ok(Self {
            attribute_prefix: options.get("attributePrefix").unwrap_or("_").to_owned(),
            value_tag: options.get("valueTag").unwrap_or("_VALUE").to_owned(),
            null_value: options.get("nullValue").map(str::to_owned),
            excludes_attributes: options.flag("excludeAttribute", false)?,
            ignores_namespaces: options.flag("ignoreNamespace", false)?,
            trims: options.flag("ignoreSurroundingSpaces", true)?,
        })
    }

    pub(super) fn field<'t>(&self, element: Node<'_, 't>) -> &'t str {
        self.name(written_name(element))
    }

    /// Each attribute's field, and its text.
    pub(super) fn attributes<'d>(&self, element: Node<'d, '_>) -> Vec<(String, &'d str)> {
        let mut all = if self.excludes_attributes { Vec::new() } else { all_attributes(element) };
        for (name, _) in &mut all {
            *name = format!("{}{}", self.attribute_prefix, self.name(name));
        }
        all
    }

    /// `None` for the text that stands for NULL.
    pub(super) fn value<'t>(&self, text: &'t str) -> Option<&'t str> {
        let text = if self.trims { trimmed(text) } else { text };
        (self.null_value.as_deref() != Some(text)).then_some(text)
    }

    fn name<'t>(&self, written: &'t str) -> &'t str {
        written.rsplit_once(':').filter(|_| self.ignores_namespaces).map_or(written, |it| it.1)
    }
}

/// Fields match names in any case.
pub(super) fn is_same_name(one: &str, other: &str) -> bool {
    one.chars().flat_map(char::to_lowercase).eq(other.chars().flat_map(char::to_lowercase))
}

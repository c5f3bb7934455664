//! The options of CSV's syntax.

use std::borrow::Cow;

use datafusion::common::{Result, plan_err};

use crate::formats::options::Options;

/// `header` matters only for files.
pub(super) const OPTIONS: &str =
    "sep delimiter escape nullValue ignoreLeadingWhiteSpace ignoreTrailingWhiteSpace header";

/// Those that only a file has.
pub(super) const FILE_OPTIONS: &str = "quote emptyValue nanValue positiveInf negativeInf";

pub(super) struct Dialect {
    pub separator: String,
    pub quote: char,
    pub escape: char,
    pub null_value: String,
    /// What stands for the empty string, if the options say so.
    pub empty_value: Option<String>,
    /// The options' words for floats that are no numbers, each with the usual word.
    float_words: Vec<(String, &'static str)>,
    pub trims_start: bool,
    pub trims_end: bool,
}

impl Dialect {
    /// Unless the options say otherwise, Spark `trims` what it writes, and not what it reads.
    pub(super) fn new(options: &Options, trims: bool) -> Result<Self> {
        let (quote, escape) =
            (character(options, "quote", '"')?, character(options, "escape", '\\')?);
        let separator = options.get("sep").or(options.get("delimiter")).unwrap_or(",");
        let separator = separator.replace("\\t", "\t");
        if separator.is_empty() || separator.contains([quote, escape, '\\', '\n', '\r', '\0']) {
            return plan_err!("the separator '{separator:.100}' is not supported");
        }
        let words = [("nanValue", "NaN"), ("positiveInf", "Inf"), ("negativeInf", "-Inf")];
        let word = |(name, usual)| Some((options.get(name)?.to_owned(), usual));
        Ok(Self {
            empty_value: options.get("emptyValue").map(Into::into),
            float_words: words.into_iter().filter_map(word).collect(),
            separator,
            quote,
            escape,
            null_value: options.get("nullValue").unwrap_or_default().to_owned(),
            trims_start: options.flag("ignoreLeadingWhiteSpace", trims)?,
            trims_end: options.flag("ignoreTrailingWhiteSpace", trims)?,
        })
    }

    /// The text of a field that is not NULL.
    #[inline]
    pub(super) fn value<'a>(&self, field: Option<Cow<'a, str>>) -> Option<Cow<'a, str>> {
        let text = match (field?, &self.empty_value) {
            (text, Some(other)) if text.is_empty() => other.clone().into(),
            (text, _) => text,
        };
        (text != self.null_value).then_some(text)
    }

    pub(super) fn float_text<'a>(&self, text: &'a str) -> &'a str {
        self.float_words.iter().find(|it| it.0 == text).map_or(text, |it| it.1)
    }
}

fn character(options: &Options, name: &str, default: char) -> Result<char> {
    match options.get(name).map(str::parse::<char>) {
        None => Ok(default),
        Some(Ok(character)) if character.is_ascii_graphic() || character == '\0' => Ok(character),
        Some(_) => plan_err!("the option {name} must be one visible ASCII character"),
    }
}

pub(super) fn is_blank(character: char) -> bool {
    character <= ' '
}

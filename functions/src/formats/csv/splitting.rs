//! A line as its fields, as Spark's parser, univocity, splits it. A line break is plain text.

use std::borrow::Cow;

use datafusion::common::{Result, exec_err};

use super::dialect::{Dialect, is_blank};
use crate::formats::search::{equal_to, find};

/// `None` is an empty field that has no quotes.
pub(super) type Field<'a> = Option<Cow<'a, str>>;

impl Dialect {
    /// Fails for a few kinds of broken quoting, in which Spark loses or repeats characters.
    pub(super) fn split<'a>(&self, line: &'a str, fields: &mut Vec<Field<'a>>) -> Result<()> {
        fields.clear();
        let mut next = Some(line).filter(|it| !it.is_empty());
        let is_trimmed = self.trims_start || self.trims_end;
        while let Some(untrimmed) = next {
            // Most fields are just the text up to the next separator.
            if let ([separator], false) = (self.separator.as_bytes(), is_trimmed)
                && untrimmed.as_bytes().first() != Some(&(self.quote as u8))
            {
                let end = find(untrimmed.as_bytes(), 0, |word| equal_to(word, *separator));
                fields.push((end > 0).then(|| untrimmed[..end].into()));
                next = untrimmed.get(end + 1..);
                continue;
            }
            let mut rest = if self.trims_start { self.skip_blanks(untrimmed) } else { untrimmed };
            let field = match rest.strip_prefix(self.quote) {
                Some(inner) => {
                    rest = inner;
                    self.quoted(&mut rest).map(Some)
                }
                // Whether this is NULL or empty depends on the quotes of the fields before it.
                None if rest.is_empty()
                    && !untrimmed.is_empty()
                    && !self.null_value.is_empty()
                    && line.contains(self.quote) =>
                {
                    None
                }
                None => {
                    Some(Some(self.plain(&mut rest)).filter(|it| !it.is_empty()).map(Cow::from))
                }
            };
            match field {
                Some(field) => fields.push(field),
                None => return exec_err!("the quoting of the CSV '{line:.100}' is not supported"),
            }
            next = rest.strip_prefix(&self.separator);
        }
        Ok(())
    }

    fn is_at_end(&self, rest: &str) -> bool {
        rest.is_empty() || rest.starts_with(&self.separator)
    }

    fn skip_blanks<'a>(&self, mut rest: &'a str) -> &'a str {
        while rest.starts_with(is_blank) && !self.is_at_end(rest) {
            rest = &rest[1..];
        }
        rest
    }

    /// Reads up to the separator.
    fn plain<'a>(&self, rest: &mut &'a str) -> &'a str {
        let end = match self.separator.as_bytes() {
            [only] => memchr::memchr(*only, rest.as_bytes()),
            _ => rest.find(&self.separator),
        };
        let text;
        (text, *rest) = rest.split_at(end.unwrap_or(rest.len()));
        if self.trims_end { text.trim_end_matches(is_blank) } else { text }
    }

    /// Reads on from an opening quote, up to the separator. `None` if the quoting is not supported.
    fn quoted<'a>(&self, rest: &mut &'a str) -> Option<Cow<'a, str>> {
        let (quote, escape) = (self.quote, self.escape);
        if rest.is_empty() {
            return Some(quote.to_string().into());
        }
        let is_special = |word| equal_to(word, quote as u8) | equal_to(word, escape as u8);
        let (text, after) = rest.split_at(find(rest.as_bytes(), 0, is_special));
        if let Some(after) = after.strip_prefix(quote).filter(|it| self.is_at_end(it)) {
            *rest = after;
            return Some(text.into());
        }
        // `pending` is a quote or an escape whose meaning depends on what follows it.
        let (mut text, mut pending) = (text.to_owned(), None);
        *rest = after;
        while let Some(next) = rest.chars().next() {
            let is_special = next == quote || next == escape;
            if pending == Some(quote) && (!is_special || self.is_at_end(rest)) {
                return self.after_quote(text, rest).map(Cow::from);
            }
            *rest = &rest[next.len_utf8()..];
            match pending {
                Some(it) if it == escape && is_special => {
                    text.push(next);
                    pending = None;
                }
                Some(_) if next == quote => text.push(quote),
                Some(_) if is_special => return None,
                None if is_special => pending = Some(next),
                _ => text.extend(pending.take().into_iter().chain([next])),
            }
        }
        Some(text.into())
    }

    /// If more than blanks follow the closing quote, both quotes are plain text after all.
    fn after_quote(&self, text: String, rest: &mut &str) -> Option<String> {
        let visible = self.skip_blanks(rest);
        if self.is_at_end(visible) {
            *rest = visible;
            return Some(text);
        } else if visible.len() < rest.len() && visible.chars().nth(1) == Some(self.quote) {
            return None;
        }
        Some(format!("{0}{text}{0}{1}", self.quote, self.plain(rest)))
    }
}

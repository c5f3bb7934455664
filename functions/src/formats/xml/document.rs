//! A parsed text. An entity that names a file or a URL is never fetched.

use datafusion::common::{Result, exec_err};
use roxmltree::{Document, Error, Node, ParsingOptions};

/// What walks a document recurses.
const MOST_DEPTH: u16 = 256;

/// The inner error is for a malformed text. The outer is for one that only Spark can read.
pub(super) fn parse(text: &str) -> Result<Result<Document<'_>, Error>> {
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let document = match Document::parse_with_options(text, options) {
        Ok(document) => document,
        Err(Error::UnknownNamespace(prefix, _)) => {
            return exec_err!(
                "XML whose prefix {prefix:.100} is not declared is not supported: '{text:.100}'"
            );
        }
        Err(error) => return Ok(Err(error)),
    };
    let mut depths: Vec<u16> = Vec::new();
    for node in document.descendants() {
        let depth = node.parent().map_or(0, |it| depths[it.id().get_usize()] + 1);
        if depth > MOST_DEPTH {
            return exec_err!("XML that is over {MOST_DEPTH} elements deep is not supported");
        }
        depths.push(depth);
    }
    Ok(Ok(document))
}

/// `None` if it is malformed. Spark never reads what follows a record's root element.
pub(super) fn parse_record(text: &str) -> Result<Option<Document<'_>>> {
    let position = match parse(text)? {
        Err(Error::UnknownToken(position)) => position,
        other => return Ok(other.ok()),
    };
    let lines = text.split_inclusive('\n').take(position.row as usize - 1);
    let start: usize = lines.map(str::len).sum();
    let columns = text[start..].chars().take(position.col as usize - 1);
    Ok(parse(&text[..start + columns.map(char::len_utf8).sum::<usize>()])?.ok())
}

/// An element's name with its prefix.
pub(super) fn written_name<'t>(element: Node<'_, 't>) -> &'t str {
    let tag = &element.document().input_text()[element.range().start + 1..];
    tag.split([' ', '\t', '\r', '\n', '/', '>']).next().unwrap_or(tag)
}

/// Each attribute's name with its prefix, and its value. Declarations of namespaces are left out.
pub(super) fn attributes<'d>(element: Node<'d, '_>) -> impl Iterator<Item = (&'d str, &'d str)> {
    let text: &'d str = element.document().input_text();
    element.attributes().map(move |it| (&text[it.range_qname()], it.value()))
}

/// As [`attributes`], after the namespaces that the element declares.
pub(super) fn all_attributes<'d>(element: Node<'d, '_>) -> Vec<(String, &'d str)> {
    let inherited = |prefix| element.parent().and_then(|it| it.lookup_namespace_uri(prefix));
    let declared = element.namespaces().filter(|it| inherited(it.name()) != Some(it.uri()));
    let declared = declared
        .map(|it| (it.name().map_or("xmlns".into(), |prefix| format!("xmlns:{prefix}")), it.uri()));
    declared.chain(attributes(element).map(|(name, value)| (name.to_owned(), value))).collect()
}

/// The text of a node that is neither an element, a comment nor only white space.
pub(super) fn visible_text<'d>(node: Node<'d, '_>) -> Option<&'d str> {
    node.text().filter(|it| node.is_text() && !trimmed(it).is_empty())
}

pub(super) fn trimmed(text: &str) -> &str {
    text.trim_matches(|it| it <= ' ')
}

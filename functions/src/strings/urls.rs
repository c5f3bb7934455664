//! URLs, as Java's `URI`, `URLEncoder` and `URLDecoder` treat them.

use std::borrow::Cow;
use std::net::Ipv6Addr;

use arrow::array::ArrayRef;
use datafusion::common::Result;
use percent_encoding::percent_encode_byte;

use super::java_regex::Pattern;
use super::writing::{Latest, rewrite_strings};
use crate::Condition;
use crate::binding::{Input, Mode, Registry, RowError};
use crate::types::STRING;

pub(super) fn register(registry: &mut Registry) {
    registry.function("parse_url try_parse_url", |call| {
        call.expect_count(2..=3)?;
        let arguments = call.take_as(&vec![STRING; call.arguments.len()])?;
        let mode = if call.name == "parse_url" { call.mode } else { Mode::Legacy };
        call.in_mode(mode).kernel("parse_url", arguments, STRING)
    });
    registry.kernel("parse_url", |input| match input.arguments.len() {
        2 => input.map2(|url, part| Url::parse(url).map(|it| it.part(part))),
        _ => query_parameter(input),
    });
    registry.plain("url_encode", &[STRING], STRING, |input| rewrite_strings(input, encode));
    registry.plain("url_decode", &[STRING], STRING, |input| {
        input.map(|text: &str| {
            decode(text).ok_or_else(|| {
                RowError::Always(format!(
                    "'{text:.100}' has a % without two hex digits; try_url_decode gives NULL for it"
                ))
                .of(Condition::UndecodableUrl)
            })
        })
    });
    registry.function("try_url_decode", |call| {
        let arguments = call.take_as(&[STRING])?;
        call.in_mode(Mode::Try).kernel("url_decode", arguments, STRING)
    });
}

fn encode(text: &str, result: &mut String) {
    for byte in text.bytes() {
        match byte {
            b' ' => result.push('+'),
            _ if byte.is_ascii_alphanumeric() || b".-*_".contains(&byte) => {
                result.push(byte.into())
            }
            _ => result.push_str(percent_encode_byte(byte)),
        }
    }
}

fn decode(text: &str) -> Option<String> {
    let (mut bytes, mut pieces) = (Vec::with_capacity(text.len()), text.split('%'));
    let plain = |byte| if byte == b'+' { b' ' } else { byte };
    bytes.extend(pieces.next()?.bytes().map(plain));
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        bytes.push(i16::from_str_radix(digits, 16).ok()?.try_into().ok()?);
        bytes.extend(rest.bytes().map(plain));
    }
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// In Spark the key is a regular expression.
fn query_parameter(input: &Input) -> Result<ArrayRef> {
    let mut pattern = Latest::new();
    input.map3(|url, part: &str, key: &str| {
        let query = if part == "QUERY" { Url::parse(url)?.query } else { None };
        let Some(query) = query else { return Ok(None) };
        let pattern = pattern.get(key, |key| Pattern::new(&format!("(&|^){key}=([^&]*)")));
        let mut search =
            pattern.as_ref().map_err(|it| RowError::Always(it.clone()))?.search(query, true);
        Ok::<_, RowError>(search.advance()?.map(|_| search.group(2)))
    })
}

#[derive(Default)]
struct Url<'a> {
    scheme: Option<&'a str>,
    authority: Option<&'a str>,
    user: Option<&'a str>,
    host: Option<&'a str>,
    path: Option<&'a str>,
    query: Option<&'a str>,
    fragment: Option<&'a str>,
}

/// The punctuation that a query or a fragment may have, beside what every part may.
const RESERVED: &str = ";/?:@&=+$,[]";

impl<'a> Url<'a> {
    fn parse(text: &'a str) -> Result<Self, RowError> {
        Self::parse_valid(text).ok_or_else(|| {
            RowError::Ansi(format!(
                "'{text:.200}' is not a valid URL; try_parse_url gives NULL for it"
            ))
            .of(Condition::InvalidUrl)
        })
    }

    fn parse_valid(text: &'a str) -> Option<Self> {
        let (mut rest, fragment) = split_off(text, '#');
        let mut url = Self { fragment, ..Self::default() };
        fragment.map_or(Some(""), |it| only(it, RESERVED))?;
        if let Some((scheme, after)) = rest.split_once(':').filter(|it| !it.0.contains(['/', '?']))
        {
            let is_plain =
                scheme.chars().all(|it| it.is_ascii_alphanumeric() || "+-.".contains(it));
            if !is_plain || !scheme.starts_with(char::is_alphabetic) || after.is_empty() {
                return None;
            }
            (url.scheme, rest) = (Some(scheme), after);
            if !rest.starts_with('/') {
                return only(rest, RESERVED).map(|_| url);
            }
        }
        (rest, url.query) = split_off(rest, '?');
        url.query.map_or(Some(""), |it| only(it, RESERVED))?;
        if let Some(after) = rest.strip_prefix("//") {
            let authority;
            (authority, rest) = after.split_at(after.find('/').unwrap_or(after.len()));
            if !authority.is_empty() {
                url.set_authority(authority)?;
            } else if text.ends_with("//") && url.query.or(fragment).is_none() && rest.is_empty() {
                return None;
            }
        }
        Some(Self { path: Some(only(rest, ":@&=+$,;/")?), ..url })
    }

    /// One that names no server, such as `a_b.com`, is valid too, but has no host.
    fn set_authority(&mut self, authority: &'a str) -> Option<()> {
        self.authority = Some(authority);
        let (user, server) =
            authority.split_once('@').map_or((None, authority), |it| (Some(it.0), it.1));
        let host = host_of(server).filter(|_| user.is_none_or(|it| only(it, ";:&=+$,").is_some()));
        (self.user, self.host) = (host.and(user), host);
        host.or_else(|| only(authority, "$,;:@&=+")).map(|_| ())
    }

    fn part(&self, name: &str) -> Option<Cow<'a, str>> {
        let part = match (name, self.query) {
            ("PROTOCOL", _) => self.scheme,
            ("AUTHORITY", _) => self.authority,
            ("USERINFO", _) => self.user,
            ("HOST", _) => self.host,
            ("PATH", _) | ("FILE", None) => self.path,
            ("FILE", Some(query)) => return Some(format!("{}?{query}", self.path?).into()),
            ("QUERY", query) => query,
            ("REF", _) => self.fragment,
            _ => None,
        };
        part.map(Cow::from)
    }
}

fn split_off(text: &str, mark: char) -> (&str, Option<&str>) {
    text.split_once(mark).map_or((text, None), |(before, after)| (before, Some(after)))
}

/// The text, if it has no punctuation but `allowed` and what every part may have.
fn only<'a>(text: &'a str, allowed: &str) -> Option<&'a str> {
    let is_valid = text.char_indices().all(|(offset, character)| match character {
        '%' => text
            .as_bytes()
            .get(offset + 1..offset + 3)
            .is_some_and(|it| it.iter().all(u8::is_ascii_hexdigit)),
        '\u{80}'.. => !character.is_control() && !character.is_whitespace(),
        _ => {
            character.is_alphanumeric()
                || "_-!.~'()*".contains(character)
                || allowed.contains(character)
        }
    });
    is_valid.then_some(text)
}

/// `server` is a host and perhaps a port.
fn host_of(server: &str) -> Option<&str> {
    let is_number = |it: &str| it.bytes().all(|it| it.is_ascii_digit());
    let end =
        if server.starts_with('[') { server.find(']').map(|it| it + 1) } else { server.find(':') };
    let (host, port) = server.split_at(end.unwrap_or(server.len()));
    let port = if port.is_empty() { port } else { port.strip_prefix(':')? };
    let is_valid = match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        Some(address) => {
            let (address, scope) = split_off(address, '%');
            let is_scope = |it: &str| {
                !it.is_empty()
                    && it.chars().all(|it| it.is_ascii_alphanumeric() || "_.".contains(it))
            };
            address.parse::<Ipv6Addr>().is_ok() && scope.is_none_or(is_scope)
        }
        None => {
            let is_byte = |it: &str| is_number(it) && it.parse::<u8>().is_ok();
            host.split('.').count() == 4 && host.split('.').all(is_byte) || is_host_name(host)
        }
    };
    (is_valid && is_number(port) && (port.is_empty() || port.parse::<i32>().is_ok()))
        .then_some(host)
}

fn is_host_name(host: &str) -> bool {
    let host = host.strip_suffix('.').unwrap_or(host);
    let is_label = |it: &str| {
        let is_plain = it.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-');
        is_plain && !it.is_empty() && !it.starts_with('-') && !it.ends_with('-')
    };
    host.split('.').all(is_label)
        && host.rsplit_once('.').is_none_or(|(_, last)| last.starts_with(char::is_alphabetic))
}

//! A pattern for the `regex` crate, and the texts for which it means what Java's does.

use std::cell::{OnceCell, RefCell};

use regex::{CaptureLocations, Regex};

use super::backtracking::is_line_terminator;
use super::syntax::{Anchor, Node};

pub(super) struct Translation {
    pub regex: Regex,
    locations: RefCell<CaptureLocations>,
    limits: Limits,
    /// The character that every match starts with, if nothing before a match matters to it.
    first: Option<u8>,
    /// The pattern at the very start of a text. It needs no second pass to find where a match began.
    anchored: OnceCell<Option<Regex>>,
}

/// The anchors that the `regex` crate has only for some texts.
#[derive(Default)]
struct Limits {
    has_last_line_end: bool,
    has_word_boundary: bool,
}

impl Translation {
    pub(super) fn of(root: &Node) -> Option<Self> {
        let mut limits = Limits::default();
        let regex = Regex::new(&translate(root, &mut limits)?).ok()?;
        let looks_back = limits.has_word_boundary || regex.as_str().contains(r"\A");
        let (first, anchored) = (first_byte(root).filter(|_| !looks_back), OnceCell::new());
        Some(Self { locations: regex.capture_locations().into(), regex, limits, first, anchored })
    }

    pub(super) fn is_exact_for(&self, text: &str) -> bool {
        !(self.limits.has_last_line_end && text.ends_with(is_line_terminator)
            || self.limits.has_word_boundary && !text.is_ascii())
    }

    /// If there is a match, sets its groups, or only the first unless it `needs_groups`.
    pub(super) fn find(
        &self,
        text: &str,
        from: usize,
        needs_groups: bool,
        groups: &mut [Option<(usize, usize)>],
    ) {
        let locations = &mut self.locations.borrow_mut();
        if !needs_groups {
            groups[0] = self.find_whole(text, from);
        } else if self.regex.captures_read_at(locations, text, from).is_some() {
            groups.iter_mut().enumerate().for_each(|(index, it)| *it = locations.get(index));
        }
    }

    fn find_whole(&self, text: &str, mut from: usize) -> Option<(usize, usize)> {
        // Only the first candidate is tried by itself, which keeps the time linear.
        if let Some(first) = self.first {
            from += memchr::memchr(first, &text.as_bytes()[from..])?;
            let compile = || Regex::new(&format!(r"\A(?:{})", self.regex.as_str())).ok();
            if let Some(found) =
                self.anchored.get_or_init(compile).as_ref().and_then(|it| it.find(&text[from..]))
            {
                return Some((from, from + found.end()));
            }
        }
        self.regex.find_at(text, from).map(|it| (it.start(), it.end()))
    }
}

/// The ASCII character that `node` must start with, if more than plain characters follow it.
fn first_byte(node: &Node) -> Option<u8> {
    let Node::Sequence(parts) = node else { return None };
    let code = match parts.first().filter(|_| is_loose(node))? {
        Node::Character(character) => u32::from(*character),
        // As `[?]` has been spelt.
        Node::Set(class) => {
            let ends = class.strip_prefix(r"[\x{")?.strip_suffix("}]")?.split_once(r"}-\x{");
            u32::from_str_radix(ends.filter(|(first, last)| first == last)?.0, 16).ok()?
        }
        _ => return None,
    };
    u8::try_from(code).ok().filter(u8::is_ascii)
}

fn translate(node: &Node, limits: &mut Limits) -> Option<String> {
    let mut each =
        |nodes: &[Node]| nodes.iter().map(|it| translate(it, limits)).collect::<Option<Vec<_>>>();
    Some(match node {
        Node::Character(character) => format!(r"\x{{{:X}}}", u32::from(*character)),
        Node::Set(class) => class.clone(),
        Node::Sequence(parts) => each(parts)?.concat(),
        // The crate moves a common start out of the choices, which changes the match that it
        // prefers if that start can match in several ways. A choice that never matches prevents that.
        Node::Choice(choices) if choices.iter().all(is_loose) => {
            format!("(?:{}|[a&&b])", each(choices)?.join("|"))
        }
        Node::Choice(choices) => format!("(?:{})", each(choices)?.join("|")),
        Node::Group(_, body) => format!("({})", translate(body, limits)?),
        // The two differ in when they stop repeating what can be empty.
        Node::Repeat { body, most, .. } if *most != Some(1) && body.lengths().0 == 0 => {
            return None;
        }
        Node::Repeat { body, least, most, is_greedy } => {
            let most = most.map(|it| it.to_string()).unwrap_or_default();
            let laziness = if *is_greedy { "" } else { "?" };
            format!("(?:{}){{{least},{most}}}{laziness}", translate(body, limits)?)
        }
        Node::Anchor(Anchor::Start) => r"\A".into(),
        Node::Anchor(Anchor::End) => r"\z".into(),
        Node::Anchor(Anchor::LastLineEnd { .. }) => {
            limits.has_last_line_end = true;
            r"\z".into()
        }
        Node::Anchor(Anchor::WordBoundary { is_negated }) => {
            limits.has_word_boundary = true;
            if *is_negated { r"(?-u:\B)" } else { r"(?-u:\b)" }.into()
        }
        Node::Anchor(_) | Node::Atomic(_) | Node::Look { .. } | Node::Reference { .. } => {
            return None;
        }
    })
}

/// Whether it is more than plain characters.
fn is_loose(node: &Node) -> bool {
    match node {
        Node::Sequence(parts) => parts.iter().any(is_loose),
        other => !matches!(other, Node::Character(_) | Node::Set(_)),
    }
}

//! What a task learns of one CSV column, in a form that merges with what other tasks learn.
//!
//! Values are sorted into classes, by the formats that they fit and the marks that they have. A
//! second value of a class can rule out no format that the first did not. So a summary keeps the
//! first value of each class, in order, beside a few tallies, and the column's type follows from
//! those just as it would from all of the values.

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use super::amounts::{Amount, Amounts};
use super::mixture::{Mixture, is_word};
use super::value_format::{ISO_DATE, PlainNumber, Time, ValueFormat, is_boolean, unsigned};
use crate::TextOptions;
use crate::files::text::{NumberDigits, PlainTime, TimeDigits};

/// `%B` also takes a month's short name.
const DATE_PATTERNS: [&str; 12] = [
    ISO_DATE,
    "%Y/%m/%d",
    "%d.%m.%Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d-%B-%Y",
    "%d %B %Y",
    "%B %d, %Y",
    "%d/%m/%y",
    "%m/%d/%y",
];

/// Once a column has this many classes, amounts in yet more currencies are not kept.
const MAX_CLASSES: usize = 64;

/// The bits of a class. Above them are two for each date pattern: as a timestamp, and as a date.
const BOOLEAN: u64 = 1;
const INTEGER: u64 = 1 << 1;
const WITH_POINT: u64 = 1 << 2;
const WITH_COMMA: u64 = 1 << 3;
const STYLED: u64 = 1 << 4;
const HAS_POINT: u64 = 1 << 5;
const HAS_COMMA: u64 = 1 << 6;
const HAS_DASH_OR_SLASH: u64 = 1 << 7;
const AMONG_SEMICOLONS: u64 = 1 << 8;
const FIRST_PATTERN_BIT: usize = 9;
/// The two classes of values that fit no format.
const UNFIT_FIGURE: u64 = 1 << 62;
const UNFIT_WORD: u64 = 1 << 63;

/// The formats that a table's options allow.
pub(super) struct Formats<'a> {
    pub options: &'a TextOptions,
    pub decimal_marks: Vec<char>,
    pub date_patterns: Vec<&'a str>,
}

impl<'a> Formats<'a> {
    pub(super) fn new(options: &'a TextOptions) -> Self {
        Self {
            options,
            decimal_marks: options.decimal.map_or(vec!['.', ','], |mark| vec![mark]),
            date_patterns: match &options.date_format {
                Some(pattern) => vec![pattern.as_str(), ISO_DATE],
                None => DATE_PATTERNS.into(),
            },
        }
    }

    /// Those that a column of this declared type, or of none, may have. The likeliest comes first.
    pub(super) fn candidates(&self, declared: Option<&DataType>) -> Vec<ValueFormat> {
        let patterns = || self.date_patterns.iter().map(|pattern| pattern.to_string());
        let all = [ValueFormat::Boolean, ValueFormat::Integer]
            .into_iter()
            .chain(self.decimal_marks.iter().copied().map(ValueFormat::Number))
            .chain(patterns().map(ValueFormat::Date))
            .chain(patterns().map(ValueFormat::Timestamp));
        let suits = |format: &ValueFormat| match declared {
            Some(declared) if declared.is_numeric() => format.data_type().is_numeric(),
            Some(declared) => has_date(declared) && format.data_type().is_temporal(),
            None => true,
        };
        all.filter(suits).collect()
    }
}

/// Whether a declared type leaves it to the values to show how they are written.
pub(super) fn needs_format(declared: &DataType) -> bool {
    declared.is_numeric() || has_date(declared)
}

fn has_date(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..))
}

/// What a summary needs to know besides the values.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub formats: &'a Formats<'a>,
    pub declared: Option<&'a DataType>,
    pub has_semicolons: bool,
    /// Whether the tallies may stop once the column looks like text. See [`Lead`](super::mixture::Lead).
    pub may_stop: bool,
}

/// The first value of a class.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Sample {
    class: u64,
    /// The currency of an amount, which is part of its class.
    unit: Option<String>,
    pub text: String,
}

impl Sample {
    pub(super) fn is_among_semicolons(&self) -> bool {
        self.class & AMONG_SEMICOLONS != 0
    }

    /// Whether it is a word or a placeholder that fits no format.
    pub(super) fn is_unfit_word(&self) -> bool {
        self.class == UNFIT_WORD
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ColumnSummary {
    pub samples: Vec<Sample>,
    pub mixture: Mixture,
    pub amounts: Amounts,
    /// If the decimal mark is a point, and if it is a comma.
    number_digits: [NumberDigits; 2],
    pub time_digits: TimeDigits,
    /// No later value can make it a column of numbers or dates.
    is_text: bool,
    /// The bits of the date patterns that fit all dates so far, which are tried first.
    #[serde(skip)]
    common_patterns: Option<u64>,
}

impl ColumnSummary {
    pub(super) fn number_digits(&self, mark: char) -> &NumberDigits {
        &self.number_digits[usize::from(mark == ',')]
    }

    fn number_digits_mut(&mut self, mark: char) -> &mut NumberDigits {
        &mut self.number_digits[usize::from(mark == ',')]
    }

    /// Whether it takes no more notice of values.
    pub(super) fn has_stopped(&self) -> bool {
        self.is_text && self.mixture.has_stopped() && self.amounts.has_stopped()
    }

    /// Takes a value that is trimmed and not empty.
    #[inline]
    pub(super) fn see(&mut self, text: &str, context: Context) {
        let has_own_pattern = context.formats.options.date_format.is_some();
        if !has_own_pattern && let Some(time) = PlainTime::parse(text) {
            self.mixture.see_plain_number();
            self.see_amount(text, context);
            self.time_digits.see_plain(time);
            self.keep(pattern_bits(0, false), None, text, context);
        } else if let Some(number) = PlainNumber::parse(text) {
            self.mixture.see_plain_number();
            self.amounts.see_plain_number(number);
            let dates = if has_own_pattern { self.fitting_patterns(text, context) } else { 0 };
            let class = self.classify_plain_number(number) | dates;
            self.keep(class, None, text, context);
        } else if !has_own_pattern && let Some(time) = Time::parse_iso(text) {
            self.mixture.see_figure(text);
            self.see_amount(text, context);
            self.time_digits.see(text);
            self.keep(pattern_bits(0, time.is_date), None, text, context);
        } else {
            self.see_any(text, context);
        }
    }

    /// As [`see`](Self::see), without its shortcuts for the commonest values.
    pub(super) fn see_any(&mut self, text: &str, context: Context) {
        self.mixture.see(text, context.may_stop);
        self.see_amount(text, context);
        if self.is_text {
            return;
        }
        if is_boolean(text) {
            return self.keep(BOOLEAN, None, text, context);
        }
        let has_own_pattern = context.formats.options.date_format.is_some();
        let (mut class, unit) = self.classify_number(text, context);
        if class == 0 && self.fits_common_patterns(text, context) {
            return;
        }
        if (class == 0 || has_own_pattern) && !is_word(text) {
            class |= self.fitting_patterns(text, context);
        }
        if class != 0 {
            return self.keep(class, unit, text, context);
        }
        let class = if is_word(text) { UNFIT_WORD } else { UNFIT_FIGURE };
        self.is_text =
            context.declared.is_none() && (class == UNFIT_FIGURE || self.mixture.has_stopped());
        if !self.has_class(class, None) {
            // A text that is cut short must not come to fit a format.
            let cut = if text.chars().count() > 100 { "…" } else { "" };
            self.samples.push(Sample { class, unit: None, text: format!("{text:.100}{cut}") });
        }
    }

    #[inline]
    fn see_amount(&mut self, text: &str, context: Context) {
        match context.declared {
            _ if self.amounts.has_stopped() => {}
            None => self.amounts.see(text, context.may_stop, false),
            Some(declared) if declared.is_numeric() => self.amounts.see(text, false, true),
            Some(_) => {}
        }
    }

    /// Gives the class of a number, and counts its digits.
    #[inline]
    fn classify_plain_number(&mut self, number: PlainNumber) -> u64 {
        let PlainNumber { whole, fraction, may_be_grouped, .. } = number;
        let Some(mark) = number.mark else {
            self.number_digits.iter_mut().for_each(|digits| digits.see_small(whole, 0));
            return INTEGER | WITH_POINT | WITH_COMMA;
        };
        self.number_digits_mut(mark).see_small(whole, fraction);
        let (class, other_mark) = match mark {
            '.' => (WITH_POINT | HAS_POINT, ','),
            _ => (WITH_COMMA | HAS_COMMA, '.'),
        };
        if !may_be_grouped {
            return class;
        }
        self.number_digits_mut(other_mark).see_small(whole + fraction, 0);
        class | WITH_POINT | WITH_COMMA
    }

    /// Gives the class of a number or an amount with its currency, and counts its digits.
    /// The class of any other value is 0.
    fn classify_number<'t>(&mut self, text: &'t str, context: Context) -> (u64, Option<&'t str>) {
        let amount = Amount::parse_styled(text).filter(|amount| !amount.is_percentage());
        let mut class = if ValueFormat::Integer.fits(text) { INTEGER } else { 0 };
        for mark in context.formats.decimal_marks.iter().copied() {
            let format = match &amount {
                Some(amount) => ValueFormat::Amount(mark, amount.unit.into()),
                None => ValueFormat::Number(mark),
            };
            if let Some(number) = format.normalize(text) {
                self.number_digits_mut(mark).see(&number);
                class |= if mark == '.' { WITH_POINT } else { WITH_COMMA };
            }
        }
        if class == 0 {
            return (0, None);
        }
        let marks = [
            (amount.is_some(), STYLED),
            (text.contains('.'), HAS_POINT),
            (text.contains(','), HAS_COMMA),
            (unsigned(text).contains(['-', '/']), HAS_DASH_OR_SLASH),
        ];
        class |= marks.iter().filter(|(is_there, _)| *is_there).map(|(_, bit)| bit).sum::<u64>();
        (class, amount.map(|amount| amount.unit).filter(|unit| !unit.is_empty()))
    }

    /// Gives the bits of the date patterns that `text` fits, and counts its digits.
    fn fitting_patterns(&mut self, text: &str, context: Context) -> u64 {
        let mut class = 0;
        for (index, pattern) in context.formats.date_patterns.iter().enumerate() {
            if let Some(time) = Time::parse(text, pattern) {
                self.time_digits.see(&time.iso);
                class |= pattern_bits(index, time.is_date);
            }
        }
        if class != 0 {
            self.common_patterns = Some(self.common_patterns.map_or(class, |it| it & class));
        }
        class
    }

    /// Whether `text` fits every pattern that all earlier dates fit, and so can rule none out.
    fn fits_common_patterns(&mut self, text: &str, context: Context) -> bool {
        let Some(common) = self.common_patterns.filter(|common| *common != 0) else { return false };
        context.formats.date_patterns.iter().enumerate().all(|(index, pattern)| {
            let wanted = common & (0b11 << (FIRST_PATTERN_BIT + 2 * index));
            wanted == 0
                || Time::parse(text, pattern).is_some_and(|time| {
                    self.time_digits.see(&time.iso);
                    pattern_bits(index, time.is_date) & wanted == wanted
                })
        })
    }

    #[inline]
    fn has_class(&self, class: u64, unit: Option<&str>) -> bool {
        self.samples.iter().any(|sample| sample.class == class && sample.unit.as_deref() == unit)
    }

    fn has_room_for(&self, unit: Option<&str>) -> bool {
        unit.is_none() || self.samples.len() < MAX_CLASSES
    }

    /// Keeps `text` if it is the first of its class.
    #[inline]
    fn keep(&mut self, class: u64, unit: Option<&str>, text: &str, context: Context) {
        let class = if context.has_semicolons { class | AMONG_SEMICOLONS } else { class };
        if !self.has_class(class, unit) && self.has_room_for(unit) {
            self.samples.push(Sample { class, unit: unit.map(String::from), text: text.into() });
        }
    }

    /// Adds the values that come after these in the table.
    pub(super) fn merge(&mut self, later: Self) {
        for sample in later.samples {
            let unit = sample.unit.as_deref();
            if !self.is_text && !self.has_class(sample.class, unit) && self.has_room_for(unit) {
                self.samples.push(sample);
            }
        }
        self.mixture.merge(later.mixture);
        self.amounts.merge(later.amounts);
        for (digits, later) in self.number_digits.iter_mut().zip(later.number_digits) {
            digits.merge(later);
        }
        self.time_digits.merge(later.time_digits);
        self.is_text |= later.is_text;
    }
}

/// The bits of a value that fits the date pattern with this index. Every date is a timestamp too.
fn pattern_bits(index: usize, is_date: bool) -> u64 {
    (if is_date { 0b11 } else { 0b01 }) << (FIRST_PATTERN_BIT + 2 * index)
}

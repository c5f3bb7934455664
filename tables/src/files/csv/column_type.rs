//! Choosing the format and the type that fit a whole column of CSV.

use arrow::datatypes::DataType;

use super::amounts::{Amount, Verdict};
use super::column_summary::{ColumnSummary, Formats, Sample};
use super::value_format::{Spelling, ValueFormat, is_boolean, unsigned};
use crate::TextOptions;
use crate::files::text::Column;

impl ColumnSummary {
    /// The column, if its type is not declared. With `defers_doubt`, words among numbers or dates
    /// are left for the scans that meet them to report.
    pub(super) fn infer(&self, name: &str, formats: &Formats, defers_doubt: bool) -> Column {
        let candidates = Candidates::narrowed(self.samples.iter(), formats, None);
        let column = self.column_of(name, &candidates);
        if defers_doubt && column.doubt.is_some() && column.doubt == self.mixture.doubt() {
            let figures = self.samples.iter().filter(|sample| !sample.is_unfit_word());
            let typed = self.column_of(name, &Candidates::narrowed(figures, formats, None));
            if typed.doubt.is_none() && !typed.data_type.is_string() {
                return Column { deferred_doubt: column.doubt, ..typed };
            }
        }
        column
    }

    /// Whether a tally stopped too soon for [`infer`](Self::infer) to be certain.
    pub(super) fn is_incomplete(&self, formats: &Formats) -> bool {
        (self.mixture.is_incomplete() || self.amounts.is_incomplete())
            && matches!(
                Candidates::narrowed(self.samples.iter(), formats, None).best(),
                None | Some(ValueFormat::Amount(..))
            )
    }

    fn column_of(&self, name: &str, candidates: &Candidates) -> Column {
        let text = |doubt| Column { doubt, ..Column::inferred(name, DataType::Utf8View) };
        let amounts_doubt = || match self.amounts.verdict(false) {
            Verdict::Doubt(doubt) => Some(doubt),
            _ => None,
        };
        let Some(best) = candidates.best() else {
            return text(candidates.conflict().or(self.mixture.doubt()).or_else(amounts_doubt));
        };
        if let ValueFormat::Amount(..) = best {
            match self.amounts.verdict(true) {
                Verdict::Numbers => {}
                Verdict::NoAmounts => return text(None),
                Verdict::Doubt(doubt) => return text(Some(doubt)),
            }
        }
        let data_type = match best {
            ValueFormat::Amount(mark, _) if self.number_digits(*mark).are_bigints() => {
                Ok(DataType::Int64)
            }
            ValueFormat::Number(mark) | ValueFormat::Amount(mark, _) => {
                self.number_digits(*mark).data_type()
            }
            ValueFormat::Timestamp(_) => self.time_digits.data_type(),
            _ => Ok(best.data_type()),
        };
        match (data_type, candidates.ambiguity()) {
            (Ok(data_type), None) => {
                let spelling = Spelling { format: best.clone(), ..Spelling::default() };
                Column { spelling, ..Column::inferred(name, data_type) }
            }
            (_, Some(doubt)) | (Err(doubt), _) => {
                Column { doubt: Some(doubt), ..Column::inferred(name, best.data_type()) }
            }
        }
    }

    /// The column, if its type is declared and this is a summary of all its values.
    pub(super) fn declare(&self, name: &str, declared: &DataType, formats: &Formats) -> Column {
        let candidates = Candidates::narrowed(self.samples.iter(), formats, Some(declared));
        let format = match candidates.best().cloned() {
            _ if declared.is_string() => ValueFormat::Text,
            None => ValueFormat::Cast,
            Some(ValueFormat::Amount(mark, _)) => {
                ValueFormat::Amount(mark, self.amounts.usual_unit().cloned().unwrap_or_default())
            }
            Some(ValueFormat::Date(pattern)) => ValueFormat::Timestamp(pattern),
            Some(format) => format,
        };
        let doubt = match declared.is_nested() {
            true => {
                Some("CSV holds nothing nested; declare it varchar, and split it in SQL".into())
            }
            false => candidates.ambiguity(),
        };
        let spelling = Spelling { format, ..Spelling::default() };
        Column { doubt, spelling, ..Column::declared(name, declared) }
    }

    /// As [`declare`](Self::declare), from a summary of the first rows alone. Gives `None` if those
    /// leave too much open. A scan fails if a later value fits the rival in the column's spelling.
    pub(super) fn declare_from_head(
        &self,
        name: &str,
        declared: &DataType,
        formats: &Formats,
        has_semicolons: bool,
    ) -> Option<Column> {
        let candidates = Candidates::narrowed(self.samples.iter(), formats, Some(declared));
        let column = self.declare(name, declared, formats);
        // Later rows may have unusual signs and groups, and times after their dates.
        let mut general = candidates.fitting.iter().filter_map(|format| match format {
            ValueFormat::Number(mark) => Some(ValueFormat::Amount(*mark, String::new())),
            ValueFormat::Timestamp(_) => Some(format.clone()),
            _ => None,
        });
        let (format, rival) = (general.next(), general.next());
        let is_open = match &format {
            _ if candidates.fitting.is_empty() => return Some(column),
            Some(ValueFormat::Amount(..)) => {
                rival.is_some() && has_semicolons && !declared.is_integer()
            }
            Some(_) => candidates.example.is_none(),
            // They are amounts, whose currency is the one that most of all the rows have.
            None => true,
        };
        let format = format?;
        let is_comma_assumed =
            format.decimal_mark() == Some(',') && formats.options.decimal.is_none();
        let spelling = Spelling { format, rival, is_comma_assumed };
        (!is_open && column.doubt.is_none()).then_some(Column { spelling, ..column })
    }

    /// Whether the column's name is more likely its first value.
    pub(super) fn is_like_a_value(
        &self,
        name: &str,
        declared: Option<&DataType>,
        formats: &Formats,
    ) -> bool {
        let fits = |format: &ValueFormat| format.fits(name);
        // `NaN` and `inf` are not taken for numbers here.
        (name.contains(|it: char| it.is_ascii_digit()) || is_boolean(name))
            && Candidates::narrowed(self.samples.iter(), formats, declared).fitting.iter().any(fits)
    }
}

/// The formats that fit every value of a column so far.
struct Candidates<'a> {
    options: &'a TextOptions,
    /// The likeliest comes first.
    fitting: Vec<ValueFormat>,
    /// The value that says the most about its marks.
    example: Option<&'a str>,
    /// Whether there was a value such as `1.5` in a file without semicolons, or any in one with them.
    has_decimal_point: bool,
    has_semicolons: bool,
    /// Once no format fits all values: those of the same kind, for as long as one fits each value.
    related: Vec<ValueFormat>,
    /// The first value that was written in another way.
    outlier: Option<&'a str>,
}

impl<'a> Candidates<'a> {
    fn narrowed(
        samples: impl Iterator<Item = &'a Sample>,
        formats: &Formats<'a>,
        declared: Option<&DataType>,
    ) -> Self {
        let fitting = formats.candidates(declared);
        let mut candidates = Self {
            options: formats.options,
            related: fitting.clone(),
            fitting,
            example: None,
            has_decimal_point: false,
            has_semicolons: false,
            outlier: None,
        };
        for sample in samples {
            candidates.widen(&sample.text);
            // In a declared column, a value that fits no format is left to the cast.
            if declared.is_none() || candidates.fitting.iter().any(|it| it.fits(&sample.text)) {
                candidates.narrow(sample);
            }
        }
        candidates
    }

    /// `None` if no format fits, or there are no values.
    fn best(&self) -> Option<&ValueFormat> {
        self.fitting.first().filter(|_| self.example.is_some())
    }

    /// Trades the formats of plain numbers for those of amounts, if one of those fits `text`.
    fn widen(&mut self, text: &str) {
        let Some(amount) = Amount::parse_styled(text) else { return };
        let widened: Vec<_> =
            self.fitting.iter().filter_map(|it| it.widened_for(&amount)).collect();
        if widened.iter().any(|format| format.fits(text)) {
            self.fitting = widened;
        }
    }

    /// Keeps the formats that fit the sample.
    fn narrow(&mut self, sample: &'a Sample) {
        let text = sample.text.as_str();
        let kind = self.fitting.first().map(ValueFormat::data_type);
        self.fitting.retain(|format| format.fits(text));
        if self.fitting.is_empty() {
            if let Some(kind) = kind {
                let is_alike = |other: DataType| {
                    other.is_numeric() && kind.is_numeric()
                        || other.is_temporal() && kind.is_temporal()
                };
                self.related.retain(|it| self.example.is_some() && is_alike(it.data_type()));
                self.outlier = Some(text);
            }
            if !self.related.iter().any(|format| format.fits(text)) {
                self.related.clear();
            }
            return;
        }
        self.has_semicolons |= sample.is_among_semicolons();
        self.has_decimal_point |=
            !sample.is_among_semicolons() && text.contains('.') && !text.contains(',');
        let says_more = |seen: &str| {
            !seen.contains(',') && (text.contains(',') || !unsigned(seen).contains(['.', '/', '-']))
        };
        if self.example.is_none_or(says_more) {
            self.example = Some(text);
        }
    }

    /// Names two values, if all are numbers or all are dates but no one format fits them.
    fn conflict(&self) -> Option<String> {
        let (one, other) = self.example.zip(self.outlier).filter(|_| !self.related.is_empty())?;
        Some(format!(
            "{one} and {other} are written in different ways; write them alike, or give the column's type as varchar in the source's `schema`"
        ))
    }

    /// Why the values could be read in another way. In a file that commas separate, `1.234` is in
    /// no doubt: where the comma is the decimal mark, files use semicolons.
    fn ambiguity(&self) -> Option<String> {
        let (best, example) = (self.fitting.first()?, self.example?);
        match (best, self.fitting.get(1)) {
            (
                ValueFormat::Number(_) | ValueFormat::Amount(..),
                Some(ValueFormat::Number(_) | ValueFormat::Amount(..)),
            ) if self.has_semicolons && example.contains('.') || example.contains(',') => {
                Some(format!(
                    "the mark in {example} may be a decimal mark or group thousands; set the source's options = {{ decimal = \".\" }} or \",\""
                ))
            }
            (ValueFormat::Number(',') | ValueFormat::Amount(',', _), _)
                if self.has_decimal_point && self.options.decimal.is_none() =>
            {
                Some(format!(
                    "{example} has a decimal comma, and other values seem to have a decimal point; set the source's options = {{ decimal = \",\" }} if that groups thousands"
                ))
            }
            _ if self.options.date_format.is_some() => None,
            (ValueFormat::Date(format), Some(ValueFormat::Date(_)))
            | (ValueFormat::Timestamp(format), Some(ValueFormat::Timestamp(_))) => Some(format!(
                "dates such as {example} may be day first or month first; set the source's options = {{ date_format = \"{format}\" }} or the like"
            )),
            (ValueFormat::Date(format) | ValueFormat::Timestamp(format), _)
                if format.contains("%y") =>
            {
                Some(format!(
                    "dates such as {example} do not give the century; set the source's options = {{ date_format = \"{format}\" }} to read 70 to 99 as 19xx"
                ))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::super::column_summary::Context;
    use super::*;

    /// Summarises each run of values by itself with `see`, and merges the summaries.
    fn summarize(
        runs: &[&[&str]],
        context: Context,
        see: fn(&mut ColumnSummary, &str, Context),
    ) -> ColumnSummary {
        let mut merged = ColumnSummary::default();
        for run in runs {
            let mut summary = ColumnSummary::default();
            run.iter().for_each(|value| see(&mut summary, value, context));
            let answer = serde_json::to_string(&summary).unwrap();
            merged.merge(serde_json::from_str(&answer).unwrap());
        }
        merged
    }

    fn infer(values: &[&str], comma_separated: bool) -> Result<Vec<String>, String> {
        let options = TextOptions::default();
        let formats = &Formats::new(&options);
        let context =
            Context { formats, declared: None, has_semicolons: !comma_separated, may_stop: true };
        let column = summarize(&[values], context, ColumnSummary::see).infer("x", formats, false);
        column.doubt.map_or(Ok(()), Err)?;
        let values = values.iter().map(|it| column.spelling.format.normalize(it).unwrap().into());
        Ok([column.data_type.to_string()].into_iter().chain(values).collect())
    }

    const FAMILIES: [&str; 5] = [
        "1|-7|0|1.5|1,5|1.234|1,234|-0.125|1,234.5|1.234,5|1e3|NaN|9007199254740993|1.0e-2",
        "1|2.50|$7.75|€9|(12.50)|1 234|1 234,50|+5|12%|$1.2M|09.50|41.75 EUR|612 345 678",
        "2026-01-31|2026-02-01 09:05:00.1234567|2026-02-01T09:05:00+01:00|1500-01-01|2026-1-5|2026-02-01T09:05:00.50Z|2262-01-01 00:00:00",
        "01/02/2026|13/02/2026|02/13/2026|1/2/2026 9:05|13/02/26|31.01.2026|2026-01-31",
        "1|2|3|2026-01-31|true|FALSE|N/A|Total|007|85123A|-|1.2.3",
    ];

    fn values() -> impl Strategy<Value = Vec<&'static str>> {
        prop::sample::select(&FAMILIES[..])
            .prop_flat_map(|all| prop::sample::subsequence(Vec::from_iter(all.split('|')), 1..5))
            .prop_flat_map(|few| prop::collection::vec(prop::sample::select(few), 1..9))
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::with_cases(1000) })]

        /// A run of one value cannot take any shortcut that rests on earlier values.
        #[test]
        fn neither_splitting_nor_shortcuts_change_a_column(
            values in values(),
            cut in 0..9usize,
            has_semicolons: bool,
            declared in prop::option::of(prop::sample::select(vec![DataType::Float64, DataType::Date32])),
        ) {
            let options = TextOptions::default();
            let (formats, declared) = (&Formats::new(&options), declared.as_ref());
            let context = Context { formats, declared, has_semicolons, may_stop: true };
            let column = |runs: &[&[&str]], see| {
                let summary = summarize(runs, context, see);
                let mut column = match declared {
                    Some(declared) => summary.declare("x", declared, formats),
                    None => summary.infer("x", formats, true),
                };
                // Which values a doubt quotes may differ.
                column.doubt = column.doubt.map(|it| it.rsplit("; ").next().unwrap().into());
                column
            };
            let singly: Vec<_> = values.chunks(1).collect();
            let expected = column(&singly, ColumnSummary::see_any);
            let (before, after) = values.split_at(cut.min(values.len()));
            prop_assert_eq!(column(&[before, after], ColumnSummary::see), expected);
        }
    }

    #[test]
    fn codes_and_ids_stay_text() {
        for code in ["007", "+4930123", "01234567890123456789", "1.2.3", "1e999"] {
            assert_eq!(infer(&["1", code], true).unwrap(), ["Utf8View", "1", code]);
        }
    }

    #[test]
    fn numbers_are_read_with_either_decimal_mark() {
        assert_eq!(infer(&["1,234.5", "-2"], true).unwrap(), ["Float64", "1234.5", "-2"]);
        assert_eq!(infer(&["1.234,5", "0,25"], false).unwrap(), ["Float64", "1234.5", "0.25"]);
        assert_eq!(infer(&["1.234"], true).unwrap(), ["Float64", "1.234"]);
        assert!(infer(&["-7", "1,234"], true).unwrap_err().contains("1,234"));
        assert!(infer(&["1.234", "2,5"], true).unwrap_err().contains("decimal point"));
        assert!(infer(&["1.234"], false).unwrap_err().contains("decimal"));
    }

    #[test]
    fn one_value_settles_the_order_of_day_and_month() {
        let settled = ["Date32", "2024-02-01", "2024-02-13"];
        assert_eq!(infer(&["01/02/2024", "13/02/2024"], true).unwrap(), settled);
        assert_eq!(infer(&["2/1/2024", "2/13/2024"], true).unwrap(), settled);
        assert_eq!(infer(&["1 Feb 2024", "13 February 2024"], true).unwrap(), settled);
        assert!(infer(&["01/02/2024"], true).unwrap_err().contains("day first"));
        assert!(infer(&["13/02/24"], true).unwrap_err().contains("century"));
        assert_eq!(infer(&["2/13/2024 9:05"], true).unwrap()[1], "2024-02-13 09:05:00");
    }
}

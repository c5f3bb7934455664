//! The options of a read or a write. Each is honoured, or changes nothing, or is refused by name.

use std::collections::{BTreeMap, HashMap};

use batchctl_job::Format;
use batchctl_tables::has_log;

use crate::error::{Error, Exception, Result};
use crate::request::Request;

/// Names are apart by spaces.
const DISCOVERY: &str = "path basePath pathGlobFilter recursiveFileLookup";
pub(super) const TIMES: &str = "dateFormat timestampFormat timestampNTZFormat timeZone";
pub(super) const MALFORMED: &str = "mode columnNameOfCorruptRecord";
pub(super) const CSV_SYNTAX: &str = "sep delimiter quote escape nullValue emptyValue ignoreLeadingWhiteSpace ignoreTrailingWhiteSpace";
pub(super) const CSV_FLOATS: &str = "nanValue positiveInf negativeInf";
pub(super) const JSON_SYNTAX: &str =
    "allowNumericLeadingZeros allowUnquotedControlChars allowUnquotedFieldNames";
pub(super) const JSON_TYPES: &str = "primitivesAsString dropFieldIfAllNull";

/// The other options that some format honours, and those that only tune Spark. As in Spark, one
/// that means nothing to a format is ignored there, such as `header` for Parquet.
const OTHERS: &str = "header inferSchema preferDate multiLine comment lineSep encoding charset \
    wholetext mergeSchema overwriteSchema compression codec maxRecordsPerFile partitionOverwriteMode \
    quoteAll escapeQuotes ignoreNullFields pretty \
    samplingRatio maxColumns maxCharsPerColumn inputBufferSize columnPruning optimizeWrite \
    parquet.block.size parquet.page.size parquet.enable.dictionary";

/// Options that are not honoured, each with the one value that it may have, if there is one.
const FILE_LIMITS: &str =
    "ignoreCorruptFiles=false ignoreMissingFiles=false modifiedBefore modifiedAfter";
const CSV_LIMITS: &str = "enforceSchema=true unescapedQuoteHandling=STOP_AT_DELIMITER locale=en-US \
    charToEscapeQuoteEscaping enableDateTimeParsingFallback singleVariantColumn extension=csv";
const JSON_LIMITS: &str = "prefersDecimal=false inferTimestamp=false allowComments=false \
    allowSingleQuotes=true allowNonNumericNumbers=true \
    allowBackslashEscapingAnyCharacter=false writeNonAsciiCharacterAsCodePoint=false locale=en-US \
    enableDateTimeParsingFallback singleVariantColumn";
const PARQUET_LIMITS: &str = "datetimeRebaseMode=CORRECTED int96RebaseMode=CORRECTED";
const AVRO_LIMITS: &str = "datetimeRebaseMode=CORRECTED ignoreExtension=true \
    positionalFieldMatching=false enableStableIdentifiersForUnionType=false";
const DELTA_LIMITS: &str = "readChangeFeed=false dataChange=true txnAppId txnVersion userMetadata";

/// Those that only a table with a log takes.
pub(super) const TRAVEL: &str = "versionAsOf timestampAsOf snapshot-id as-of-timestamp branch tag";
const LOG_WRITES: &str = "replaceWhere merge-schema overwrite-mode fanout-enabled";

pub(super) struct Options {
    pub format: Format,
    /// By name in lower case.
    values: BTreeMap<String, String>,
}

pub(crate) fn format_named(request: &Request, name: Option<&str>) -> Result<Format> {
    let default = request.session.settings.get("spark.sql.sources.default");
    let name = name.filter(|it| !it.is_empty()).or(default.as_deref()).unwrap_or("parquet");
    Ok(match name.to_lowercase().as_str() {
        "parquet" | "org.apache.spark.sql.parquet" => Format::Parquet,
        "delta" => Format::Delta,
        "iceberg" => Format::Iceberg,
        "avro" | "com.databricks.spark.avro" => Format::Avro,
        "csv" | "com.databricks.spark.csv" => Format::Csv,
        "json" | "org.apache.spark.sql.json" => Format::Json,
        "text" => Format::Text,
        _ => return Err(Error::unsupported(format_args!("the format {name:.100}"))),
    })
}

/// The value that `name` may have, if `limits` has the name.
fn limit<'a>(limits: &'a str, name: &str) -> Option<Option<&'a str>> {
    let split =
        |it: &'a str| it.split_once('=').map_or((it, None), |(own, only)| (own, Some(only)));
    limits.split(' ').map(split).find(|it| it.0.eq_ignore_ascii_case(name)).map(|it| it.1)
}

impl Options {
    pub(super) fn new(format: Format, given: &HashMap<String, String>) -> Result<Self> {
        let own_limits = match format {
            Format::Csv => CSV_LIMITS,
            Format::Json => JSON_LIMITS,
            Format::Parquet => PARQUET_LIMITS,
            Format::Avro => AVRO_LIMITS,
            Format::Delta => DELTA_LIMITS,
            _ => "",
        };
        let known = [DISCOVERY, TIMES, MALFORMED, CSV_SYNTAX, CSV_FLOATS, JSON_SYNTAX, JSON_TYPES];
        let mut known = [&known[..], &[OTHERS, CSV_LIMITS, JSON_LIMITS, PARQUET_LIMITS]].concat();
        known.extend([TRAVEL, LOG_WRITES].into_iter().filter(|_| has_log(format)));
        let mut values = BTreeMap::new();
        for (name, value) in BTreeMap::from_iter(given) {
            let is_allowed = match limit(own_limits, name).or(limit(FILE_LIMITS, name)) {
                Some(Some(only)) if !only.eq_ignore_ascii_case(value) => {
                    return Err(Error::unsupported(format_args!("the option {name}={value:.100}")));
                }
                Some(only) => only.is_some(),
                None => known.iter().any(|names| limit(names, name).is_some()),
            };
            if !is_allowed {
                return Err(Error::unsupported(format_args!("the option {name:.100} of {format}")));
            } else if values
                .insert(name.to_lowercase(), value.clone())
                .is_some_and(|it| it != *value)
            {
                return Err(
                    Exception::IllegalArgument.because(format!("the option {name} has two values"))
                );
            }
        }
        Ok(Self { format, values })
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.values.get(&name.to_lowercase()).map(String::as_str)
    }

    pub(super) fn set(&mut self, name: &str, value: &str) {
        self.values.insert(name.to_lowercase(), value.into());
    }

    /// Gives the option the value of a session's setting, unless it has its own.
    pub(super) fn default_to(&mut self, name: &str, request: &Request, setting: &str) {
        if let (None, Some(value)) = (self.get(name), request.session.settings.get(setting)) {
            self.set(name, &value);
        }
    }

    /// False unless it is set.
    pub(super) fn flag(&self, name: &str) -> Result<bool> {
        match self.get(name).map(str::to_lowercase).as_deref() {
            None | Some("false") => Ok(false),
            Some("true") => Ok(true),
            Some(_) => Err(self.invalid(name, "true or false")),
        }
    }

    /// Those of `names` that are set, as a name and a value in turn.
    pub(super) fn among(&self, names: &[&str]) -> Vec<String> {
        let names = names.iter().flat_map(|it| it.split(' '));
        names.filter_map(|name| Some([name.into(), self.get(name)?.into()])).flatten().collect()
    }

    /// In lower case and without its dashes, as in `utf8`.
    pub(super) fn encoding(&self) -> Option<String> {
        let given = self.get("encoding").or(self.get("charset"));
        given
            .filter(|_| self.format != Format::Text)
            .map(|it| it.to_lowercase().replace(['-', '_'], ""))
    }

    pub(super) fn line_separator(&self) -> Result<Option<String>> {
        match self.get("lineSep") {
            Some("") => Err(self.invalid("lineSep", "at least one character")),
            given => Ok(given.map(Into::into)),
        }
    }

    pub(super) fn invalid(&self, name: &str, wanted: &str) -> Error {
        let value = self.get(name).unwrap_or_default();
        Exception::IllegalArgument
            .because(format!("the option {name} is {wanted}, and not '{value:.100}'"))
    }

    /// For the first of `names` that is set.
    pub(super) fn unsupported(&self, names: &str) -> Error {
        Error::unsupported(format_args!(
            "the option {:.200} of {}",
            self.among(&[names]).join("="),
            self.format
        ))
    }
}

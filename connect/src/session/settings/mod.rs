//! `spark.conf`.
//!
//! - `known`: what each of Spark's settings means here. `catalogs`: those that name catalogs.

pub(crate) mod catalogs;
mod known;

use std::collections::BTreeMap;

use batchctl_functions::Zone;
use batchctl_job::JobSpec;
use batchctl_job::engine::Settings as JobSettings;
use parking_lot::Mutex;

pub(crate) use self::known::AUTO_MERGE;
use self::known::{ANSI, MAP_KEYS, TIME_ZONE, Values};
use crate::error::{Error, Exception, Result};

#[derive(Default)]
pub(crate) struct Settings {
    /// What the server was started with.
    initial: BTreeMap<String, String>,
    changed: Mutex<BTreeMap<String, String>>,
    /// The refusals that a client may have kept from its user.
    unheeded: Mutex<BTreeMap<String, Error>>,
}

impl Settings {
    /// From the command line, where a key is either Spark's or ours.
    pub(crate) fn starting_with(given: &[(String, String)]) -> Result<Self> {
        let mut initial = BTreeMap::new();
        for (key, value) in given {
            let key = if key.starts_with("spark.") { key.clone() } else { key.to_lowercase() };
            if !key.starts_with("spark.") {
                check_ours(&key, value)?;
            }
            initial.insert(spark_name(&key).to_owned(), checked(spark_name(&key), value)?);
        }
        Ok(Self { initial, ..Self::default() })
    }

    /// The settings of another session of the same server.
    pub(crate) fn afresh(&self) -> Self {
        Self { initial: self.initial.clone(), ..Self::default() }
    }

    /// Its value, or else Spark's default.
    pub(crate) fn get(&self, key: &str) -> Option<String> {
        self.given(key).or_else(|| Some(known::find(spark_name(key))?.0.to_owned()))
    }

    /// Its value, if it has been set.
    pub(crate) fn given(&self, key: &str) -> Option<String> {
        let key = spark_name(key);
        self.changed.lock().get(key).or(self.initial.get(key)).cloned()
    }

    /// A setting that may change answers, and that is not honoured, is refused.
    pub(crate) fn set(&self, key: &str, value: &str) -> Result<()> {
        let key = spark_name(key);
        self.changed.lock().insert(key.to_owned(), checked(key, value)?);
        self.unheeded.lock().remove(key);
        Ok(())
    }

    /// For a client that may go on after an error. No plan then runs until the key is set again.
    pub(crate) fn set_or_block_plans(&self, key: &str, value: &str) -> Result<()> {
        self.set(key, value).inspect_err(|error| {
            let message = format!("{}; to go on without it, unset it", error.message);
            self.unheeded.lock().insert(spark_name(key).into(), Error { message, ..*error });
        })
    }

    pub(crate) fn unset(&self, key: &str) {
        self.changed.lock().remove(spark_name(key));
        self.unheeded.lock().remove(spark_name(key));
    }

    /// Those that have been set.
    pub(crate) fn all(&self) -> Vec<(String, String)> {
        let mut all = self.initial.clone();
        all.extend(self.changed.lock().clone());
        all.into_iter().collect()
    }

    pub(crate) fn is_modifiable(key: &str) -> bool {
        match known::find(key) {
            Some((_, values)) => !matches!(values, Values::Default),
            None => is_ours(key),
        }
    }

    pub(crate) fn time_zone(&self) -> String {
        self.get(TIME_ZONE).unwrap_or_default()
    }

    /// Gives a job those that concern it.
    pub(crate) fn apply(&self, spec: &mut JobSpec) -> Result<()> {
        if let Some(refusal) = self.unheeded.lock().values().next() {
            return Err(refusal.clone());
        }
        let is_for_jobs = |key: &str| [ANSI, MAP_KEYS, TIME_ZONE].contains(&key) || is_ours(key);
        self.all().iter().filter(|it| is_for_jobs(&it.0)).for_each(|it| spec.set(&it.0, &it.1));
        Ok(())
    }
}

/// Two of our settings are Spark's by another name.
fn spark_name(key: &str) -> &str {
    match key {
        "sql.ansi" => ANSI,
        "sql.time_zone" => TIME_ZONE,
        other => other,
    }
}

fn is_ours(key: &str) -> bool {
    !key.starts_with("spark.") && JobSettings::keys().iter().any(|it| it == key)
}

fn check_ours(key: &str, value: &str) -> Result<()> {
    JobSettings::default().set(key, value).map_err(|it| Exception::IllegalArgument.because(it))
}

/// The value to keep. Those who read a flag compare it with `true`.
fn checked(key: &str, value: &str) -> Result<String> {
    if let Some(outcome) = catalogs::check(key, value) {
        return outcome.map(|()| value.to_owned());
    }
    let Some((default, values)) = known::find(key) else {
        if is_ours(key) {
            check_ours(key, value)?;
        } else if known::may_change_answers(key) {
            let message = format!("the setting {key} is not supported, and may change answers");
            return Err(Exception::Unsupported.because(message));
        }
        return Ok(value.to_owned());
    };
    let word = value.trim();
    let is_among = |all: &[&str]| all.iter().any(|it| it.eq_ignore_ascii_case(word));
    let wrong = |wanted: &str, condition| {
        let message = format!("the setting {key} must be {wanted}, not \"{value}\"");
        Err(Exception::IllegalArgument.because(message).with_condition(condition))
    };
    match values {
        Values::Any => Ok(value.to_owned()),
        Values::Flag if is_among(&["true", "false"]) => Ok(word.to_lowercase()),
        Values::Flag => wrong("true or false", "INVALID_CONF_VALUE.TYPE_MISMATCH"),
        Values::Number if word.parse::<i64>().is_ok() => Ok(word.to_owned()),
        Values::Number => wrong("a whole number", "INVALID_CONF_VALUE.TYPE_MISMATCH"),
        Values::Zone if Zone::named(value).is_some() => Ok(value.to_owned()),
        Values::Zone => wrong("a time zone", "INVALID_CONF_VALUE.TIME_ZONE"),
        Values::OneOf(all) if is_among(all) => Ok(word.to_owned()),
        Values::OneOf(all) => {
            wrong(&all.join(" or "), "INVALID_CONF_VALUE.OUT_OF_RANGE_OF_OPTIONS")
        }
        Values::Default if is_among(&[default]) => Ok(default.to_owned()),
        Values::Default => {
            Err(Error::unsupported(format!("the setting {key}={value}, which changes answers,")))
        }
    }
}

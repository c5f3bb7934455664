//! A table's protocol: the features that its readers and writers must know.

use serde::{Deserialize, Serialize};

use crate::Result;

/// From these versions on, a protocol lists its features.
const LISTING_READER: i32 = 3;
const LISTING_WRITER: i32 = 7;

/// The features that earlier versions imply, each with its reader and its writer version.
const LEGACY: [(&str, i32, i32); 7] = [
    ("appendOnly", 1, 2),
    ("invariants", 1, 2),
    ("checkConstraints", 1, 3),
    ("changeDataFeed", 1, 4),
    ("generatedColumns", 1, 4),
    ("columnMapping", 2, 5),
    ("identityColumns", 1, 6),
];

/// The later features that we can give a table, each with whether readers must know it too.
const GRANTED: [(&str, bool); 7] = [
    ("deletionVectors", true),
    ("domainMetadata", false),
    ("inCommitTimestamp", false),
    ("timestampNtz", true),
    ("typeWidening", true),
    ("v2Checkpoint", true),
    ("vacuumProtocolCheck", true),
];

/// As its action has it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Protocol {
    pub min_reader_version: i32,
    pub min_writer_version: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    reader_features: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    writer_features: Option<Vec<String>>,
}

impl Default for Protocol {
    /// Spark's, which every reader and writer knows.
    fn default() -> Self {
        let (reader_features, writer_features) = (None, None);
        Self { min_reader_version: 1, min_writer_version: 2, reader_features, writer_features }
    }
}

impl Protocol {
    /// Those that it lists, or that its versions imply.
    pub(super) fn features(&self) -> Vec<String> {
        let implied = LEGACY.iter().filter(|(_, reader, writer)| {
            *reader <= self.min_reader_version && *writer <= self.min_writer_version
        });
        self.writer_features.clone().unwrap_or_else(|| implied.map(|it| it.0.into()).collect())
    }

    pub(super) fn supports(&self, feature: &str) -> bool {
        self.features().iter().any(|it| it == feature)
    }

    pub(super) fn maps_columns(&self) -> bool {
        let is_listed = |features: &Vec<String>| features.iter().any(|it| it == "columnMapping");
        self.min_reader_version == 2 || self.reader_features.as_ref().is_some_and(is_listed)
    }

    /// Makes the least upgrade that gives it `feature`, which may be spelt in any case.
    pub(super) fn require(&mut self, feature: &str) -> Result<()> {
        let is_it = |name: &str| name.eq_ignore_ascii_case(feature);
        let (name, reader, writer) = if self.features().iter().any(|it| is_it(it)) {
            return Ok(());
        } else if let Some(legacy) = LEGACY.iter().find(|it| is_it(it.0)) {
            *legacy
        } else if let Some((name, is_for_readers)) = GRANTED.iter().find(|it| is_it(it.0)) {
            (*name, if *is_for_readers { LISTING_READER } else { 1 }, LISTING_WRITER)
        } else {
            return Err(format!("batchctl cannot give a table the feature {feature}").into());
        };
        self.raise(reader, writer)?;
        let for_readers = self.reader_features.as_mut().filter(|_| reader > 1);
        for list in for_readers.into_iter().chain(&mut self.writer_features) {
            if !list.iter().any(|it| it == name) {
                list.push(name.into());
            }
        }
        Ok(())
    }

    /// Raises its versions to at least these. It loses no feature.
    pub(super) fn raise(&mut self, reader: i32, writer: i32) -> Result<()> {
        if !(1..=LISTING_READER).contains(&reader) || !(1..=LISTING_WRITER).contains(&writer) {
            return Err(format!(
                "batchctl knows reader versions 1 to {LISTING_READER} and writer versions 1 to {LISTING_WRITER}"
            ).into());
        }
        let (features, maps_columns) = (self.features(), self.maps_columns());
        let least_writer = [1, 5, LISTING_WRITER][reader as usize - 1];
        self.min_reader_version = self.min_reader_version.max(reader);
        self.min_writer_version = self.min_writer_version.max(writer).max(least_writer);
        if self.min_writer_version == LISTING_WRITER {
            self.writer_features.get_or_insert(features);
        }
        if self.min_reader_version == LISTING_READER {
            let implied = maps_columns.then(|| "columnMapping".into());
            self.reader_features.get_or_insert(implied.into_iter().collect());
        }
        // The reader version 2 means column mapping, which writers must then know too.
        if self.maps_columns()
            && let Some(list) = &mut self.writer_features
            && !list.iter().any(|it| it == "columnMapping")
        {
            list.push("columnMapping".into());
        }
        Ok(())
    }

    /// The same protocol, as if it lacked these features of writers.
    pub(super) fn without(&self, features: &[&str]) -> Result<Self> {
        let mut listed = self.clone();
        listed.raise(LISTING_READER, LISTING_WRITER)?;
        let is_kept = |it: &String| !features.contains(&it.as_str());
        listed.writer_features.iter_mut().for_each(|list| list.retain(is_kept));
        Ok(listed)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn names() -> Vec<&'static str> {
        LEGACY.iter().map(|it| it.0).chain(GRANTED.iter().map(|it| it.0)).collect()
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn upgrades_in_any_order_lose_nothing_and_suit_the_kernel(
            wanted in prop::collection::vec(select(names()), 1..6),
        ) {
            let mut protocol = Protocol::default();
            for feature in wanted {
                let before = protocol.features();
                protocol.require(feature).unwrap();
                prop_assert!(protocol.supports(feature));
                prop_assert!(before.iter().all(|it| protocol.supports(it)));
                prop_assert_eq!(protocol.maps_columns(), protocol.supports("columnMapping"));
                let json = serde_json::to_value(&protocol).unwrap();
                prop_assert!(serde_json::from_value::<delta_kernel::actions::Protocol>(json).is_ok());
            }
        }
    }
}

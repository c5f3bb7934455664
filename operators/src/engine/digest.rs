//! Tells whether a recomputed task made the same rows as the attempt whose output was lost.

use super::mix;

/// The same for the same (partition, row) pairs, in any order and any batches.
#[derive(Debug, Default)]
pub struct Digest {
    sum: u64,
    /// One for each row of the current batch.
    rows: Vec<u64>,
}

impl Digest {
    /// Starts a batch, given the partition of each row.
    pub fn add_rows(&mut self, partitions: &[u32]) {
        self.sum = self.value();
        self.rows.clear();
        self.rows.extend(partitions.iter().map(|partition| mix(u64::from(*partition))));
    }

    /// Adds the batch's next column, given a hash of each value.
    pub fn add_column(&mut self, hashes: &[u64]) {
        self.rows.iter_mut().zip(hashes).for_each(|(row, hash)| *row = mix(*row ^ hash));
    }

    pub fn value(&self) -> u64 {
        self.rows.iter().fold(self.sum, |sum, row| sum.wrapping_add(*row))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(batches: &[&[(u32, u64, u64)]]) -> u64 {
        let mut digest = Digest::default();
        for rows in batches {
            digest.add_rows(&rows.iter().map(|row| row.0).collect::<Vec<_>>());
            digest.add_column(&rows.iter().map(|row| row.1).collect::<Vec<_>>());
            digest.add_column(&rows.iter().map(|row| row.2).collect::<Vec<_>>());
        }
        digest.value()
    }

    #[test]
    fn only_the_order_of_rows_is_ignored() {
        let original = digest(&[&[(0, 0, 7), (1, 5, 6)]]);
        assert_eq!(digest(&[&[(1, 5, 6)], &[], &[(0, 0, 7)]]), original);
        assert_ne!(digest(&[&[(1, 0, 7), (0, 5, 6)]]), original, "partitions swapped");
        assert_ne!(digest(&[&[(0, 7, 0), (1, 5, 6)]]), original, "columns swapped");
        assert_ne!(digest(&[&[(0, 0, 6), (1, 5, 7)]]), original, "values swapped between rows");
        assert_ne!(digest(&[&[(0, 0, 7), (0, 0, 7), (0, 0, 7), (1, 5, 6)]]), original, "repeats");
    }
}

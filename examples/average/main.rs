//! An average cannot be combined, but its sum and its count can.

use batchctl_operators::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Parts {
    sum: f64,
    count: i64,
}

#[derive(Deserialize)]
struct Average;

impl CombineActor for Average {
    type Value = Parts;

    fn combine(&mut self, total: &mut Parts, next: Parts) -> Result<()> {
        total.sum += next.sum;
        total.count += next.count;
        Ok(())
    }
}

fn main() {
    Bundle::new().combine::<Average>("average").serve();
}

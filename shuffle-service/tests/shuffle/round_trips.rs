use std::sync::Arc;

use arrow::array::{
    ArrayRef, DictionaryArray, Int64Array, ListBuilder, NullArray, RecordBatch, RecordBatchOptions,
    StringViewArray, StringViewBuilder, StructArray,
};
use arrow::datatypes::{Int8Type, Schema};
use arrow::util::display::array_value_to_string;
use batchctl_shuffle_service::SortKey;
use batchctl_shuffle_service::protocol::Control;
use futures::TryStreamExt;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::rig::{Outside, PLENTY, Rig, column, noise, numbers};

async fn round_trip(rig: &Rig, batches: &[RecordBatch]) -> (Vec<RecordBatch>, u64) {
    let (location, size) = rig.seal(&[rig.write(0, batches).await.unwrap()]).await;
    (
        rig.read(&location, batches[0].schema(), 0..rig.partitions, 0..1)
            .try_collect()
            .await
            .unwrap(),
        size.raw_bytes,
    )
}

fn rows_as_text(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let row = |batch: &RecordBatch, row| {
        batch.columns().iter().map(|column| array_value_to_string(column, row).unwrap()).collect()
    };
    let mut rows: Vec<_> = batches
        .iter()
        .flat_map(|batch| (0..batch.num_rows()).map(move |index| row(batch, index)))
        .collect();
    rows.sort();
    rows
}

#[actix::test]
async fn a_read_gives_its_partitions_of_its_maps_in_map_order() {
    let rig = Rig::new(3, PLENTY, 0).await;
    let mut accepted = Vec::new();
    for map in (0..4).rev() {
        accepted.insert(
            0,
            rig.write(map, &[numbers((0..6).map(|row| i64::from(map) * 10 + row))]).await.unwrap(),
        );
    }
    let (location, size) = rig.seal(&accepted).await;
    assert_eq!(size.rows, 24);
    let batches: Vec<_> =
        rig.read(&location, numbers([]).schema(), 1..3, 1..4).try_collect().await.unwrap();
    assert_eq!(column(&batches, 0), [11, 14, 12, 15, 21, 24, 22, 25, 31, 34, 32, 35]);
}

#[actix::test]
async fn a_client_reads_only_what_has_been_offered() {
    let mut rig = Rig::new(1, PLENTY, 0).await;
    let (location, _) = rig.seal(&[rig.write(0, &[numbers([7])]).await.unwrap()]).await;
    rig.bus = batchctl_bus::Bus::new(Arc::new(Outside(rig.wire.clone()))).await.unwrap();
    // The clock moves only while every task waits.
    tokio::time::pause();
    assert!(rig.read_numbers(&location).await.unwrap_err().to_string().contains("no answer"));
    rig.control(0, Control::Offer(rig.shuffle)).await;
    assert_eq!(rig.read_numbers(&location).await.unwrap(), [7]);
}

#[actix::test]
async fn blocks_reach_the_home_while_the_map_runs() {
    let rig = Rig::new(2, PLENTY, 0).await;
    let (_, mut writer) = rig.writer(0, numbers([]).schema());
    for _ in 0..100 {
        writer.write(numbers(noise(0..10_000)), &[1; 10_000]).await.unwrap();
    }
    assert!(rig.nodes[0].usage().await.memory_bytes > 1 << 20);
}

#[actix::test]
async fn nested_views_and_dictionaries_travel_without_their_unused_values() {
    let batch = |seed: usize| {
        let words: Vec<_> = (0..100).map(|n| format!("{seed} {n:0>200}")).collect();
        let mut lists = ListBuilder::new(StringViewBuilder::new());
        words.iter().for_each(|word| lists.append_value([Some(word), None]));
        let views: ArrayRef = Arc::new(StringViewArray::from_iter_values(&words));
        // Together, the batches hold more values than these keys can count.
        let dictionary: ArrayRef =
            Arc::new(words.iter().map(String::as_str).collect::<DictionaryArray<Int8Type>>());
        let record = StructArray::try_from(vec![("view", views.clone())]).unwrap();
        let columns: [ArrayRef; 5] = [
            views,
            dictionary,
            Arc::new(lists.finish()),
            Arc::new(record),
            Arc::new(NullArray::new(100)),
        ];
        RecordBatch::try_from_iter_with_nullable(
            ["a", "b", "c", "d", "e"]
                .into_iter()
                .zip(columns)
                .map(|(name, column)| (name, column, true)),
        )
        .unwrap()
    };
    let written: Vec<_> = (0..20).map(batch).collect();
    let (read, raw_bytes) = round_trip(&Rig::new(10, PLENTY, 0).await, &written).await;
    assert_eq!(rows_as_text(&read), rows_as_text(&written));
    let text_bytes = 20 * 100 * 4 * 203;
    assert!(raw_bytes < text_bytes * 3 / 2, "{raw_bytes} bytes for {text_bytes} of text");
}

#[actix::test]
async fn rows_without_columns_keep_their_count() {
    let options = RecordBatchOptions::new().with_row_count(Some(20_000));
    let batch =
        RecordBatch::try_new_with_options(Arc::new(Schema::empty()), vec![], &options).unwrap();
    let (read, _) = round_trip(&Rig::new(1, PLENTY, 0).await, &[batch]).await;
    assert_eq!(read.iter().map(RecordBatch::num_rows).sum::<usize>(), 20_000);
}

#[actix::test]
async fn a_home_spills_past_its_budget_and_is_empty_after_the_job() {
    let rig = Rig::new(1, 100_000, PLENTY).await;
    let (read, _) = round_trip(&rig, &[numbers(noise(0..100_000))]).await;
    assert_eq!(column(&read, 0), noise(0..100_000));
    let usage = rig.nodes[0].usage().await;
    assert!(usage.memory_bytes <= 100_000 && usage.disk_bytes > 600_000, "{usage:?}");
    rig.control(0, Control::DropJob(rig.shuffle.job)).await;
    assert_eq!(rig.nodes[0].usage().await, Default::default());
    assert!(rig.nodes[0].segments().is_empty());
}

/// Checks that rows (key, serial) come back as a stable sort would give them. Those that ascend
/// are in three ranges.
async fn check_merge(maps: &[Vec<Vec<i64>>], task_memory: usize, descending: bool) -> u64 {
    let mut rig = Rig::new(if descending { 1 } else { 3 }, PLENTY, 0).await;
    rig.bounds = (!descending).then(|| vec![-3, 4]);
    (rig.order, rig.task_memory) =
        (vec![SortKey { column: 0, descending, nulls_first: false }], task_memory);
    let (mut expected, mut accepted, mut schema) = (Vec::new(), Vec::new(), None);
    for (map, batches) in (0..).zip(maps) {
        let mut batch = |keys: &Vec<i64>| {
            let serials = expected.len() as i64..(expected.len() + keys.len()) as i64;
            expected.extend(keys.iter().copied().zip(serials.clone()));
            let columns: [ArrayRef; 2] = [
                Arc::new(Int64Array::from(keys.clone())),
                Arc::new(Int64Array::from_iter_values(serials)),
            ];
            RecordBatch::try_from_iter(["key", "serial"].into_iter().zip(columns)).unwrap()
        };
        let batches: Vec<_> = batches.iter().map(&mut batch).collect();
        schema = Some(batches[0].schema());
        accepted.push(rig.write(map, &batches).await.unwrap());
    }
    let (location, _) = rig.seal(&accepted).await;
    let read: Vec<_> = rig
        .read(&location, schema.unwrap(), 0..rig.partitions, 0..u32::MAX)
        .try_collect()
        .await
        .unwrap();
    expected.sort_by_key(|(key, _)| if descending { -key } else { *key });
    assert_eq!(column(&read, 0).into_iter().zip(column(&read, 1)).collect::<Vec<_>>(), expected);
    rig.spill.written()
}

#[actix::test]
async fn long_runs_merge_in_memory_or_through_the_disk() {
    let keys = |seed: i64| {
        noise(seed * 10_000..(seed + 1) * 10_000).into_iter().map(|n| n % 5000).collect()
    };
    let maps: Vec<Vec<_>> =
        (0..3).map(|map| (0..3).map(|batch| keys(map * 3 + batch)).collect()).collect();
    assert_eq!(check_merge(&maps, usize::MAX, false).await, 0);
    assert!(check_merge(&maps, 0, false).await > 0);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), cases: 48, ..ProptestConfig::default() })]

    #[test]
    fn merging_is_a_stable_sort_under_any_budget(
        maps in prop::collection::vec(prop::collection::vec(prop::collection::vec(-9..9i64, 0..30), 1..5), 1..6),
        task_memory in 0..20_000usize,
        descending: bool,
    ) {
        actix::System::new().block_on(check_merge(&maps, task_memory, descending));
    }
}

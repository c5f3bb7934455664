//! The strict parser changes no answer: it agrees with the lenient one, and with `serde_json`.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Int64Type};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value as Json;

use super::file_schema::{add_rows, holds, write_example};
use super::inference::Shape;
use super::keys::Keys;
use super::reading::Reader;
use super::strict::Cursor;
use super::tokens::{Leniency, Tokens};
use crate::Zone;
use crate::formats::columns::Column;
use crate::formats::options::Options;
use crate::types::{BIGINT, BOOLEAN, DATE, DOUBLE, INT, STRING, array_of, map_of, struct_of};

const LINES: [&str; 4] = [
    r#"{"s": "a\n\u00e9é", "n": 12, "l": [{"x": 1, "y": "p"}, null, {}], "m": {"k": [1.5e1]}}"#,
    r#"{"n":-30,"a key of some length":true,"other":[{"s":1},"\""],"s":"a longer string"}"#,
    r#"{ "s" : {"q": [1.50, null]} , "d":"2026-01-31","\u006e":0,"m":{"k":null,"k":[]}}"#,
    r#"{"l":[{"y":7,"x":2,"x":3}],"_corrupt_record":"x","n":null,"s":""}"#,
];

fn schema() -> DataType {
    struct_of([
        ("n", BIGINT),
        ("s", STRING),
        ("l", array_of(struct_of([("x", INT), ("y", STRING)]))),
        ("m", map_of(STRING, array_of(DOUBLE))),
        ("a key of some length", BOOLEAN),
        ("d", DATE),
        ("_corrupt_record", STRING),
    ])
}

/// Some of [`LINES`], each with a few characters changed.
fn damaged_lines() -> impl Strategy<Value = Vec<String>> {
    let marks = Vec::from_iter("{}[],:\"'\\ \t-+.019eEunsx".chars());
    let edit = (0..90usize, 0..3usize, prop::option::of(prop::sample::select(marks)));
    let line = (prop::sample::select(&LINES[..]), prop::collection::vec(edit, 0..3));
    let line = line.prop_map(|(line, edits)| {
        let mut characters = Vec::from_iter(line.chars());
        for (start, removed, inserted) in edits {
            let end = characters.len().min(start + removed);
            characters.splice(start.min(end)..end, inserted);
        }
        String::from_iter(characters)
    });
    prop::collection::vec(line, 1..12)
}

fn example(shape: &Shape) -> String {
    let mut text = String::new();
    write_example(&mut text, shape);
    text
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::with_cases(500) })]

    #[test]
    fn a_record_that_is_read_directly_has_the_same_values(lines in damaged_lines()) {
        let (schema, zone) = (schema(), Zone::named("UTC").unwrap());
        let mut reader = Reader::new(&Options::default(), &schema, &zone).unwrap();
        let (mut column, mut keys) = (Column::new(&schema), Keys::default());
        let (mut records, mut direct) = (Vec::new(), Vec::new());
        for (row, line) in lines.iter().enumerate() {
            records.push(reader.record(line, &schema).unwrap());
            match reader.read_directly(line, &mut column, &mut keys) {
                true => direct.push(row),
                false => column.push(records[row], &reader.cells),
            }
            prop_assert!(direct.contains(&row) || !LINES[..3].contains(&line.as_str()), "{}", line);
            if row % 3 == 0 {
                column.settle(&reader.cells);
            }
        }
        let found = column.finish(&reader.cells).unwrap();
        prop_assert_eq!(&found, &reader.cells.to_array(&records, &schema).unwrap());

        let numbers = found.as_struct().column(0).as_primitive::<Int64Type>();
        let strings = found.as_struct().column(1).as_string_view();
        for row in direct {
            // It refuses some standard JSON, such as a number that no double holds.
            let Ok(json) = lines[row].parse::<Json>() else { continue };
            prop_assert_eq!(numbers.is_null(row), json["n"].is_null());
            prop_assert!(json["n"].as_i64().is_none_or(|it| it == numbers.value(row)));
            prop_assert!(json["s"].as_str().is_none_or(|it| it == strings.value(row)));
        }
    }

    #[test]
    fn a_record_that_a_shape_holds_does_not_widen_it(lines in damaged_lines()) {
        let (mut shape, mut tokens) = (Shape::Struct(Vec::new()), Tokens::new(Leniency::default()));
        for line in lines.iter().chain(&lines).filter(|it| it.starts_with('{')) {
            let before = example(&shape);
            let is_held = holds(&shape, &mut Cursor::new(line), &mut Keys::default()).is_some();
            let is_read = add_rows(&mut shape, line, &mut tokens, false).is_ok();
            prop_assert!(!is_held || is_read && example(&shape) == before, "{}", line);
        }
    }
}

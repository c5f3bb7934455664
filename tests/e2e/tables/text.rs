//! Text files: compressed, split, written, and with bad rows.

use super::peers::peer;
use super::{Table, by_p};
use crate::harness::Desk;

#[test]
fn compressed_text_reads_whole_or_not_at_all() {
    let desk = Desk::new();
    for (name, codec) in [("a.csv.gz", "gzip"), ("b.tsv.zst", "zstd"), ("c.jsonl.gz", "gzip")] {
        let line =
            |n| if name.contains("json") { format!("{{\"n\": {n}}}\n") } else { format!("{n}\n") };
        let header = if name.contains("json") { "" } else { "n\n" };
        let path = format!("t/{name}");
        desk.write(&path, header.to_owned() + &(0..5000).map(line).collect::<String>());
        peer(&desk, &["compress_in_two_parts", &path, codec]);
        let sql = format!("select count(*), sum(n) from {}", &name[..1]);
        assert_eq!(desk.run(&sql, &["--set=scan.split_bytes=1KB"]).rows(), ["5000,12497500"]);
        let whole = std::fs::read(desk.path(&path)).unwrap();
        desk.write(&path, &whole[..whole.len() - 9]);
        desk.run(&sql, &[]).fails(1, &[name]);
    }
}

#[test]
fn written_text_reads_back() {
    let rows = "select * from (values (1, 'a,\\\"b\\\"' || chr(10) || 'c', date '2026-01-31', 1.5::double, 'p'), (2, null, null, null, 'p')) v(n, s, d, f, p)";
    for format in ["csv", "json"] {
        let desk = Desk::new();
        let table = Table::new(&desk, "x", format);
        table.write(rows, &by_p("append")).ok();
        assert_eq!(
            table.ask("select * from x").ok(),
            "n,s,d,f,p\n1,\"a,\"\"b\"\"\nc\",2026-01-31,1.5,p\n2,,,,p\n"
        );
    }
}

#[test]
fn text_is_not_written_so_that_it_would_be_misread() {
    let desk = Desk::new();
    let (csv, json) = (Table::new(&desk, "c", "csv"), Table::new(&desk, "j", "json"));
    csv.write("select null::varchar as s, 'a' as p", &by_p("append")).fails(1, &["blank line"]);
    csv.write("select 'a;b' as \"x;y\"", "").ok();
    assert_eq!(csv.ask("select * from x").ok(), "x;y\na;b\n");
    json.write("select 1 as id", "").ok();
    json.write("select 2 as \"ID\"", "mode = 'append'").ok();
    assert_eq!(json.rows("id"), "1 2");
}

#[test]
fn options_read_what_spark_and_spreadsheets_write() {
    let desk = Desk::new();
    desk.write("x.csv", "\"say \\\"hi\\\"\";31/01/2026 9:05 PM;1.234\nb;;12,50\nc;;N/A\nd;-;-\n");
    let source = r#"[sources.raw]
        path = 'x.csv'
        schema = { _c2 = 'decimal(9, 2)' }
        options = { header = false, escape = '\', date_format = '%d/%m/%Y %I:%M %p', nulls = ['-'], quarantine = 'bad' }"#;
    let table = Table::new(&desk, "out", "parquet");
    table.write("select * from raw", source).ok();
    assert_eq!(table.rows("*"), "\"say \"\"hi\"\"\",2026-01-31T21:05:00,1234.00 b,,12.50 d,,");
}

#[test]
fn only_the_partitions_that_are_read_decide_types_and_bad_rows() {
    let desk = Desk::new();
    desk.write("t/c/p=1/x.csv", "n,s\n9,a\n10,b\n");
    desk.write("t/c/p=2/x.csv", "n,s\n1,2,3\n");
    desk.write("t/c/p=3/x.csv", "n,s\nN/A,c\n");
    let table = Table::new(&desk, "out", "parquet");
    table.write("select max(n) as a, max(n * 2) as b from c where p = '1'", "").ok();
    assert_eq!(table.rows("*"), "10,20");
    assert_eq!(desk.run("select max(n) from c where p = '1'", &[]).rows(), ["10"]);
    let keys = "mode = 'append'\n[sources.c]\npath = 't/c'\noptions.quarantine = 'bad'";
    table.write("select count(*) as a from c where p = '2'", keys).fails(2, &["every row is bad"]);
}

#[test]
fn bad_rows_fail_the_job_or_go_to_quarantine() {
    for (name, content, bad_lines) in [
        ("x.csv", "n,s\n1,a\n2\n3,c\nfour,d\n5,e,f\n6,g\n", "3 5 6"),
        ("x.jsonl", "{\"n\":1}\n{\"n\":\n{\"n\":3}\n{\"n\":\"four\"}\n[5]\n{\"n\":6}\n", "2 4 5"),
    ] {
        let desk = Desk::new();
        desk.write(name, content);
        let table = Table::new(&desk, "out", "parquet");
        let source = format!("[sources.raw]\npath = '{name}'\nschema = {{ n = 'int' }}\n");
        let first = format!("line {}", &bad_lines[..1]);
        table.write("select n from raw", &source).fails(1, &[name, &first, "quarantine"]);
        let keys = source + "options = { quarantine = 'bad' }";
        table.start(&["run", "--set=scan.split_bytes=1"], "select n from raw", &keys).wait().ok();
        assert_eq!(table.rows("n"), "1 3 6");
        let bad = Table::new(&desk, "bad", "json");
        assert_eq!(bad.rows("line"), bad_lines);
        let four = bad.ask("select file, error from x where text like '%four%'").rows();
        assert!(four.len() == 1 && four[0].contains(name) && four[0].contains("four"), "{four:?}");
    }
}

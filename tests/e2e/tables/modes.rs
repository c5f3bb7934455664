//! What each mode replaces, and what is never replaced.

use super::{Table, by_p, values};
use crate::harness::Desk;

pub fn try_each_mode(table: Table) {
    let write = |rows, mode| table.write(&values(rows), &by_p(mode));
    let holds = |rows: &str| assert_eq!(table.rows("n || p"), rows, "{}", table.format);
    write("1a 2b", "error-if-exists").ok();
    write("3a", "error-if-exists").fails(2, &["already exists", "mode"]);
    write("3a 4c", "append").ok();
    holds("1a 2b 3a 4c");
    write("5a 6d", "overwrite-partitions").ok();
    holds("2b 4c 5a 6d");
    let nothing = values("1a") + " where false";
    table.write(&nothing, &by_p("overwrite-partitions")).ok();
    table.write(&nothing, &by_p("overwrite")).fails(1, &["allow_empty"]);
    table.write(&values("1a"), "mode = 'append'").fails(2, &["partition_by = [\"p\"]"]);
    holds("2b 4c 5a 6d");
    write("7b 8e", "overwrite").ok();
    holds("7b 8e");
    table.write(&nothing, &(by_p("overwrite") + "allow_empty = true")).ok();
    match table.format {
        "json" => table.ask("select * from x").fails(1, &["is empty"]),
        format => assert_eq!(table.ask("select * from x").ok(), "n,p\n", "{format}"),
    }
    write("9a", "append").ok();
    holds("9a");
}

#[test]
fn each_mode_replaces_what_it_says_in_each_format() {
    for format in ["parquet", "csv", "json", "delta"] {
        let desk = Desk::new();
        try_each_mode(Table::new(&desk, "lake/x", format));
        assert_eq!(desk.list("lake"), ["x"]);
    }
}

#[test]
fn no_rows_make_a_table_with_its_columns() {
    for (format, keys) in
        [("parquet", by_p("append")), ("csv", "".into()), ("delta", by_p("append"))]
    {
        let desk = Desk::new();
        let table = Table::new(&desk, "x", format);
        table.write(&(values("1a") + " where false"), &keys).ok();
        assert_eq!(table.ask("select * from x").ok(), "n,p\n");
    }
}

#[test]
fn an_overwrite_removes_nothing_that_is_no_part_of_the_table() {
    let desk = Desk::new();
    let table = Table::new(&desk, "x", "parquet");
    table.write(&values("1a"), &by_p("append")).ok();
    for stranger in ["x/notes.txt", "x/p=a/old.csv", "x/backup/1.parquet"] {
        desk.write(stranger, "mine");
        table.write(&values("2a"), &by_p("overwrite")).fails(2, &[stranger, "no part"]);
        std::fs::remove_file(desk.path(stranger)).unwrap();
    }
    desk.write("x/_README", "mine");
    desk.write("x/p=a/.owner", "mine");
    table.write(&values("2b"), &by_p("overwrite")).ok();
    assert_eq!(table.rows("n || p"), "2b");
    assert!(desk.path("x/_README").exists() && desk.path("x/p=a/.owner").exists());

    Table::new(&desk, "a%20b", "delta").write(&values("1a"), "").fails(2, &["hex digits"]);
    desk.write("x/_spark_metadata/0", "");
    table.write(&values("3b"), &by_p("append")).fails(2, &["_spark_metadata"]);
    Table { format: "delta", ..table }
        .write(&values("3b"), &by_p("overwrite"))
        .fails(2, &["no Delta table"]);
    Table::new(&desk, "d", "delta").write(&values("1a"), &by_p("append")).ok();
    for path in ["d", "d/p=a"] {
        Table::new(&desk, path, "parquet")
            .write(&values("1a"), "mode = 'overwrite'")
            .fails(2, &["is a Delta table"]);
    }
    Table::new(&desk, "d/p=a", "parquet").ask("select * from x").fails(2, &["is a Delta table"]);
}

#[test]
fn appended_rows_take_the_columns_of_the_table_or_are_refused() {
    for format in ["parquet", "delta"] {
        let desk = Desk::new();
        let table = Table::new(&desk, "x", format);
        let append = |sql| table.write(sql, "mode = 'append'");
        append("select 1::int as N, 1.25 as price").ok();
        append("select 2.5 as price, 2::bigint as n").ok();
        append("select 3 as n").ok();
        append("select 4 as n, 0.125 as price").fails(1, &["price", "exactly"]);
        append("select 5000000000 as n").fails(1, &["column N", "exactly"]);
        append("select [1] as n").fails(2, &["column n", "cast it"]);
        assert_eq!(table.rows("*"), "1,1.25 2,2.50 3,");
        match (format, append("select 4 as n, 'new' as note")) {
            ("delta", ran) => ran.fails(2, &["no such column", "note"]),
            _ => assert_eq!(table.rows("n, note"), "1, 2, 3, 4,new"),
        }
    }
}

#[test]
fn a_check_that_finds_a_row_keeps_every_sink_unpublished() {
    let desk = Desk::new();
    let table = Table::new(&desk, "lake/x", "parquet");
    let keys = "mode = 'overwrite'
        [sinks.copy]\ninput = 'result'\npath = 'lake/copy'\nmode = 'append'
        [checks.small]\nsql = 'select * from result where n > 5'";
    table.write(&values("1a"), keys).ok();
    let refused = table.write(&values("2a 7z"), keys);
    assert!(refused.stderr.contains("| 7 | z |"), "{}", refused.stderr);
    refused.fails(1, &["check small"]);
    assert_eq!([table.rows("n"), Table { path: "lake/copy", ..table }.rows("n")], ["1", "1"]);
    table.write(&values("2a"), &keys.replace("n > 5", "m > 5")).fails(2, &["check small", "m"]);
    assert_eq!(desk.list("lake"), ["copy", "x"]);
}

#[test]
fn a_dry_run_says_what_would_be_replaced_and_changes_nothing() {
    for format in ["parquet", "delta"] {
        let desk = Desk::new();
        let table = Table::new(&desk, "lake/x", format);
        let dry = |mode| {
            table.start(&["run", "--dry-run", "--json"], &values("5a 6z"), &by_p(mode)).wait()
        };
        assert_eq!(dry("append").json()["sinks"]["out"]["exists"], false);
        assert!(!desk.path("lake").exists());
        table.write(&values("1a 2b"), &by_p("append")).ok();
        let before = desk.find("lake", "");
        for (mode, replaced) in [
            ("append", &[][..]),
            ("overwrite-partitions", &["p=a"]),
            ("overwrite", &["p=a", "p=b"]),
        ] {
            let sink = &dry(mode).json()["sinks"]["out"];
            assert_eq!(
                (&sink["partitions"], &sink["files"]),
                (&replaced.into(), &replaced.len().into())
            );
        }
        dry("error-if-exists").fails(2, &["already exists"]);
        assert_eq!(desk.find("lake", ""), before);
    }
}

//! What is used twice runs once.

use super::*;

fn scans(status: &Value) -> usize {
    stages(status).filter(|stage| stage["label"].to_string().contains("scan x")).count()
}

#[test]
fn a_subplan_runs_once_unless_it_draws_random_numbers() {
    let desk = Desk::new();
    table(&desk, "x", "select value % 100 as k from range(1000)", 500);
    let twice = |value| {
        format!(
            "with t as (select k, sum({value}) as n from x group by k) select count(*) from t a join t b on a.k = b.k and a.n = b.n"
        )
    };
    let [with, without] = with_and_without(&desk, "reuse", &twice("k"), "", &["100"], "is reused");
    assert_eq!((scans(&with), scans(&without)), (1, 2));
    // As in Spark, a CTE is one draw for all its readers, and two mentions of `random()` are two.
    assert_eq!(run(&desk, &twice("random()"), "").rows, ["100"]);
    let draw = "(select k, sum(random()) as n from x group by k)";
    let two_draws = format!("select count(*) from {draw} a join {draw} b using (k, n)");
    assert_eq!(run(&desk, &two_draws, "").rows, ["0"]);
}

fn two_sinks(desk: &Desk, step: &str, [first, second]: [&str; 2], flag: &str) -> Value {
    let job = format!(
        "version = 1\nsteps.shared = {{ {step} }}\nsteps.a.sql = \"{first}\"\nsteps.b.sql = \"{second}\"
        sinks.a = {{ input = 'a', path = 'a', mode = 'overwrite' }}
        sinks.b = {{ input = 'b', path = 'b', mode = 'overwrite' }}"
    );
    desk.write("job.toml", job);
    desk.batchctl(&["run", "job.toml", "--tables=t", "--json", SPREAD[0], SPREAD[1], flag]).json()
}

#[test]
fn a_step_runs_once_for_the_rows_and_columns_that_its_readers_want() {
    let desk = Desk::new();
    for day in 1..=3 {
        // Nobody reads the column that is in doubt, or the day that is damaged.
        desk.write(
            &format!("t/x/day={day}/x.csv"),
            format!("k,n,doubt\n1,{day},01/02/2026\n1,5,\n{}", ["2,7,", "3"][day / 3]),
        );
    }
    let step = "sql = 'select *, sum(n) over (partition by day, k) as total from x'";
    let readers = [
        "select max(total) from shared where day = '1'",
        "select sum(n + total) from shared where day = '2' and k = 1",
    ];
    for (key, flag, expected) in [("", "true", 1), ("", "false", 2), (", cache = false", "true", 2)]
    {
        let status = two_sinks(
            &desk,
            &format!("{step}{key}"),
            readers,
            &format!("--set=adapt.reuse={flag}"),
        );
        assert_eq!([rows_of(&desk, "a"), rows_of(&desk, "b")], [["7"], ["21"]]);
        assert_eq!(scans(&status), expected, "{status}");
        assert_eq!(told(&status, "reuse").matches("step shared").count(), 2 * (2 - expected));
    }
}

#[test]
fn a_loop_shares_a_step_that_is_listed_after_it() {
    let desk = Desk::new();
    let job = "version = 1
        steps.last = { input = 'zero', iterate = { next = 'next', max_rounds = 1 } }
        steps.zero.sql = 'select 0::double as r'
        steps.next.sql = 'select last.r + lot.r as r from last, lot'
        steps.lot.sql = 'select random() as r'
        sinks.a = { input = 'last', path = 'a' }
        sinks.b = { input = 'lot', path = 'b' }";
    desk.write("job.toml", job);
    desk.batchctl(&["run", "job.toml"]).ok();
    assert_eq!(rows_of(&desk, "a"), rows_of(&desk, "b"));
}

#[test]
fn a_kept_step_has_the_same_rows_in_the_same_order_for_all() {
    let desk = Desk::new();
    table(&desk, "x", "select value * 7919 % 1000 as k from range(1000)", 250);
    let (all, flag) = ("select * from shared", "--set=shuffle.partitions=3");
    two_sinks(&desk, "sql = 'select k, random() as r from x order by k desc'", [all, all], flag);
    let rows = rows_of(&desk, "a");
    assert!(
        rows.iter()
            .map(|row| row.split(',').next().unwrap().parse::<i32>().unwrap())
            .eq((0..1000).rev())
    );
    assert_eq!(rows, rows_of(&desk, "b"));
    for step in [
        "sql = 'select k, random() as r from x', repartition = 2",
        "sql = 'select k from x where k in (select k from x order by random() limit 9)'",
    ] {
        let sorted = "select * from shared order by k";
        two_sinks(&desk, step, [sorted, sorted], flag);
        assert_eq!(rows_of(&desk, "a"), rows_of(&desk, "b"), "{step}");
    }
    let step = "sql = 'select k, repeat(k::text, 2000) as s from x', cache = true";
    let status = two_sinks(&desk, step, [all, all], "--slots=4");
    assert_eq!(status["outputs"][0]["files"], 1);
    for (key, expected) in [("", 2), (", cache = true", 1)] {
        let step = format!("sql = 'select k from x where k < 10'{key}");
        let status = two_sinks(&desk, &step, [all, "select count(*) from shared"], flag);
        assert_eq!((scans(&status), rows_of(&desk, "b")), (expected, vec!["10".into()]));
    }
}

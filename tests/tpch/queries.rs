//! The TPC-H queries of the `tpchgen` crate, with the specification's validation parameters.

/// What `:1`, `:2` and so on stand for, by query.
const PARAMETERS: [&[&str]; 22] = [
    &["90"],
    &["15", "BRASS", "EUROPE"],
    &["BUILDING", "1995-03-15"],
    &["1993-07-01"],
    &["ASIA", "1994-01-01"],
    &["1994-01-01", "0.06", "24"],
    &["FRANCE", "GERMANY"],
    &["BRAZIL", "AMERICA", "ECONOMY ANODIZED STEEL"],
    &["green"],
    &["1993-10-01"],
    &["GERMANY", "0.0001"],
    &["MAIL", "SHIP", "1994-01-01"],
    &["special", "requests"],
    &["1995-09-01"],
    &["1996-01-01"],
    &["Brand#45", "MEDIUM POLISHED", "49", "14", "23", "45", "19", "3", "36", "9"],
    &["Brand#23", "MED BOX"],
    &["300"],
    &["Brand#12", "Brand#23", "Brand#34", "1", "10", "20"],
    &["forest", "1994-01-01", "CANADA"],
    &["SAUDI ARABIA"],
    &["13", "31", "23", "29", "30", "18", "17"],
];

/// Query `number`, from 1 to 22, as a script that DataFusion and Spark both take.
pub fn query(number: usize) -> String {
    let mut sql =
        tpchgen::q_and_a::queries::query(number as i32).expect("a query from 1 to 22").to_owned();
    // Backwards, so that `:1` does not match the start of `:10`.
    for (index, value) in PARAMETERS[number - 1].iter().enumerate().rev() {
        sql = sql.replace(&format!(":{}", index + 1), value);
    }
    let sql = sql.replace("day (3)", "day").replace("revenue:s", "revenue0");
    // The templates leave out the row limits that the specification gives in prose.
    let limit = match number {
        2 | 18 | 21 => "\nlimit 100",
        3 => "\nlimit 10",
        10 => "\nlimit 20",
        _ => "",
    };
    format!("{}{limit};\n", sql.trim().trim_end_matches(';'))
}

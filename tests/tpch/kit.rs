//! Writes `qNN.sql` and its published scale 1 answer, `qNN.answer`, into the folder given.

mod queries;

use std::fs;
use std::path::PathBuf;

fn main() -> std::io::Result<()> {
    let dir = PathBuf::from(std::env::args_os().nth(1).expect("usage: tpch-kit DIR"));
    fs::create_dir_all(&dir)?;
    for number in 1..=22 {
        let answer =
            tpchgen::q_and_a::answers_sf1::answer(number as i32).expect("an answer to each query");
        fs::write(dir.join(format!("q{number:02}.sql")), queries::query(number))?;
        fs::write(dir.join(format!("q{number:02}.answer")), answer.trim_start_matches('\n'))?;
    }
    Ok(())
}

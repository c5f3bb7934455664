//! Cuts text into words, in any script.

use std::sync::Arc;

use arrow_array::UInt32Array;
use arrow_array::builder::StringBuilder;
use arrow_select::take::take;
use icu_segmenter::WordSegmenter;
use serde::Deserialize;

use crate::output::{BATCH_ROWS, bytes_of};
use crate::prelude::*;

/// The other columns are copied for each word, so wide rows make short batches.
const COPIED_BYTES: usize = 4 << 20;

/// Gives a row for each word of a text: the row's other columns, then `word`.
#[derive(Deserialize)]
#[serde(default)]
pub(super) struct Tokenize {
    column: String,
    lowercase: bool,
}

impl Default for Tokenize {
    fn default() -> Self {
        Self { column: "text".into(), lowercase: true }
    }
}

impl MapActor for Tokenize {
    fn open(&mut self, input: &Input) -> Result<Schema> {
        let mut fields = input.schema().fields().to_vec();
        let text = fields.remove(input.expect_column::<&str>(&self.column)?);
        if text.data_type() != &DataType::Utf8 {
            return Err(
                format!("column `{}` is {}, not text", text.name(), text.data_type()).into()
            );
        }
        self.column = text.name().clone();
        fields.push(Field::new("word", DataType::Utf8, false).into());
        Ok(Schema::new(fields))
    }

    fn on_batch(&mut self, mut batch: RecordBatch, out: &mut Output) -> Result<()> {
        let texts = batch.remove_column(batch.schema().index_of(&self.column)?);
        let is_narrow = batch.columns().iter().all(|it| it.data_type().is_primitive());
        let mut emit = |rows: &mut Vec<u32>, words: &mut StringBuilder| {
            let rows = UInt32Array::from(std::mem::take(rows));
            let others = batch.columns().iter().map(|column| take(column, &rows, None));
            let columns = others.chain([Ok(Arc::new(words.finish()) as _)]);
            out.emit(RecordBatch::try_new(out.schema(), columns.collect::<Result<_, _>>()?)?)
        };
        // Unicode's rules, and dictionaries for the scripts that are written without spaces.
        let segmenter = WordSegmenter::new_dictionary(Default::default());
        let (mut rows, mut words, mut copied) = (Vec::new(), StringBuilder::new(), 0);
        for (row, text) in (0..).zip(texts.as_string::<i32>()) {
            let (text, mut start) = (text.unwrap_or_default(), 0);
            let width = if is_narrow { 0 } else { bytes_of(&batch.slice(row as usize, 1)) };
            for end in segmenter.segment_str(text) {
                let word = &text[std::mem::replace(&mut start, end)..end];
                if !word.chars().any(char::is_alphanumeric) {
                    continue;
                }
                match self.lowercase {
                    true => words.append_value(word.to_lowercase()),
                    false => words.append_value(word),
                }
                rows.push(row);
                copied += width;
                if rows.len() == BATCH_ROWS || copied >= COPIED_BYTES {
                    copied = 0;
                    emit(&mut rows, &mut words)?;
                }
            }
        }
        emit(&mut rows, &mut words)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(serde::Serialize, Deserialize)]
    struct Line<'a> {
        text: Option<&'a str>,
    }

    #[test]
    fn words_are_found_in_any_script() {
        for (text, words) in [
            (Some("Don't STOP,\t3.5 times!"), "don't stop 3.5 times"),
            (Some("Привет, МИР… ΟΔΟΣ Größe"), "привет мир οδος größe"),
            (Some("مرحبا، بالعالم"), "مرحبا بالعالم"),
            (Some("नमस्ते दुनिया।"), "नमस्ते दुनिया"),
            (Some("我们喜欢音乐。"), "我们 喜欢 音乐"),
            (Some("こんにちは世界"), "こんにちは 世界"),
            (Some("ภาษาไทย"), "ภาษา ไทย"),
            (Some(" -- 🙂 "), ""),
            (None, ""),
        ] {
            let outcome =
                Trial::new().map::<Tokenize>(batch_of(&[Line { text }]).unwrap()).unwrap();
            assert_eq!(column::<&str>(&outcome.batch, "word").unwrap().join(" "), words);
        }
    }
}

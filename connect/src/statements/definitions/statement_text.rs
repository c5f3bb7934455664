//! `SHOW CREATE TABLE`.

use std::collections::BTreeMap;

use serde_json::Value;

use super::columns::StoredColumn;
use super::reports::{Kind, Subject, field_text, url_of};
use crate::error::{Exception, Result};

fn name(text: &str) -> String {
    let is_word = text.starts_with(|it: char| !it.is_ascii_digit())
        && text.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
    if is_word { text.into() } else { format!("`{}`", text.replace('`', "``")) }
}

fn names(all: &[String], separator: &str) -> String {
    Vec::from_iter(all.iter().map(|it| name(it))).join(separator)
}

fn string(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
}

fn lines(items: impl Iterator<Item = String>) -> String {
    format!("(\n  {})", Vec::from_iter(items).join(",\n  "))
}

fn pairs(clause: &str, all: &BTreeMap<String, String>) -> Option<String> {
    let items = all.iter().map(|(key, value)| format!("{} = {}", string(key), string(value)));
    (!all.is_empty()).then(|| format!("{clause} {}", lines(items)))
}

fn comment(text: Option<&str>) -> Option<String> {
    text.map(|it| format!("COMMENT {}", string(it)))
}

fn field(json: &Value, after_name: &str) -> Result<String> {
    let column = StoredColumn::parse(json.clone())?;
    let of_type = match json["type"].is_string() {
        true => column.type_name().to_uppercase(),
        false => type_text(&json["type"])?,
    };
    let head = format!("{}{after_name}{of_type}", name(&column.name));
    let constraint = (!column.is_nullable()).then(|| "NOT NULL".to_owned());
    Ok(Vec::from_iter([Some(head), constraint, comment(column.comment())].into_iter().flatten())
        .join(" "))
}

#[recursive::recursive]
fn type_text(json: &Value) -> Result<String> {
    Ok(match json["type"].as_str() {
        Some("array") => format!("ARRAY<{}>", type_text(&json["elementType"])?),
        Some("map") => {
            format!("MAP<{}, {}>", type_text(&json["keyType"])?, type_text(&json["valueType"])?)
        }
        Some(_) => {
            let fields = json["fields"].as_array().into_iter().flatten().map(|it| field(it, ": "));
            format!("STRUCT<{}>", fields.collect::<Result<Vec<_>>>()?.join(", "))
        }
        None => {
            StoredColumn::parse(super::columns::field("", json.clone()))?.type_name().to_uppercase()
        }
    })
}

pub(super) fn of(subject: &Subject) -> Result<String> {
    let full = subject.entry.as_ref().map(|it| names(&it.parts(), "."));
    let clauses = match (&subject.kind, full) {
        (Kind::Table(target), full) => {
            let table = &target.table;
            let full = full.unwrap_or_else(|| {
                format!("{}.{}", table.format, name(&target.path.to_string_lossy()))
            });
            let columns = subject
                .columns
                .iter()
                .map(|it| field(&it.json, " "))
                .collect::<Result<Vec<_>>>()?;
            let keys = Vec::from_iter(table.partitioning.iter().map(|it| field_text(it, name)));
            let keyed = |clause: &str, keys: String| {
                (!keys.is_empty()).then(|| format!("{clause} ({keys})"))
            };
            vec![
                Some(format!("CREATE TABLE {full} {}", lines(columns.into_iter()))),
                Some(format!("USING {}", table.format)),
                pairs("OPTIONS", &table.options),
                keyed("PARTITIONED BY", keys.join(", ")),
                keyed("CLUSTERED BY", names(&table.bucket_by, ", ")),
                keyed("SORTED BY", names(&table.sort_by, ", ")),
                table.buckets.map(|it| format!("INTO {it} BUCKETS")),
                comment(table.comment.as_deref()),
                table.location.as_ref().map(|it| format!("LOCATION {}", string(&url_of(it)))),
                pairs("TBLPROPERTIES", &table.properties),
            ]
        }
        (Kind::View(view), Some(full)) => {
            let column = |it: &StoredColumn| match comment(it.comment()) {
                Some(comment) => format!("{} {comment}", name(&it.name)),
                None => name(&it.name),
            };
            vec![
                Some(format!("CREATE VIEW {full} {}", lines(subject.columns.iter().map(column)))),
                comment(view.comment.as_deref()),
                pairs("TBLPROPERTIES", &view.properties),
                Some(format!("AS {}", view.query)),
            ]
        }
        _ => {
            return Err(Exception::Analysis
                .because(format!("no catalog has a definition of `{}`", subject.name)));
        }
    };
    Ok(String::from_iter(clauses.into_iter().flatten().map(|it| it + "\n")))
}

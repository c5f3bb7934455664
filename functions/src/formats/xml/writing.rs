//! `to_xml`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewBuilder};
use arrow::datatypes::{DataType, Date32Type, TimestampMicrosecondType};
use datafusion::common::{Result, exec_err, plan_err};

use super::dialect::{self, Dialect};
use crate::Zone;
use crate::binding::{Call, Input, Registry, Value};
use crate::formats::options::Options;
use crate::formats::printing::{check_printable, is_null, items, write_integer, write_plain};
use crate::formats::times::{self, TimeWriter};
use crate::types::{BINARY, DATE, STRING, contains, entry_of, fields_of, is_variant};

pub(super) fn register(registry: &mut Registry) {
    registry.function("to_xml", bind);
    registry.kernel("to_xml", to_xml);
}

fn bind(call: &mut Call) -> Result<Value> {
    let known = [dialect::OPTIONS, times::OPTIONS, "arrayElementName indent"];
    let options = Options::take(call, 1, &known)?;
    let [value] = call.take()?;
    if fields_of(&value.data_type).is_none() && !value.data_type.is_null() {
        return call.wrong_type(&value, "a struct");
    }
    check_printable(call, &value)?;
    let is_odd = |it: &DataType| {
        *it == BINARY || is_variant(it) || entry_of(it).is_some_and(|(key, _)| *key != STRING)
    };
    if contains(&value.data_type, &is_odd) {
        return plan_err!(
            "to_xml of {} is not supported; cast its bytes, variants and keys to STRING",
            value.type_name()
        );
    } else if Writer::new(&options, &call.zone)?.dialect.attribute_prefix.is_empty() {
        return plan_err!("to_xml needs an attributePrefix that is not empty");
    }
    options.call_kernel(call, value, STRING)
}

fn to_xml(input: &Input) -> Result<ArrayRef> {
    let options = Options::of_kernel(input)?;
    let (writer, root) = (Writer::new(&options, input.zone)?, options.get("rowTag"));
    let (values, mut texts) = (input.array(0)?, StringViewBuilder::with_capacity(input.rows));
    for row in 0..input.rows {
        let mut out = Markup { indent: writer.indent, ..Markup::default() };
        if is_null(&values, row) {
            texts.append_null();
            continue;
        }
        writer.element(&mut out, root.unwrap_or("ROW"), &values, row)?;
        out.text.extend(writer.indent.is_empty().then_some('\n'));
        texts.append_value(out.text);
    }
    Ok(Arc::new(texts.finish()))
}

struct Writer<'o> {
    dialect: Dialect,
    times: TimeWriter,
    /// The name of the elements of an array in an array.
    item: &'o str,
    indent: &'o str,
}

impl<'o> Writer<'o> {
    fn new(options: &'o Options, zone: &Zone) -> Result<Self> {
        Ok(Self {
            dialect: Dialect::new(options)?,
            times: TimeWriter::new(options, zone)?,
            item: options.get("arrayElementName").unwrap_or("item"),
            indent: options.get("indent").unwrap_or("    "),
        })
    }

    fn element(&self, out: &mut Markup, name: &str, values: &dyn Array, row: usize) -> Result<()> {
        if is_null(values, row) && self.dialect.null_value.is_none() {
            return Ok(());
        } else if name == self.dialect.value_tag {
            return self.content(out, values, row);
        }
        out.open(name)?;
        self.content(out, values, row)?;
        out.close(name);
        Ok(())
    }

    fn content(&self, out: &mut Markup, values: &dyn Array, row: usize) -> Result<()> {
        let members: Vec<(&str, &dyn Array, usize)> = match values.data_type() {
            _ if is_null(values, row) => {
                return out.characters(self.dialect.null_value.as_deref().unwrap_or_default());
            }
            DataType::Struct(fields) => {
                let columns = fields.iter().zip(values.as_struct().columns());
                columns.map(|(field, column)| (&**field.name(), &**column, row)).collect()
            }
            DataType::Map(..) => {
                let (map, keys) = (values.as_map(), values.as_map().keys().as_string_view());
                items(map.offsets(), row).map(|it| (keys.value(it), &**map.values(), it)).collect()
            }
            DataType::List(_) => {
                let lists = values.as_list::<i32>();
                items(lists.offsets(), row).map(|it| (self.item, &**lists.values(), it)).collect()
            }
            _ => {
                let mut text = String::new();
                write_plain(&mut text, values, row, &self.times);
                return out.characters(&text);
            }
        };
        for &(name, values, row) in &members {
            if let Some(name) = self.attribute_name(name)
                && let Some(text) = self.attribute_text(name, values, row)?
            {
                out.attribute(name, &text)?;
            }
        }
        for (name, values, row) in members {
            match values.as_list_opt::<i32>() {
                _ if self.attribute_name(name).is_some() => {}
                Some(lists) if lists.is_valid(row) => items(lists.offsets(), row)
                    .try_for_each(|it| self.element(out, name, lists.values(), it))?,
                _ => self.element(out, name, values, row)?,
            }
        }
        Ok(())
    }

    fn attribute_name<'n>(&self, field: &'n str) -> Option<&'n str> {
        let Dialect { attribute_prefix, value_tag, .. } = &self.dialect;
        field.strip_prefix(attribute_prefix).filter(|_| field != value_tag)
    }

    /// A date or a timestamp is the number that Spark holds it as.
    fn attribute_text(&self, name: &str, values: &dyn Array, row: usize) -> Result<Option<String>> {
        let mut text = String::new();
        match values.data_type() {
            _ if is_null(values, row) => return Ok(self.dialect.null_value.clone()),
            &DATE => write_integer(&mut text, values.as_primitive::<Date32Type>().value(row)),
            DataType::Timestamp(..) => {
                let micros = values.as_primitive::<TimestampMicrosecondType>().value(row);
                write_integer(&mut text, micros);
            }
            own if own.is_nested() => {
                return exec_err!("the XML attribute {name:.100} cannot hold a nested value");
            }
            _ => write_plain(&mut text, values, row, &self.times),
        }
        Ok(Some(text))
    }
}

/// What was written last.
#[derive(Default, PartialEq)]
enum Last {
    /// It lacks its `>`.
    StartTag,
    #[default]
    Text,
    EndTag,
}

#[derive(Default)]
struct Markup<'o> {
    text: String,
    indent: &'o str,
    depth: usize,
    last: Last,
}

impl Markup<'_> {
    fn open(&mut self, name: &str) -> Result<()> {
        self.text.extend((self.last == Last::StartTag).then_some('>'));
        if self.depth > 0 {
            self.new_line();
        }
        self.text.extend(["<", checked_name(name)?]);
        (self.depth, self.last) = (self.depth + 1, Last::StartTag);
        Ok(())
    }

    fn close(&mut self, name: &str) {
        self.depth -= 1;
        if self.last == Last::EndTag {
            self.new_line();
        }
        match std::mem::replace(&mut self.last, Last::EndTag) {
            Last::StartTag => self.text.push_str("/>"),
            _ => self.text.extend(["</", name, ">"]),
        }
    }

    fn new_line(&mut self) {
        if !self.indent.is_empty() {
            self.text.push('\n');
            self.text.extend(std::iter::repeat_n(self.indent, self.depth));
        }
    }

    fn attribute(&mut self, name: &str, value: &str) -> Result<()> {
        if self.last != Last::StartTag {
            return exec_err!("the XML attribute {name:.100} comes after its element's content");
        }
        self.text.extend([" ", checked_name(name)?, "=\""]);
        self.escape(value, true)?;
        self.text.push('"');
        Ok(())
    }

    fn characters(&mut self, text: &str) -> Result<()> {
        let last = std::mem::replace(&mut self.last, Last::Text);
        self.text.extend((last == Last::StartTag).then_some('>'));
        self.escape(text, false)
    }

    fn escape(&mut self, text: &str, is_attribute: bool) -> Result<()> {
        for (offset, character) in text.char_indices() {
            match (character, is_attribute) {
                ('<', _) => self.text.push_str("&lt;"),
                ('&', _) => self.text.push_str("&amp;"),
                ('\r', _) => self.text.push_str("&#xd;"),
                ('"', true) => self.text.push_str("&quot;"),
                ('\n', true) => self.text.push_str("&#xa;"),
                ('\t', true) => self.text.push_str("&#x9;"),
                // Only where it might end a `]]>`.
                ('>', false) if offset == 0 || self.text.ends_with(']') => {
                    self.text.push_str("&gt;");
                }
                ('\n' | '\t' | ' '.., _) => self.text.push(character),
                _ => return exec_err!("XML cannot hold the character {:#04x}", character as u32),
            }
        }
        Ok(())
    }
}

fn checked_name(name: &str) -> Result<&str> {
    let may_start = |it: char| it.is_alphabetic() || it == '_' || it == ':';
    let may_follow = |it: char| may_start(it) || it.is_numeric() || it == '-' || it == '.';
    match name.starts_with(may_start) && name.chars().all(may_follow) {
        true => Ok(name),
        false => exec_err!("'{name:.100}' is no name for an XML element or attribute"),
    }
}

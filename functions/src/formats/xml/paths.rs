//! `xpath` and its kin. As in Spark, a step matches a name whatever its namespace is.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err, exec_err, plan_err};
use sxd_document::{Package, dom};
use sxd_xpath::context::Evaluation;
use sxd_xpath::function::{self, Function};
use sxd_xpath::nodeset::Node;
use sxd_xpath::{Context, Factory, Value as Answer, XPath};

use super::document::{attributes, parse, trimmed, written_name};
use crate::binding::{Call, Input, Registry, Value};
use crate::formats::cells::{Cell, Cells};
use crate::types::{BIGINT, BOOLEAN, DOUBLE, FLOAT, INT, SMALLINT, STRING, array_of};

/// The parser and the evaluator recurse, for brackets and for operators.
const MOST_PATH_BYTES: usize = 2000;
const MOST_BRACKETS: usize = 32;

pub(super) fn register(registry: &mut Registry) {
    for (names, result) in [
        ("xpath", array_of(STRING)),
        ("xpath_boolean", BOOLEAN),
        ("xpath_short", SMALLINT),
        ("xpath_int", INT),
        ("xpath_long", BIGINT),
        ("xpath_float", FLOAT),
        ("xpath_double xpath_number", DOUBLE),
        ("xpath_string", STRING),
    ] {
        registry.function(names, move |call| bind(call, result.clone()));
    }
    registry.kernel("xpath", evaluate);
}

fn bind(call: &mut Call, result: DataType) -> Result<Value> {
    let arguments = call.take_as(&[STRING, STRING])?;
    compile(call.constant(&arguments[1])?.try_as_str().flatten().unwrap_or_default())?;
    call.kernel("xpath", arguments, result)
}

/// `None` for an empty path.
fn compile(path: &str) -> Result<Option<XPath>> {
    let (mut quote, mut depth, mut bare) = (None, 0_usize, String::new());
    for character in path.chars() {
        match (quote, character) {
            (Some(open), _) => quote = quote.filter(|_| open != character),
            (_, '"' | '\'') => quote = Some(character),
            (_, '(' | '[') => depth += 1,
            (_, ')' | ']') => depth = depth.saturating_sub(1),
            _ => bare.push(character),
        }
        if depth > MOST_BRACKETS || path.len() > MOST_PATH_BYTES {
            return plan_err!(
                "an XPath of over {MOST_PATH_BYTES} bytes or {MOST_BRACKETS} open brackets is not supported"
            );
        }
    }
    if bare.replace("::", "").contains(':') {
        return plan_err!("the prefix in the XPath '{path:.100}' is not supported; leave it out");
    } else if path.is_empty() {
        return Ok(None);
    }
    match Factory::new().build(trimmed(path)) {
        Ok(Some(compiled)) => Ok(Some(compiled)),
        _ => plan_err!("'{path:.100}' is no XPath"),
    }
}

fn evaluate(input: &Input) -> Result<ArrayRef> {
    let (texts, path) = (input.column::<&str>(0)?, input.column::<&str>(1)?.get(0));
    let path = path.unwrap_or_default();
    let (compiled, mut cells, mut rows) = (compile(path)?, Cells::default(), Vec::new());
    for row in 0..input.rows {
        let Some((text, compiled)) =
            texts.get(row).filter(|it| !it.is_empty()).zip(compiled.as_ref())
        else {
            rows.push(Cell::Null);
            continue;
        };
        let parsed = parse(text)?
            .map_err(|error| exec_datafusion_err!("'{text:.100}' is no XML: {error}"))?;
        let package = Package::new();
        let document = package.as_document();
        for child in parsed.root().children() {
            match copy(child, document) {
                Some(dom::ChildOfElement::Element(it)) => document.root().append_child(it),
                Some(dom::ChildOfElement::Comment(it)) => document.root().append_child(it),
                Some(dom::ChildOfElement::ProcessingInstruction(it)) => {
                    document.root().append_child(it);
                }
                _ => {}
            }
        }
        let Ok(answer) = compiled.evaluate(&context(), document.root()) else {
            return exec_err!(
                "the XPath '{path:.100}' has a variable, a function or an argument that is not supported"
            );
        };
        let Some(cell) = cell_of(&answer, input.result, &mut cells) else {
            return exec_err!("xpath needs a path that gives nodes, and '{path:.100}' does not");
        };
        rows.push(cell);
    }
    cells.to_array(&rows, input.result)
}

/// The node without its namespaces. Only `name()` sees its prefix.
fn copy<'d>(node: roxmltree::Node, to: dom::Document<'d>) -> Option<dom::ChildOfElement<'d>> {
    fn split(name: &str) -> (Option<&str>, &str) {
        name.split_once(':').map_or((None, name), |(prefix, local)| (Some(prefix), local))
    }
    if let Some(instruction) = node.pi() {
        return Some(
            to.create_processing_instruction(instruction.target, instruction.value).into(),
        );
    } else if node.is_text() {
        return Some(to.create_text(node.text()?).into());
    } else if node.is_comment() {
        return Some(to.create_comment(node.text()?).into());
    }
    let (prefix, name) = split(written_name(node));
    let element = to.create_element(name);
    element.set_preferred_prefix(prefix);
    // Java gives attributes in the order of their names, and the evaluator gives the last first.
    let mut all = Vec::from_iter(attributes(node));
    all.sort_unstable();
    for (written, value) in all.into_iter().rev() {
        let (prefix, name) = split(written);
        element.set_attribute_value(name, value).set_preferred_prefix(prefix);
    }
    element.append_children(node.children().filter_map(|it| copy(it, to)));
    Some(element.into())
}

/// `None` if nodes are wanted and the answer has none.
fn cell_of<'a>(answer: &Answer, to: &DataType, cells: &mut Cells<'a>) -> Option<Cell<'a>> {
    let mut written = |text: String| {
        cells.text.push_str(&text);
        cells.written_since(cells.text.len() - text.len())
    };
    Some(match (to, answer) {
        (&BOOLEAN, _) => Cell::Integer(answer.boolean().into()),
        (&SMALLINT | &INT, _) => Cell::Integer((number(answer) as i32).into()),
        (&BIGINT, _) => Cell::Integer(number(answer) as i64),
        (&FLOAT | &DOUBLE, _) => Cell::Float(number(answer)),
        // Adding zero makes 0 of -0.
        (&STRING, Answer::Number(it)) => written(Answer::Number(it + 0.0).string()),
        (&STRING, _) => written(answer.string()),
        (_, Answer::Nodeset(nodes)) => {
            let values = Vec::from_iter(nodes.document_order().iter().map(|node| match node {
                Node::Root(_) | Node::Element(_) => Cell::Null,
                _ => written(node.string_value()),
            }));
            cells.parts.extend(&values);
            Cell::Parts(cells.parts.len() - values.len(), cells.parts.len())
        }
        _ => return None,
    })
}

fn number(answer: &Answer) -> f64 {
    match answer {
        Answer::Number(_) | Answer::Boolean(_) => answer.number(),
        _ => number_in(&answer.string()),
    }
}

/// XPath's numbers have no exponent and no plus sign, though the evaluator takes both.
fn number_in(text: &str) -> f64 {
    let is_plain = |it: &&str| it.bytes().all(|it| matches!(it, b'0'..=b'9' | b'.' | b'-'));
    Some(trimmed(text)).filter(is_plain).and_then(|it| it.parse().ok()).unwrap_or(f64::NAN)
}

/// A function of one argument, which is the context's node if it is left out.
struct Unary(for<'d> fn(&Answer<'d>) -> Option<Answer<'d>>);

impl Function for Unary {
    fn evaluate<'c, 'd>(
        &self,
        context: &Evaluation<'c, 'd>,
        mut arguments: Vec<Answer<'d>>,
    ) -> Result<Answer<'d>, function::Error> {
        let own = || Answer::Nodeset([context.node].into_iter().collect());
        let argument = arguments.pop().unwrap_or_else(own);
        let answer = self.0(&argument).filter(|_| arguments.is_empty());
        answer.ok_or_else(|| function::Error::Other("the arguments do not fit".into()))
    }
}

fn context<'d>() -> Context<'d> {
    let mut context = Context::new();
    context.set_function("number", Unary(|it| Some(Answer::Number(number(it)))));
    context.set_function("sum", Unary(sum));
    context.set_function("name", Unary(name));
    context
}

fn sum<'d>(argument: &Answer<'d>) -> Option<Answer<'d>> {
    let Answer::Nodeset(nodes) = argument else { return None };
    let numbers = nodes.document_order().into_iter().map(|it| number_in(&it.string_value()));
    Some(Answer::Number(numbers.fold(0.0, |total, next| total + next)))
}

fn name<'d>(argument: &Answer<'d>) -> Option<Answer<'d>> {
    let Answer::Nodeset(nodes) = argument else { return None };
    let node = nodes.document_order_first();
    let prefix = match node {
        Some(Node::Element(it)) => it.preferred_prefix(),
        Some(Node::Attribute(it)) => it.preferred_prefix(),
        _ => None,
    };
    let local = node.and_then(|it| it.prefixed_name()).unwrap_or_default();
    Some(Answer::String(prefix.map_or(local.clone(), |it| format!("{it}:{local}"))))
}

//! Each kind of column.

use batchctl_sql::plan::{Expression, ExpressionKind, FrameId, SortOrder, Star};

use super::shorthand::{ascending, call, expression, literal};
use super::{Decoder, literals, names};
use crate::error::{Error, Exception, Result, required};
use crate::proto::expression::cast::{CastToType, EvalMode};
use crate::proto::expression::sort_order::{NullOrdering, SortDirection};
use crate::proto::expression::{self as messages, ExprType};
use crate::proto::subquery_expression::SubqueryType;
use crate::{proto, statements, types};

/// A lambda's parameter has this before its name, so that it hides no column.
pub(super) const VARIABLE_MARK: &str = "#";

impl Decoder<'_> {
    /// A whole column. A cast keeps the alias of its value.
    pub(crate) fn expression(&self, message: &proto::Expression) -> Result<Expression> {
        let mut column = self.any_expression(message)?;
        if let ExpressionKind::Cast { value, .. } = &*column.kind
            && let Some(name) = alias_of_operand(value)
        {
            column = expression(ExpressionKind::Alias(column.clone(), vec![name.into()]));
        }
        Ok(column)
    }

    pub(super) fn expressions(&self, messages: &[proto::Expression]) -> Result<Vec<Expression>> {
        messages.iter().map(|it| self.expression(it)).collect()
    }

    /// A part of a column. Its alias only shows in the name of the whole.
    pub(crate) fn operand(&self, message: &proto::Expression) -> Result<Expression> {
        let value = self.any_expression(message)?;
        Ok(match *value.kind {
            ExpressionKind::Alias(value, names) => {
                call("frame.aliased", [value, literal(names.join(", "))])
            }
            kind => Expression::new(kind, value.at),
        })
    }

    pub(super) fn operands(&self, messages: &[proto::Expression]) -> Result<Vec<Expression>> {
        messages.iter().map(|it| self.operand(it)).collect()
    }

    #[recursive::recursive]
    pub(super) fn any_expression(&self, message: &proto::Expression) -> Result<Expression> {
        let child = |it: &Option<Box<proto::Expression>>| self.operand(required(it, "column")?);
        match required(&message.expr_type, "column")? {
            ExprType::Literal(it) => literals::decode(it),
            ExprType::UnresolvedAttribute(it) if it.is_metadata_column() => {
                Err(Error::unsupported("metadataColumn"))
            }
            ExprType::UnresolvedAttribute(it) => attribute(&it.unparsed_identifier, it.plan_id),
            ExprType::UnresolvedRegex(it) if it.col_name.ends_with('`') => {
                Err(Error::unsupported("colRegex, other than by itself in a select,"))
            }
            ExprType::UnresolvedRegex(it) => attribute(&it.col_name, it.plan_id),
            ExprType::UnresolvedStar(it) => star(it),
            ExprType::UnresolvedFunction(it) => {
                self.function(&it.function_name, &it.arguments, it.is_distinct)
            }
            ExprType::CallFunction(it) => {
                self.function(&names::parts_of(&it.function_name)?.join("."), &it.arguments, false)
            }
            ExprType::CommonInlineUserDefinedFunction(it) => self.python_call(it),
            ExprType::Window(it) => self.window(it),
            ExprType::ExpressionString(it) => statements::expression(self.request, &it.expression),
            ExprType::Alias(it) => {
                Ok(expression(ExpressionKind::Alias(self.without_alias(it)?, it.name.clone())))
            }
            ExprType::Cast(it) => cast(child(&it.expr)?, it),
            ExprType::UnresolvedExtractValue(it) => {
                Ok(call("[]", [child(&it.child)?, child(&it.extraction)?]))
            }
            ExprType::UpdateFields(it) => {
                let (name, mut arguments) = match &it.value_expression {
                    None => ("frame.drop_field", vec![child(&it.struct_expression)?]),
                    value => {
                        ("frame.with_field", vec![child(&it.struct_expression)?, child(value)?])
                    }
                };
                arguments.extend(names::parts_of(&it.field_name)?.into_iter().map(literal));
                Ok(call(name, arguments))
            }
            ExprType::LambdaFunction(it) => {
                let parameters = it.arguments.iter().map(|it| variable(&it.name_parts).join("."));
                let (parameters, body) = (parameters.collect(), child(&it.function)?);
                Ok(expression(ExpressionKind::Lambda { parameters, body }))
            }
            ExprType::UnresolvedNamedLambdaVariable(it) => {
                Ok(expression(ExpressionKind::Name(variable(&it.name_parts))))
            }
            ExprType::SubqueryExpression(it) => self.subquery(it),
            ExprType::SortOrder(_) => Err(Exception::Analysis
                .because("asc and desc are only for a sort, a window or repartitionByRange")),
            ExprType::NamedArgumentExpression(it) => {
                Err(Error::unsupported(format!("the named argument {}", it.key)))
            }
            ExprType::DirectShufflePartitionId(_) => {
                Err(Error::unsupported("a partition id outside repartitionById"))
            }
            ExprType::MergeAction(_) => Err(Error::unsupported("mergeInto")),
            ExprType::TypedAggregateExpression(_) => Err(Error::unsupported("a Scala aggregator")),
            ExprType::Extension(it) => {
                Err(Error::unsupported(format!("the extension {}", it.type_url)))
            }
        }
    }

    /// The value that has the alias, without any earlier one.
    pub(super) fn without_alias(&self, alias: &messages::Alias) -> Result<Expression> {
        let value = self.any_expression(required(&alias.expr, "column")?)?;
        let value = match *value.kind {
            ExpressionKind::Alias(inner, _) => inner,
            kind => Expression::new(kind, value.at),
        };
        let Some(json) = alias.metadata.as_deref().filter(|it| !it.is_empty()) else {
            return Ok(value);
        };
        if serde_json::from_str::<serde_json::Map<_, _>>(json).is_err() {
            return Err(Exception::IllegalArgument.because("a column's metadata is no JSON object"));
        }
        Ok(value.without_metadata().0.clone().with_metadata(json))
    }

    /// It ascends unless it says otherwise.
    pub(crate) fn sort_order(&self, message: &proto::Expression) -> Result<SortOrder> {
        match &message.expr_type {
            Some(ExprType::SortOrder(order)) => self.given_order(order),
            _ => self.operand(message).map(ascending),
        }
    }

    pub(super) fn given_order(&self, order: &messages::SortOrder) -> Result<SortOrder> {
        let is_descending = order.direction() == SortDirection::Descending;
        let nulls_first = match order.null_ordering() {
            NullOrdering::SortNullsFirst => true,
            NullOrdering::SortNullsLast => false,
            NullOrdering::SortNullsUnspecified => !is_descending,
        };
        // Of two directions, the outer one counts.
        let SortOrder { key, .. } = self.sort_order(required(&order.child, "sort key")?)?;
        Ok(SortOrder { key, is_descending, nulls_first: Some(nulls_first) })
    }

    fn subquery(&self, message: &proto::SubqueryExpression) -> Result<Expression> {
        let rows = self.references.borrow().get(&message.plan_id).cloned();
        let rows = required(&rows, "DataFrame for one of its subqueries")?.clone();
        Ok(expression(match message.subquery_type() {
            SubqueryType::Scalar => ExpressionKind::ScalarSubquery(rows),
            SubqueryType::Exists => ExpressionKind::Exists(rows),
            SubqueryType::In => {
                let mut values = self.operands(&message.in_subquery_values)?;
                let value =
                    if values.len() == 1 { values.remove(0) } else { call("struct", values) };
                ExpressionKind::InSubquery(value, rows)
            }
            SubqueryType::TableArg => return Err(Error::unsupported("asTable")),
            SubqueryType::Unknown => return Err(Error::unsupported("this kind of subquery")),
        }))
    }
}

/// The alias that [`Decoder::operand`] has put in a call.
pub(super) fn alias_of_operand(operand: &Expression) -> Option<&str> {
    match &*operand.kind {
        ExpressionKind::Call(call) if call.name == "frame.aliased" => {
            text_of(call.arguments.get(1)?)
        }
        _ => None,
    }
}

/// If it is a string literal.
pub(super) fn text_of(value: &Expression) -> Option<&str> {
    match &*value.kind {
        ExpressionKind::Literal(constant) => constant.try_as_str().flatten(),
        _ => None,
    }
}

fn attribute(name: &str, frame: Option<i64>) -> Result<Expression> {
    let parts = names::parts_of(name)?;
    Ok(expression(match frame {
        Some(frame) => ExpressionKind::FrameColumn(FrameId(frame), parts),
        None => ExpressionKind::Name(parts),
    }))
}

fn star(message: &messages::UnresolvedStar) -> Result<Expression> {
    let qualifier = match message.unparsed_target.as_deref() {
        None | Some("*") => Vec::new(),
        Some(target) => names::parts_of(target.strip_suffix(".*").unwrap_or(target))?,
    };
    let frame = message.plan_id.filter(|_| qualifier.is_empty()).map(FrameId);
    Ok(expression(ExpressionKind::Star(Star { qualifier, frame, ..Star::default() })))
}

fn variable(parts: &[String]) -> Vec<String> {
    let (name, fields) = parts.split_first().map_or(("", parts), |(name, rest)| (name, rest));
    [format!("{VARIABLE_MARK}{name}")].into_iter().chain(fields.iter().cloned()).collect()
}

fn cast(value: Expression, message: &messages::Cast) -> Result<Expression> {
    let (to, _) = match required(&message.cast_to_type, "type to cast to")? {
        CastToType::Type(it) => types::decode(it)?,
        CastToType::TypeStr(text) => types::decode(&types::parse(text)?)?,
    };
    let is_try = match EvalMode::try_from(message.eval_mode) {
        Ok(EvalMode::Unspecified) => false,
        Ok(EvalMode::Try) => true,
        _ => return Err(Error::unsupported("a cast with an ANSI mode of its own")),
    };
    Ok(expression(ExpressionKind::Cast { value, to, is_try }))
}

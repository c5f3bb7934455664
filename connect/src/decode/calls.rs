//! Functions and windows. Most calls are those of SQL, by the same name and with the same arguments.

use batchctl_sql::plan::{Bound, Call, Expression, ExpressionKind, Window};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::WindowFrameUnits;

use super::Decoder;
use super::expressions::{VARIABLE_MARK, alias_of_operand, text_of};
use super::shorthand::{aliased, ascending, call, expression, literal};
use crate::error::{Error, Exception, Result, required};
use crate::proto::expression::window::WindowFrame;
use crate::proto::expression::window::window_frame::frame_boundary::Boundary;
use crate::proto::expression::window::window_frame::{FrameBoundary, FrameType};
use crate::{proto, types};

impl Decoder<'_> {
    pub(super) fn function(
        &self,
        name: &str,
        arguments: &[proto::Expression],
        is_distinct: bool,
    ) -> Result<Expression> {
        let name = name.to_lowercase();
        let python = self.request.session.functions.get(&name);
        let arguments = match name.as_str() {
            "struct" => arguments.iter().map(|it| self.field(it)).collect::<Result<_>>()?,
            _ => self.operands(arguments)?,
        };
        let mut call = Call { name, arguments, python, is_distinct, ..Call::default() };
        if call.python.is_none() {
            adapt(&mut call)?;
            crate::statements::complete_call(self.request, &mut call);
        }
        Ok(expression(ExpressionKind::Call(call)))
    }

    /// An argument of `struct`, whose alias is the name of its field.
    fn field(&self, message: &proto::Expression) -> Result<Expression> {
        let value = self.any_expression(message)?;
        Ok(match value.as_word().and_then(|it| it.strip_prefix(VARIABLE_MARK)) {
            Some(variable) if is_variable(message) => aliased(value.clone(), variable),
            _ => value,
        })
    }

    pub(super) fn window(&self, message: &proto::expression::Window) -> Result<Expression> {
        let mut function = self.any_expression(required(&message.window_function, "function")?)?;
        let ExpressionKind::Call(Call { window: window @ None, .. }) = &mut *function.kind else {
            return Err(Exception::Analysis
                .because("over must directly follow an aggregate or a window function")
                .with_condition("UNSUPPORTED_EXPR_FOR_WINDOW"));
        };
        let order_by = message.order_spec.iter().map(|it| self.given_order(it));
        *window = Some(Window {
            base: None,
            partition_by: self.operands(&message.partition_spec)?,
            order_by: order_by.collect::<Result<_>>()?,
            frame: message.frame_spec.as_deref().map(|it| self.frame(it)).transpose()?,
        });
        Ok(function)
    }

    fn frame(&self, frame: &WindowFrame) -> Result<(WindowFrameUnits, [Bound; 2])> {
        let units = match frame.frame_type() {
            FrameType::Row => WindowFrameUnits::Rows,
            FrameType::Range => WindowFrameUnits::Range,
            FrameType::Undefined => return Err(Error::unsupported("this kind of window frame")),
        };
        let bound = |message: &Option<Box<FrameBoundary>>, unbounded| -> Result<Bound> {
            Ok(match required(&required(message, "frame bound")?.boundary, "frame bound")? {
                Boundary::CurrentRow(_) => Bound::CurrentRow,
                Boundary::Unbounded(_) => unbounded,
                // An offset to earlier rows is negative.
                Boundary::Value(offset) => Bound::Following(Some(self.operand(offset)?)),
            })
        };
        let start = bound(&frame.lower, Bound::Preceding(None))?;
        Ok((units, [start, bound(&frame.upper, Bound::Following(None))?]))
    }
}

fn is_variable(message: &proto::Expression) -> bool {
    matches!(message.expr_type, Some(proto::expression::ExprType::UnresolvedNamedLambdaVariable(_)))
}

/// Rewrites the calls that a client makes and SQL does not.
fn adapt(call: &mut Call) -> Result<()> {
    match (call.name.as_str(), &mut call.arguments[..]) {
        // A long chain becomes one call, and so a balanced tree.
        ("and" | "or", [first, _]) => {
            if let ExpressionKind::Call(inner) = &mut *first.kind
                && inner.name == call.name
                && inner.window.is_none()
            {
                let operands = std::mem::take(&mut inner.arguments);
                call.arguments.splice(..1, operands);
            }
        }
        ("~", [_]) => call.name = "bitwise_not".into(),
        // It numbers the rows of `zipWithIndex`, which one task then sorts.
        ("distributed_sequence_id", []) => {
            let order_by = vec![ascending(self::call("monotonically_increasing_id", []))];
            let window = Some(Window { order_by, ..Window::default() });
            let number = Call { name: "row_number".into(), window, ..Call::default() };
            call.arguments = vec![expression(ExpressionKind::Call(number)), literal(1_i64)];
            call.name = "-".into();
        }
        ("nth_value", [_, _, flag]) | ("lag" | "lead", [_, _, _, flag]) => {
            if let ExpressionKind::Literal(ScalarValue::Boolean(ignores_nulls)) = *flag.kind {
                call.ignores_nulls = ignores_nulls;
                call.arguments.pop();
            }
        }
        ("from_json" | "from_csv", [_, schema, ..]) => {
            if let Some(json) = text_of(schema).filter(|it| it.trim_start().starts_with('{')) {
                *schema = literal(types::to_ddl(&types::parse(json)?)?);
            }
        }
        ("arrays_zip", arrays) if arrays.iter().any(|it| alias_of_operand(it).is_some()) => {
            let aliases = arrays.iter().map(|it| literal(ScalarValue::from(alias_of_operand(it))));
            let aliases = Vec::from_iter(aliases);
            call.arguments.extend(aliases);
            call.name.insert_str(0, "frame.");
        }
        ("product", _) | ("uuid" | "in", [_]) | ("shuffle", [_, _]) => {
            call.name.insert_str(0, "frame.")
        }
        _ => {}
    }
    Ok(())
}

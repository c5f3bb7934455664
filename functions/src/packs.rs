//! Several columns that travel through a plan as one.
//!
//! DataFusion's work on a select list grows with its width, and its width with each column that a
//! chain of them adds. A pack is a struct that DataFusion cannot see into, so none of its rules
//! takes it apart again. [`without_unread_members`] prunes it instead.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{AsArray, StructArray};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};

use crate::rewrite::map_parts;

/// Takes the pack's id, and its members.
const PACK: &str = "batchctl_pack";
/// Takes the pack's id, a member's place, and the pack.
const MEMBER: &str = "batchctl_member";

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function(&'static str, Signature);

fn function(name: &'static str) -> ScalarUDF {
    Function(name, Signature::variadic_any(Volatility::Immutable)).into()
}

pub(crate) fn functions() -> [Arc<ScalarUDF>; 2] {
    [PACK, MEMBER].map(|name| Arc::new(function(name)))
}

/// No other pack of the plan has this `id`, and all that read it are in that plan.
pub fn pack(id: u64, members: Vec<Expr>) -> Expr {
    function(PACK).call([vec![lit(id)], members].concat())
}

/// The member at `place` of the pack with this `id`.
pub fn member(id: u64, place: usize, pack: Expr) -> Expr {
    function(MEMBER).call(vec![lit(id), lit(place as u64), pack])
}

/// Whether [`member`] has made it.
pub fn is_member(value: &Expr) -> bool {
    matches!(value, Expr::ScalarFunction(call) if call.name() == MEMBER)
}

fn number(value: Option<&ScalarValue>) -> Result<u64> {
    match value {
        Some(ScalarValue::UInt64(Some(number))) => Ok(*number),
        _ => internal_err!("a pack and its members have constant numbers"),
    }
}

/// The same node. A filter that has sunk below a pack reads just its own members of that, since
/// the others may fail on the rows that it rules out.
pub fn with_members_alone(mut node: LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Filter(filter) = &mut node else { return Ok(node) };
    let alone = std::mem::take(&mut filter.predicate).transform_up(|part| {
        if let Expr::ScalarFunction(call) = &part
            && let (MEMBER, [_, place, Expr::ScalarFunction(pack)]) = (call.name(), &call.args[..])
            && pack.name() == PACK
            && let Some(member) = pack.args.get(1 + number(place.as_literal())? as usize)
        {
            return Ok(Transformed::yes(member.clone()));
        }
        Ok(Transformed::no(part))
    });
    filter.predicate = alone?.data;
    Ok(node)
}

/// The same plan, with NULL for each member that nothing reads.
pub fn without_unread_members(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (mut has_packs, mut read) = (false, HashSet::new());
    let mut note = |part: &Expr| {
        if let Expr::ScalarFunction(call) = part {
            has_packs |= call.name() == PACK;
            if let (MEMBER, [id, place, _]) = (call.name(), &call.args[..]) {
                read.insert((number(id.as_literal())?, number(place.as_literal())?));
            }
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(|node| node.apply_expressions(|it| it.apply(&mut note)))?;
    if !has_packs {
        return Ok(Transformed::no(plan));
    }
    plan.transform_up_with_subqueries(|node| {
        map_parts(node, |mut part, columns| {
            let mut has_changed = false;
            if let Expr::ScalarFunction(call) = &mut part
                && call.name() == PACK
                && let [id, members @ ..] = &mut call.args[..]
            {
                let id = number(id.as_literal())?;
                for (place, member) in (0..).zip(members) {
                    if !read.contains(&(id, place)) && member.as_literal().is_none() {
                        *member = lit(ScalarValue::try_from(member.get_type(columns)?)?);
                        has_changed = true;
                    }
                }
            }
            Ok(Transformed::new_transformed(part, has_changed))
        })
    })
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.0
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of {} depends on its constants", self.0)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let field = |name: String, of: &DataType| Arc::new(Field::new(name, of.clone(), true));
        let types = Vec::from_iter(call.arg_fields.iter().map(|it| it.data_type()));
        let result = match (self.0, &types[..]) {
            (PACK, [_, members @ ..]) => {
                let members = members.iter().enumerate();
                Some(DataType::Struct(members.map(|(at, it)| field(at.to_string(), it)).collect()))
            }
            (MEMBER, [_, _, DataType::Struct(members)]) => {
                let place = number(call.scalar_arguments[1])? as usize;
                members.get(place).map(|it| it.data_type().clone())
            }
            _ => None,
        };
        match result {
            Some(result) => Ok(field(self.0.into(), &result)),
            None => internal_err!("{} has the wrong arguments", self.0),
        }
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let rows = call.number_rows;
        Ok(ColumnarValue::Array(match (self.0, &call.args[..], call.return_type()) {
            (PACK, [_, members @ ..], DataType::Struct(fields)) => {
                let members = members.iter().map(|it| it.to_array(rows)).collect::<Result<_>>()?;
                Arc::new(StructArray::try_new(fields.clone(), members, None)?)
            }
            (MEMBER, [_, ColumnarValue::Scalar(place), pack], _) => {
                pack.to_array(rows)?.as_struct().column(number(Some(place))? as usize).clone()
            }
            _ => return internal_err!("{} has the wrong arguments", self.0),
        }))
    }
}

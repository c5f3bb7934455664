//! A kernel as one of DataFusion's functions, and on the wire.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{
    DataFusionError, Result, ScalarValue, exec_datafusion_err, internal_datafusion_err,
};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use serde::{Deserialize, Serialize};

use super::registry::Kernel;
use super::{Context, Input, Mode, Registry, Value};
use crate::{Raised, Zone};

/// With its name and the type of its result, all that a worker needs to make the same function.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KernelSettings {
    mode: Mode,
    zone: String,
    is_volatile: bool,
    /// What an error is blamed on. Two calls that differ only in this are equal.
    origin: String,
    /// The kernels that run before it. See [`BoundKernel::earlier`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    earlier: Vec<Link>,
}

/// One kernel of a chain, on the wire.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Link {
    name: String,
    settings: KernelSettings,
    result: String,
    arguments: usize,
}

/// Kernels that each take the one before as their first argument become one call past this depth.
/// DataFusion's work on an expression grows with the cube of its depth.
const DEEPEST_CHAIN: usize = 12;

#[derive(Debug, Clone)]
struct BoundKernel {
    name: &'static str,
    kernel: Kernel,
    settings: KernelSettings,
    result: DataType,
    zone: Zone,
    signature: Signature,
    /// The types of the call's arguments. A worker has no need of them.
    parameters: Vec<DataType>,
    /// Kernels that run first, each with how many of the call's arguments it takes. Each but the
    /// first also takes the result of the one before.
    earlier: Vec<(Arc<BoundKernel>, usize)>,
}

impl Context {
    /// Calls the kernel `name`. If all its arguments are constants, so is the result.
    pub(crate) fn kernel(
        &self,
        name: &str,
        arguments: impl Into<Vec<Value>>,
        result: DataType,
    ) -> Result<Value> {
        let (function, arguments) = (self.bind(name, &result, false)?, arguments.into());
        let constant = |it: &Value| it.expr.as_literal().cloned().map(ColumnarValue::Scalar);
        let constants: Option<Vec<_>> = arguments.iter().map(constant).collect();
        // An error is left for a row that needs the value. There may be none.
        if let Some(Ok(ColumnarValue::Scalar(value))) = constants.map(|it| function.run(&it, 1)) {
            return Ok(Value::new(Expr::Literal(value, None), result));
        }
        Ok(function.call(arguments))
    }

    /// Calls a kernel that may give each row another value for the same arguments.
    pub(crate) fn volatile_kernel(
        &self,
        name: &str,
        arguments: impl Into<Vec<Value>>,
        result: DataType,
    ) -> Result<Value> {
        Ok(self.bind(name, &result, true)?.call(arguments.into()))
    }

    fn bind(&self, name: &str, result: &DataType, is_volatile: bool) -> Result<BoundKernel> {
        let places = self.step.iter().chain([&self.expression]).filter(|it| !it.is_empty());
        let origin = places.map(|place| format!("{place}: ")).collect();
        let zone = self.zone.name().to_owned();
        let settings =
            KernelSettings { mode: self.mode, zone, is_volatile, origin, earlier: Vec::new() };
        BoundKernel::new(self.registry, name, settings, result.clone())
    }
}

/// If `function` is a kernel, its settings and the type of its result.
pub fn describe_kernel(function: &ScalarUDF) -> Option<(KernelSettings, &DataType)> {
    let last = function.inner().downcast_ref::<BoundKernel>()?;
    let link = |(it, arguments): &(Arc<BoundKernel>, usize)| Link {
        name: it.name.into(),
        settings: it.settings.clone(),
        result: it.result.to_string(),
        arguments: *arguments,
    };
    let earlier = last.earlier.iter().map(link).collect();
    Some((KernelSettings { earlier, ..last.settings.clone() }, &last.result))
}

/// The kernel that `expression` calls, if it can be a link of a chain, and its arguments.
fn as_link(expression: &Expr) -> Option<(&BoundKernel, &[Expr])> {
    let Expr::ScalarFunction(call) = expression else { return None };
    let kernel = call.func.inner().downcast_ref::<BoundKernel>()?;
    (!kernel.settings.is_volatile && !kernel.result.is_nested()).then_some((kernel, &call.args[..]))
}

/// Whether `function` is one kernel that gives the same for its two arguments in either order.
pub(super) fn commutes(function: &ScalarUDF) -> bool {
    let kernel = function.inner().downcast_ref::<BoundKernel>();
    kernel.is_some_and(|it| it.earlier.is_empty() && matches!(it.name, "add" | "multiply"))
}

impl Registry {
    pub(crate) fn restore_kernel(
        &self,
        name: &str,
        settings: KernelSettings,
        result: DataType,
    ) -> Result<Arc<ScalarUDF>> {
        Ok(Arc::new(BoundKernel::new(self, name, settings, result)?.into()))
    }
}

impl BoundKernel {
    fn new(
        registry: &Registry,
        name: &str,
        mut settings: KernelSettings,
        result: DataType,
    ) -> Result<Self> {
        let link = |it: Link| {
            Ok((
                Self::new(registry, &it.name, it.settings, it.result.parse()?)?.into(),
                it.arguments,
            ))
        };
        let earlier =
            std::mem::take(&mut settings.earlier).into_iter().map(link).collect::<Result<_>>()?;
        let found = registry.kernels.get_key_value(name).zip(Zone::named(&settings.zone));
        let ((name, kernel), zone) =
            found.ok_or_else(|| internal_datafusion_err!("there is no kernel {name}"))?;
        let volatility =
            if settings.is_volatile { Volatility::Volatile } else { Volatility::Immutable };
        Ok(Self {
            name,
            kernel: *kernel,
            settings,
            result,
            zone,
            signature: Signature::user_defined(volatility),
            parameters: Vec::new(),
            earlier,
        })
    }

    fn call(mut self, arguments: Vec<Value>) -> Value {
        let mut arguments: Vec<_> = arguments
            .into_iter()
            .map(|it| {
                self.parameters.push(it.data_type);
                it.expr
            })
            .collect();
        let links = std::iter::successors(arguments.first().and_then(as_link), |(_, its)| {
            as_link(its.first()?)
        });
        if links.take(DEEPEST_CHAIN).count() == DEEPEST_CHAIN
            && let Some((before, its)) = as_link(&arguments[0])
        {
            let mut before = before.clone();
            self.earlier = std::mem::take(&mut before.earlier);
            self.parameters.splice(..1, std::mem::take(&mut before.parameters));
            let taken: usize = self.earlier.iter().map(|(_, count)| count).sum();
            self.earlier.push((Arc::new(before), its.len() - taken));
            if let Expr::ScalarFunction(first) = arguments.remove(0) {
                arguments.splice(..0, first.args);
            }
        }
        let result = self.result.clone();
        Value::new(ScalarUDF::from(self).call(arguments), result)
    }

    fn run(&self, arguments: &[ColumnarValue], rows: usize) -> Result<ColumnarValue> {
        let (KernelSettings { mode, is_volatile, origin, .. }, result) =
            (&self.settings, &self.result);
        if rows == 0 {
            return Ok(ColumnarValue::Array(arrow::array::new_empty_array(result)));
        }
        let is_scalar =
            !is_volatile && arguments.iter().all(|it| matches!(it, ColumnarValue::Scalar(_)));
        let input =
            Input::new(arguments, if is_scalar { 1 } else { rows }, result, *mode, &self.zone)?;
        let values = (self.kernel)(&input).map_err(|error| match error {
            DataFusionError::Execution(message) | DataFusionError::Plan(message) => {
                exec_datafusion_err!("{origin}{message}")
            }
            DataFusionError::ArrowError(error, _) => exec_datafusion_err!("{origin}{error}"),
            other => match Raised::within(&other) {
                Some(raised) => raised.condition.error(format!("{origin}{raised}")),
                None => other,
            },
        })?;
        Ok(match is_scalar {
            true => ColumnarValue::Scalar(ScalarValue::try_from_array(&values, 0)?),
            false => ColumnarValue::Array(values),
        })
    }

    fn identity(&self) -> (&str, &DataType, Mode, &str) {
        (self.name, &self.result, self.settings.mode, &self.settings.zone)
    }
}

impl ScalarUDFImpl for BoundKernel {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// To learn what a condition makes of NULL, the optimiser puts one of no type in a column's place.
    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        let typed = |(place, it): (usize, &DataType)| {
            self.parameters.get(place).filter(|_| it.is_null()).unwrap_or(it).clone()
        };
        Ok(given.iter().enumerate().map(typed).collect())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (mut given, mut before) = (call.args.into_iter(), None);
        for (kernel, count) in &self.earlier {
            let arguments = Vec::from_iter(before.into_iter().chain(given.by_ref().take(*count)));
            before = Some(kernel.run(&arguments, call.number_rows)?);
        }
        self.run(&Vec::from_iter(before.into_iter().chain(given)), call.number_rows)
    }
}

impl PartialEq for BoundKernel {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity() && self.earlier == other.earlier
    }
}

impl Eq for BoundKernel {}

impl Hash for BoundKernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

//! From a job to DataFusion's plan of each thing that it outputs.
//!
//! - `operator`, `iterate`: the steps that are no queries.

mod iterate;
mod operator;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use batchctl_job::Source;
use batchctl_job::engine::{StepSpec, Work, fold_case};
use batchctl_runtime::{ErrorClass, Failure};
use batchctl_tables::{Listing, StagedWriter, Table};
use datafusion::catalog::{MemoryCatalogProviderList, TableProvider};
use datafusion::common::TableReference;
use datafusion::config::ConfigOptions;
use datafusion::datasource::ViewTable;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::{SQLOptions, SessionContext};
use datafusion::sql::parser::Statement;
use parking_lot::Mutex;

use crate::catalog::{PinnedTable, PlannedTable, Spellings};
use crate::dialect::{self, Parsed};
use crate::distribute::{Launcher, renamed};
use crate::errors::{invalid, unknown, unwrap};
use crate::operators::Description;
use crate::{JobSpec, Plan, Settings, codec};

/// Text files can be split at least this finely.
const PIECE_BYTES: u64 = 4 << 20;

/// The listing of each table, as JSON. A new leader reads the files that the first one found.
pub(crate) type Pins = BTreeMap<String, String>;

/// One thing that a job outputs.
pub(crate) struct Query {
    /// For one thread, and not yet optimised: it lacks the sorts that its operators need.
    pub plan: Plan,
    /// With the names spelt as users wrote them.
    pub schema: SchemaRef,
    /// `None` for a result that the client prints.
    pub destination: Option<String>,
}

/// Checks all that can be checked without reading a table or running a bundle.
pub fn validate(spec: &JobSpec) -> Result<(), Failure> {
    spec.validate()?;
    if let Work::Script { sql, .. } = &spec.work {
        dialect::parse_script(sql, &spec.params)?;
    }
    for (name, step) in spec.steps() {
        let sql = match step {
            StepSpec::Sql(sql) => Some(sql),
            StepSpec::Loop(step) => step.until.as_ref(),
            StepSpec::Operator(_) => None,
        };
        let parsed = sql.map(|sql| dialect::parse_query(sql, &spec.params)).transpose();
        parsed.map_err(|failure| failure.context(format!("step {name}")))?;
    }
    Ok(())
}

/// Pins the tables that the job uses, and plans all of it. `now()` is `submitted_micros`.
pub(crate) async fn plan_queries(
    spec: &JobSpec,
    submitted_micros: i64,
    pins: &mut Pins,
    launcher: &dyn Launcher,
) -> Result<Vec<Query>, Failure> {
    validate(spec)?;
    let mut planning = Planning::new(spec, submitted_micros, pins, launcher)?;
    match &spec.work {
        Work::Script { sql, output } => {
            let plan = planning.script(dialect::parse_script(sql, &spec.params)?).await?;
            Ok(vec![planning.query(plan, output.clone()).await?])
        }
        Work::Steps { steps, sinks } => {
            for step in steps.keys() {
                planning.define(step).await?;
            }
            let mut queries = Vec::new();
            for (name, sink) in sinks {
                let plan = planning.logical(&sink.input).await?;
                let query = planning.query(plan, Some(sink.path.clone())).await;
                queries.push(query.map_err(|failure| failure.context(format!("sink {name}")))?);
            }
            Ok(queries)
        }
    }
}

fn rejected(error: DataFusionError) -> Failure {
    unwrap(&error, ErrorClass::Invalid)
}

struct Planning<'a> {
    spec: &'a JobSpec,
    pins: &'a mut Pins,
    launcher: &'a dyn Launcher,
    /// By step.
    checked: BTreeMap<String, Description>,
    /// The loops that have been planned. Each runs once, however often it is read.
    loops: BTreeMap<String, Plan>,
    settings: Settings,
    context: SessionContext,
    state: SessionState,
    capture: Arc<Capture>,
    /// The names that `context` knows.
    defined: Vec<String>,
    /// The steps that wait for their inputs to be defined.
    defining: Vec<String>,
    spellings: Spellings,
}

impl<'a> Planning<'a> {
    fn new(
        spec: &'a JobSpec,
        submitted_micros: i64,
        pins: &'a mut Pins,
        launcher: &'a dyn Launcher,
    ) -> Result<Self, Failure> {
        let (settings, capture) = (spec.settings()?, Arc::<Capture>::default());
        let mut builder = dialect::session()
            .with_catalog_list(Arc::new(MemoryCatalogProviderList::new()))
            .with_physical_optimizer_rules(vec![capture.clone()]);
        let options = builder.config().get_or_insert_default().options_mut();
        options.catalog.create_default_catalog_and_schema = true;
        if settings.nulls_are_smallest {
            options
                .set("datafusion.sql_parser.default_null_ordering", "nulls_min")
                .map_err(rejected)?;
        }
        let mut state = builder.build();
        let context = SessionContext::new_with_state(state.clone());
        state.mark_start_execution();
        state.execution_props_mut().query_execution_start_time =
            chrono::DateTime::from_timestamp_micros(submitted_micros);
        let (checked, loops, defined, defining, spellings) = Default::default();
        Ok(Self {
            spec,
            pins,
            launcher,
            checked,
            loops,
            settings,
            context,
            state,
            capture,
            defined,
            defining,
            spellings,
        })
    }

    /// Makes a source or a step known, if `name` is one.
    async fn define(&mut self, name: &str) -> Result<(), Failure> {
        let spec = self.spec;
        let step = match &spec.work {
            Work::Steps { steps, .. } => steps.get(name),
            Work::Script { .. } => None,
        };
        let table: Arc<dyn TableProvider> = match (spec.sources.get(name), step) {
            _ if self.defined.iter().any(|defined| defined == name) => return Ok(()),
            (Some(source), _) => Arc::new(PinnedTable(Arc::new(self.pin(name, source).await?))),
            (None, Some(step)) => Box::pin(self.step(name, step)).await?,
            (None, None) => return Ok(()),
        };
        self.register(name, table)
    }

    /// All the rows of a source or a step.
    async fn logical(&mut self, name: &str) -> Result<LogicalPlan, Failure> {
        self.define(name).await?;
        let table = self.context.table(TableReference::bare(name)).await;
        Ok(table.map_err(rejected)?.into_unoptimized_plan())
    }

    /// The same, under its folded column names.
    async fn physical(&mut self, name: &str) -> Result<Plan, Failure> {
        let logical = self.logical(name).await?;
        let schema = logical.schema().inner().clone();
        if let Some(column) = repeated_name(&schema) {
            return Err(invalid(format!(
                "{name} has two columns named {column}; rename one with AS"
            )));
        }
        renamed(self.query(logical, None).await?.plan, &schema).map_err(rejected)
    }

    fn register(&mut self, name: &str, table: Arc<dyn TableProvider>) -> Result<(), Failure> {
        self.defined.push(name.to_owned());
        self.context.deregister_table(TableReference::bare(name)).map_err(rejected)?;
        self.context.register_table(TableReference::bare(name), table).map(drop).map_err(rejected)
    }

    async fn pin(&mut self, name: &str, source: &Source) -> Result<Table, Failure> {
        let mut types = BTreeMap::new();
        for (column, sql_type) in &source.schema {
            let typed = async {
                self.state.statement_to_plan(dialect::parse_type(sql_type)?).await.map_err(rejected)
            };
            let typed =
                typed.await.map_err(|e| e.context(format!("table {name}, column {column}")))?;
            types.insert(fold_case(column), typed.schema().field(0).data_type().clone());
        }
        let piece_bytes = self.settings.split_bytes.min(PIECE_BYTES);
        let listing =
            self.list(name, source).await.map_err(|e| e.context(format!("table {name}")))?;
        let table =
            Table::pin(name, source, listing, types, piece_bytes, self.state.runtime_env()).await?;
        for spelling in table.spellings() {
            self.spellings.columns.entry(fold_case(spelling)).or_insert_with(|| spelling.clone());
        }
        Ok(table)
    }

    async fn list(&mut self, name: &str, source: &Source) -> Result<Listing, Failure> {
        let (pinned, path) = (self.pins.get(name).cloned(), source.path.clone());
        let list = move || match pinned {
            None => Listing::of(&path),
            Some(json) => {
                let listing: Listing = serde_json::from_str(&json).map_err(invalid)?;
                listing.check_unchanged().map(|()| listing)
            }
        };
        let listing = tokio::task::spawn_blocking(list).await.map_err(invalid)??;
        self.pins.insert(name.to_owned(), serde_json::to_string(&listing).map_err(invalid)?);
        Ok(listing)
    }

    async fn step(
        &mut self,
        name: &str,
        step: &StepSpec,
    ) -> Result<Arc<dyn TableProvider>, Failure> {
        if self.defining.iter().any(|waiting| waiting == name) {
            return Err(invalid(format!("it reads step {name}, which makes a circle")));
        }
        self.defining.push(name.to_owned());
        let here = |failure: Failure| failure.context(format!("step {name}"));
        let table: Arc<dyn TableProvider> = match step {
            StepSpec::Sql(sql) => {
                let plan = self.script(dialect::parse_query(sql, &self.spec.params)?).await;
                Arc::new(ViewTable::new(plan.map_err(here)?, None))
            }
            StepSpec::Operator(step) => Arc::new(PlannedTable(self.operator(name, step).await?)),
            StepSpec::Loop(step) => {
                let plan = self.iterate(name, step).await.map_err(here)?;
                Arc::new(PlannedTable(self.loops.entry(name.to_owned()).or_insert(plan).clone()))
            }
        };
        self.defining.pop();
        Ok(table)
    }

    async fn script(&mut self, script: Parsed) -> Result<LogicalPlan, Failure> {
        self.spellings.aliases.extend(script.aliases);
        self.spellings.words.extend(script.words);
        for view in script.views {
            let LogicalPlan::Ddl(DdlStatement::CreateView(view)) = self.statement(view).await?
            else {
                return Err(invalid("that kind of view is not supported"));
            };
            let name = view.name.table();
            let is_taken = self.defined.iter().chain(self.spec.sources.keys()).any(|it| it == name);
            if is_taken && !view.or_replace {
                return Err(invalid(format!("there is already a table or view named {name}")));
            }
            self.register(name, Arc::new(ViewTable::new(view.input.as_ref().clone(), None)))?;
        }
        self.statement(script.query).await
    }

    async fn statement(&mut self, statement: Statement) -> Result<LogicalPlan, Failure> {
        let references = self.state.resolve_table_references(&statement).map_err(rejected)?;
        for reference in &references {
            Box::pin(self.define(reference.table())).await?;
        }
        self.state.statement_to_plan(statement).await.map_err(|error| {
            let failure = rejected(error);
            let missing = |name: &&str| failure.message.ends_with(&format!(".{name}' not found"));
            let mut known: Vec<_> = self.spec.sources.keys().chain(&self.defined).collect();
            known.sort();
            known.dedup();
            match references.iter().map(TableReference::table).find(missing) {
                Some(name) if known.is_empty() => {
                    invalid(format!("unknown table `{name}`; add it with --table {name}=PATH"))
                }
                Some(name) => invalid(unknown("table", name, &known)),
                None => failure,
            }
        })
    }

    async fn query(
        &self,
        plan: LogicalPlan,
        destination: Option<String>,
    ) -> Result<Query, Failure> {
        let only_queries = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false);
        only_queries.verify_plan(&plan).map_err(rejected)?;
        let optimised = self.state.optimize(&plan).and_then(dialect::widen_sums);
        let optimised = optimised.and_then(codec::make_encodable).map_err(rejected)?;
        let planner = DefaultPhysicalPlanner::default();
        planner.create_physical_plan(&optimised, &self.state).await.map_err(rejected)?;
        let physical = self.capture.0.lock().take().ok_or_else(|| invalid("this is no query"))?;
        let named = physical.schema();
        let named = named.fields().iter().zip(plan.schema().fields()).map(|(field, logical)| {
            Field::clone(field).with_name(self.spellings.of(logical.name())).with_nullable(true)
        });
        let schema = Arc::new(Schema::new(named.collect::<Vec<_>>()));
        if destination.is_some() {
            check_storable(&schema).map_err(invalid)?;
        }
        Ok(Query { plan: physical, schema, destination })
    }
}

fn repeated_name(schema: &Schema) -> Option<&String> {
    let mut seen = HashSet::new();
    schema.fields().iter().map(|field| field.name()).find(|name| !seen.insert(*name))
}

fn check_storable(schema: &Schema) -> Result<(), String> {
    match repeated_name(schema) {
        Some(name) => Err(format!("the result has two columns named {name}; rename one with AS")),
        None if schema.fields().is_empty() => Err("the result has no columns".into()),
        None => StagedWriter::check(schema),
    }
}

/// Takes the plan from DataFusion before it is optimised, which it offers no other way to do.
#[derive(Debug, Default)]
struct Capture(Mutex<Option<Plan>>);

impl PhysicalOptimizerRule for Capture {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> datafusion::error::Result<Plan> {
        let stand_in = Arc::new(EmptyExec::new(plan.schema()));
        *self.0.lock() = Some(plan);
        Ok(stand_in)
    }

    fn name(&self) -> &str {
        "capture"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

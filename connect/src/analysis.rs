//! What each question about a plan is answered with.

use batchctl_job::engine::fold_case;
use batchctl_sql::plan::{Expression, ExpressionKind, FrameId, Relation, RelationKind, Step};
use serde_json::{Value, json};

use crate::decode::Decoder;
use crate::error::{Exception, Result, required};
use crate::proto::analyze_plan_request::Analyze;
use crate::proto::analyze_plan_response::{self as answer, Result as Answer};
use crate::proto::relation::RelType;
use crate::proto::{self, plan};
use crate::request::Request;
use crate::{files, show, stored, types};

/// The version of Spark whose answers ours are compared with.
const SPARK_VERSION: &str = "4.3.0";

pub(crate) fn answer(request: &Request, question: &Analyze) -> Result<Answer> {
    let decode = |plan| Decoder::new(request).relation(root(plan)?);
    let meaning = |plan| stored::fingerprint(&without_spelling(request, decode(plan)?)?);
    let rows = |message| Decoder::new(request).relation(required(message, "DataFrame")?);
    Ok(match question {
        Analyze::Schema(it) => {
            let schema = types::encode_description(&request.describe(&decode(&it.plan)?)?)?;
            Answer::Schema(answer::Schema { schema: Some(schema) })
        }
        Analyze::TreeString(it) => {
            let tree_string = show::tree(&request.columns(&decode(&it.plan)?)?, it.level);
            Answer::TreeString(answer::TreeString { tree_string })
        }
        Analyze::Explain(it) => Answer::Explain(answer::Explain {
            explain_string: request.explain(&decode(&it.plan)?)?,
        }),
        Analyze::IsLocal(it) => {
            let is_local = matches!(root(&it.plan)?.rel_type, Some(RelType::LocalRelation(_)));
            Answer::IsLocal(answer::IsLocal { is_local })
        }
        Analyze::IsStreaming(it) => {
            // Decoding refuses a stream.
            decode(&it.plan)?;
            Answer::IsStreaming(answer::IsStreaming { is_streaming: false })
        }
        Analyze::InputFiles(it) => {
            let files = files::input_files(request, &decode(&it.plan)?)?;
            Answer::InputFiles(answer::InputFiles { files })
        }
        Analyze::SparkVersion(_) => {
            Answer::SparkVersion(answer::SparkVersion { version: SPARK_VERSION.into() })
        }
        Analyze::DdlParse(it) => {
            Answer::DdlParse(answer::DdlParse { parsed: Some(types::parse(&it.ddl_string)?) })
        }
        Analyze::JsonToDdl(it) => {
            let ddl_string = types::to_ddl(&types::parse(&it.json_string)?)?;
            Answer::JsonToDdl(answer::JsonToDdl { ddl_string })
        }
        Analyze::SameSemantics(it) => {
            let result = meaning(&it.target_plan)? == meaning(&it.other_plan)?;
            Answer::SameSemantics(answer::SameSemantics { result })
        }
        Analyze::SemanticHash(it) => {
            let result = crc32fast::hash(&meaning(&it.plan)?).cast_signed();
            Answer::SemanticHash(answer::SemanticHash { result })
        }
        Analyze::Persist(it) => {
            stored::persist(request, rows(&it.relation)?, it.storage_level)?;
            Answer::Persist(answer::Persist {})
        }
        Analyze::Unpersist(it) => {
            stored::unpersist(request, &rows(&it.relation)?);
            Answer::Unpersist(answer::Unpersist {})
        }
        Analyze::GetStorageLevel(it) => {
            let level = stored::storage_level(request, &rows(&it.relation)?);
            Answer::GetStorageLevel(answer::GetStorageLevel { storage_level: Some(level) })
        }
    })
}

fn root(plan: &Option<proto::Plan>) -> Result<&proto::Relation> {
    match &required(plan, "plan")?.op_type {
        Some(plan::OpType::Root(relation)) => Ok(relation),
        _ => Err(Exception::IllegalArgument.because("only a DataFrame can be analysed")),
    }
}

/// Takes out two differences that `sameSemantics` ignores: the names that the last step gives its
/// columns, and `df.x` for `col("x")`. As in Spark, other plans with the same rows may still differ.
fn without_spelling(request: &Request, mut whole: Relation) -> Result<Relation> {
    let (mut relation, mut is_last) = (&mut whole, true);
    loop {
        relation = match &mut *relation.kind {
            RelationKind::Frame(_, input) => input,
            RelationKind::Step(input, step) => {
                if std::mem::take(&mut is_last) {
                    forget_new_names(request, input, step)?;
                }
                let values = match step {
                    Step::Project(values) => values.iter_mut().collect(),
                    Step::WithColumns(columns) => columns.iter_mut().map(|it| &mut it.1).collect(),
                    Step::Filter(condition) => vec![condition],
                    _ => Vec::new(),
                };
                if let RelationKind::Frame(frame, _) = *input.kind {
                    let plain = values.into_iter().filter(|it| !it.has_subquery());
                    plain.for_each(|value| name_plainly(value, frame));
                }
                input
            }
            _ => break,
        };
    }
    Ok(whole)
}

fn forget_new_names(request: &Request, input: &Relation, step: &mut Step) -> Result<()> {
    match step {
        Step::WithColumns(columns) => {
            let old = Vec::from_iter(request.columns(input)?.iter().map(|it| fold_case(&it.name)));
            let new = columns.iter_mut().filter(|(name, _)| !old.contains(&fold_case(name)));
            new.for_each(|(name, _)| name.clear());
        }
        Step::Project(values) => {
            for value in values {
                if let ExpressionKind::Alias(inner, _) = &*value.kind {
                    *value = inner.clone();
                }
            }
        }
        _ => {}
    }
    Ok(())
}

/// Makes each column of `frame` in `value` a plain name. JSON reaches all of an expression's parts.
fn name_plainly(value: &mut Expression, frame: FrameId) {
    let mut tree = json!(value);
    let mut pending = vec![&mut tree];
    while let Some(part) = pending.pop() {
        if part["FrameColumn"][0] == frame.0 {
            *part = json!({ "Name": part["FrameColumn"][1] });
            continue;
        }
        match part {
            Value::Array(items) => pending.extend(items),
            Value::Object(fields) => pending.extend(fields.values_mut()),
            _ => {}
        }
    }
    if let Ok(plain) = serde_json::from_value(tree) {
        *value = plain;
    }
}

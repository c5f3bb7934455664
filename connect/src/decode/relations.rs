//! Each kind of DataFrame.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use batchctl_functions::Nullability;
use batchctl_functions::types::STRING;
use batchctl_sql::plan::{Column, FrameId, Range, Relation, RelationKind};

use super::Decoder;
use super::steps::tasks;
use crate::error::{Error, Exception, Result, required};
use crate::proto::read::ReadType;
use crate::proto::relation::RelType;
use crate::statements::Outcome;
use crate::{files, proto, show, statements, stored};

pub(super) fn id_of(message: &proto::Relation) -> Option<i64> {
    message.common.as_ref()?.plan_id
}

impl Decoder<'_> {
    #[recursive::recursive]
    pub(crate) fn relation(&self, message: &proto::Relation) -> Result<Relation> {
        let id = id_of(message);
        let rows = self.rows(required(&message.rel_type, "DataFrame")?, id)?;
        Ok(match id {
            Some(id) => RelationKind::Frame(FrameId(id), rows).into(),
            None => rows,
        })
    }

    pub(super) fn input(&self, message: &Option<Box<proto::Relation>>) -> Result<Relation> {
        self.relation(required(message, "input")?)
    }

    fn rows(&self, kind: &RelType, id: Option<i64>) -> Result<Relation> {
        let request = self.request;
        let query = |(Outcome::Query(rows) | Outcome::Done(rows))| rows;
        match kind {
            RelType::Read(it) => self.read(it, id),
            RelType::Parse(it) => files::parse(request, it, self.input(&it.input)?),
            RelType::LocalRelation(it) => {
                stored::local(request, it.data.as_slice(), it.schema.as_deref())
            }
            RelType::CachedLocalRelation(it) => self.uploaded(&it.hash),
            RelType::ChunkedCachedLocalRelation(it) => self.uploaded_in_chunks(it),
            RelType::CachedRemoteRelation(it) => stored::checkpointed(request, &it.relation_id),
            RelType::Range(it) => Ok(RelationKind::Range(Range {
                start: it.start.unwrap_or(0),
                end: it.end,
                step: it.step,
                tasks: it.num_partitions.map(tasks).transpose()?.or(self.parallelism()),
            })
            .into()),
            RelType::UnresolvedTableValuedFunction(it) => Ok(RelationKind::Function {
                name: it.function_name.to_lowercase(),
                arguments: self.operands(&it.arguments)?,
            }
            .into()),
            RelType::Sql(it) => self.sql(it, &[]).map(query),
            RelType::WithRelations(it) => self.with_relations(it).map(query),
            RelType::Catalog(it) => statements::catalog(request, it),
            RelType::ShowString(it) => {
                text("show_string", show::table(request, &self.input(&it.input)?, it)?)
            }
            RelType::HtmlString(it) => {
                text("html_string", show::html(request, &self.input(&it.input)?, it)?)
            }

            RelType::Project(it) => self.project(it),
            RelType::WithColumns(it) => self.with_columns(it),
            RelType::WithColumnsRenamed(it) => self.rename(it),
            RelType::Drop(it) => self.drop_columns(it),
            RelType::ToDf(it) => self.with_names(it),
            RelType::SubqueryAlias(it) => self.alias(it),
            RelType::Filter(it) => self.filter(it),
            RelType::Sort(it) => self.sort(it),
            RelType::Limit(it) => self.limit(it),
            RelType::Offset(it) => self.offset(it),
            RelType::Tail(it) => self.tail(it),
            RelType::Deduplicate(it) => self.deduplicate(it),
            RelType::Repartition(it) => self.repartition(it),
            RelType::RepartitionByExpression(it) => self.repartition_by(it),
            RelType::Hint(it) => self.hint(it),

            RelType::Join(it) => self.join(it),
            RelType::LateralJoin(it) => self.lateral_join(it),
            RelType::AsOfJoin(it) => self.as_of_join(it),
            RelType::NearestByJoin(it) => self.nearest_by_join(it),
            RelType::SetOp(it) => self.set_operation(it, id),
            RelType::Aggregate(it) => self.aggregate(it, id),
            RelType::Unpivot(it) => self.unpivot(it),
            RelType::Transpose(it) => self.transpose(it),
            RelType::ToSchema(it) => self.in_schema(it),
            RelType::CollectMetrics(it) => self.observe(it, id),
            RelType::MapPartitions(it) => self.map_partitions(it),
            RelType::GroupMap(it) => self.group_map(it),
            RelType::CoGroupMap(it) => self.cogroup_map(it),

            RelType::FillNa(it) => self.fill_missing(it),
            RelType::DropNa(it) => self.drop_missing(it),
            RelType::Replace(it) => self.replace(it),
            RelType::Sample(it) => self.sample(it),
            RelType::SampleBy(it) => self.sample_by(it),
            RelType::Summary(it) => self.summary(it),
            RelType::Describe(it) => self.describe(it),
            RelType::Crosstab(it) => self.crosstab(it, id),
            RelType::Cov(it) => self.covariance(it),
            RelType::Corr(it) => self.correlation(it),
            RelType::ApproxQuantile(it) => self.quantiles(it),
            RelType::FreqItems(it) => self.frequent_items(it),

            // As in Spark, a watermark means nothing to a batch.
            RelType::WithWatermark(it) => self.input(&it.input),
            RelType::ApplyInPandasWithState(_) => Err(Error::unsupported("applyInPandasWithState")),
            RelType::CommonInlineUserDefinedTableFunction(it) => {
                Err(Error::unsupported(format!("the Python table function {}", it.function_name)))
            }
            RelType::CommonInlineUserDefinedDataSource(it) => {
                Err(Error::unsupported(format!("the Python data source {}", it.name)))
            }
            RelType::Zip(_) => Err(Error::unsupported("DataFrame.zip")),
            RelType::RelationChanges(_) => Err(Error::unsupported("reading a table's changes")),
            RelType::MlRelation(_) => Err(Error::unsupported("Spark ML")),
            RelType::Extension(it) => {
                let (type_url, value) = (&*it.type_url, &*it.value);
                crate::delta_api::read(request, crate::delta_api::Extension { type_url, value })
            }
            RelType::Unknown(_) => Err(Error::unsupported("a DataFrame of an unknown kind")),
        }
    }

    fn read(&self, read: &proto::Read, id: Option<i64>) -> Result<Relation> {
        match required(&read.read_type, "table to read")? {
            _ if read.is_streaming => Err(Error::unsupported("streaming")),
            ReadType::DataSource(source) => {
                let rows = statements::read(self.request, source, id)?;
                if id.is_some() {
                    stored::note_files(self.request, &rows);
                }
                Ok(rows)
            }
            ReadType::NamedTable(it) => {
                statements::pinned_table(self.request, &it.unparsed_identifier, &it.options, id)
            }
        }
    }

    /// Clients before 4.1 upload a whole `LocalRelation` message.
    fn uploaded(&self, hash: &str) -> Result<Relation> {
        let bytes = self.request.session.artifacts.cached(hash)?;
        let local: proto::LocalRelation = prost::Message::decode(bytes).map_err(|_| damaged())?;
        stored::local(self.request, local.data.as_slice(), local.schema.as_deref())
    }

    fn uploaded_in_chunks(&self, message: &proto::ChunkedCachedLocalRelation) -> Result<Relation> {
        let fetch = |hash: &String| self.request.session.artifacts.cached(hash);
        let streams = message.data_hashes.iter().map(fetch).collect::<Result<Vec<_>>>()?;
        let schema = message.schema_hash.as_ref().map(fetch).transpose()?;
        let schema = schema.as_deref().map(str::from_utf8).transpose().map_err(|_| damaged())?;
        stored::local(self.request, &streams, schema)
    }
}

fn damaged() -> Error {
    Exception::IllegalArgument.because("the rows that createDataFrame has uploaded are damaged")
}

/// One row of one column.
fn text(name: &str, text: String) -> Result<Relation> {
    let batch =
        RecordBatch::try_from_iter([(name, Arc::new(StringArray::from(vec![text])) as ArrayRef)])?;
    let column =
        Column { name: name.into(), of_type: STRING.into(), nullability: Nullability::NEVER };
    stored::rows(vec![column], &[batch])
}

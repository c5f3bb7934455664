//! What each of Spark's settings means here.

/// The values that a setting may have.
#[derive(Clone, Copy)]
pub(super) enum Values {
    Any,
    Flag,
    Number,
    Zone,
    OneOf(&'static [&'static str]),
    /// Another value than the default would change answers, and is refused.
    Default,
}

use Values::{Any, Default, Flag, Number, OneOf, Zone};

pub(super) const ANSI: &str = "spark.sql.ansi.enabled";
pub(crate) const AUTO_MERGE: &str = "spark.databricks.delta.schema.autoMerge.enabled";
pub(super) const MAP_KEYS: &str = "spark.sql.mapKeyDedupPolicy";
pub(super) const TIME_ZONE: &str = "spark.sql.session.timeZone";

/// Each key, its default, and its values.
#[rustfmt::skip]
const KNOWN: &[(&str, &str, Values)] = &[
    // These change answers, and are honoured.
    (ANSI, "true", Flag),
    (MAP_KEYS, "EXCEPTION", OneOf(&["EXCEPTION", "LAST_WIN"])),
    (TIME_ZONE, "UTC", Zone),
    (AUTO_MERGE, "false", Flag),
    ("spark.sql.catalog.spark_catalog", "builtin", Any),
    ("spark.sql.columnNameOfCorruptRecord", "_corrupt_record", Any),
    ("spark.sql.defaultCatalog", "spark_catalog", Any),
    ("spark.sql.extensions", "", Any),
    ("spark.sql.files.maxRecordsPerFile", "0", Number),
    ("spark.sql.jsonGenerator.ignoreNullFields", "true", Flag),
    ("spark.sql.parquet.compression.codec", "snappy", Any),
    ("spark.sql.parquet.mergeSchema", "false", Flag),
    ("spark.sql.sources.default", "parquet", Any),
    ("spark.sql.sources.partitionColumnTypeInference.enabled", "true", Flag),
    ("spark.sql.sources.partitionOverwriteMode", "STATIC", OneOf(&["STATIC", "DYNAMIC"])),
    ("spark.sql.warehouse.dir", "spark-warehouse", Any),

    // The client acts on these.
    ("spark.connect.session.planCompression.defaultAlgorithm", "ZSTD", OneOf(&["ZSTD", "NONE"])),
    ("spark.connect.session.planCompression.threshold", "10485760", Number),
    ("spark.python.sql.dataFrameDebugging.enabled", "true", Flag),
    ("spark.sql.connect.serverStacktrace.enabled", "false", Flag),
    ("spark.sql.execution.arrow.enabled", "true", Flag),
    ("spark.sql.execution.arrow.fallback.enabled", "true", Flag),
    ("spark.sql.execution.arrow.maxRecordsPerBatch", "10000", Number),
    ("spark.sql.execution.arrow.pyspark.enabled", "true", Flag),
    ("spark.sql.execution.arrow.pyspark.fallback.enabled", "true", Flag),
    ("spark.sql.execution.arrow.pyspark.selfDestruct.enabled", "false", Flag),
    ("spark.sql.execution.pandas.convertToArrowArraySafely", "true", Flag),
    ("spark.sql.execution.pandas.inferPandasDictAsMap", "false", Flag),
    ("spark.sql.execution.pandas.structHandlingMode", "legacy", OneOf(&["legacy", "row", "dict"])),
    ("spark.sql.execution.pyspark.binaryAsBytes", "true", Flag),
    ("spark.sql.execution.pythonUDF.arrow.enabled", "true", Flag),
    ("spark.sql.execution.pythonUDTF.arrow.enabled", "true", Flag),
    ("spark.sql.pyspark.inferNestedDictAsStruct.enabled", "false", Flag),
    ("spark.sql.pyspark.jvmStacktrace.enabled", "false", Flag),
    ("spark.sql.pyspark.legacy.inferArrayTypeFromFirstElement.enabled", "false", Flag),
    ("spark.sql.pyspark.legacy.inferMapTypeFromFirstPair.enabled", "false", Flag),
    ("spark.sql.pyspark.plotting.max_rows", "1000", Number),
    ("spark.sql.repl.eagerEval.enabled", "false", Flag),
    ("spark.sql.repl.eagerEval.maxNumRows", "20", Number),
    ("spark.sql.repl.eagerEval.truncate", "20", Number),
    ("spark.sql.session.localRelationBatchOfChunksSizeBytes", "1073741824", Number),
    ("spark.sql.session.localRelationCacheThreshold", "1048576", Number),
    ("spark.sql.session.localRelationChunkSizeBytes", "16777216", Number),
    ("spark.sql.session.localRelationChunkSizeRows", "10000", Number),
    ("spark.sql.session.localRelationSizeLimit", "3221225472", Number),
    ("spark.sql.stackTracesInDataFrameContext", "1", Number),

    // These change no answer, but programs read them.
    ("spark.app.name", "pyspark", Any),
    ("spark.sql.adaptive.enabled", "true", Flag),
    ("spark.sql.autoBroadcastJoinThreshold", "10485760b", Any),
    ("spark.sql.catalogImplementation", "in-memory", OneOf(&["in-memory", "hive"])),
    ("spark.sql.files.maxPartitionBytes", "134217728b", Any),
    ("spark.sql.pivotMaxValues", "10000", Number),
    ("spark.sql.shuffle.partitions", "200", Any),
    ("spark.sql.transposeMaxValues", "500", Number),

    // These would change answers.
    ("spark.sql.ansi.doubleQuotedIdentifiers", "false", Default),
    ("spark.sql.ansi.enforceReservedKeywords", "false", Default),
    ("spark.sql.caseSensitive", "false", Default),
    ("spark.sql.crossJoin.enabled", "true", Default),
    ("spark.sql.decimalOperations.allowPrecisionLoss", "true", Default),
    ("spark.sql.execution.arrow.useLargeVarTypes", "false", Default),
    ("spark.sql.execution.pythonUDF.pandas.intToDecimalCoercionEnabled", "false", Default),
    ("spark.sql.execution.pythonUDF.pandas.preferIntExtensionDtype", "false", Default),
    ("spark.sql.files.ignoreCorruptFiles", "false", Default),
    ("spark.sql.files.ignoreMissingFiles", "false", Default),
    ("spark.sql.functionResolution.sessionOrder", "second", Default),
    ("spark.sql.groupByAliases", "true", Default),
    ("spark.sql.groupByOrdinal", "true", Default),
    ("spark.sql.legacy.execution.pandas.groupedMap.assignColumnsByName", "true", Default),
    ("spark.sql.legacy.execution.pythonUDF.pandas.conversion.enabled", "false", Default),
    ("spark.sql.legacy.timeParserPolicy", "CORRECTED", Default),
    ("spark.sql.orderByOrdinal", "true", Default),
    ("spark.sql.parquet.binaryAsString", "false", Default),
    ("spark.sql.parquet.datetimeRebaseModeInRead", "CORRECTED", Default),
    ("spark.sql.parquet.datetimeRebaseModeInWrite", "CORRECTED", Default),
    ("spark.sql.parquet.inferTimestampNTZ.enabled", "true", Default),
    ("spark.sql.parquet.int96AsTimestamp", "true", Default),
    ("spark.sql.parquet.int96RebaseModeInRead", "CORRECTED", Default),
    ("spark.sql.parquet.int96RebaseModeInWrite", "CORRECTED", Default),
    ("spark.sql.parquet.outputTimestampType", "TIMESTAMP_MICROS", Default),
    ("spark.sql.parquet.writeLegacyFormat", "false", Default),
    ("spark.sql.parser.escapedStringLiterals", "false", Default),
    ("spark.sql.parser.quotedRegexColumnNames", "false", Default),
    ("spark.sql.pyspark.toJSON.returnDataFrame", "false", Default),
    ("spark.sql.retainGroupColumns", "true", Default),
    ("spark.sql.storeAssignmentPolicy", "ANSI", Default),
    ("spark.sql.timeType.enabled", "true", Default),
    ("spark.sql.timestampType", "TIMESTAMP_LTZ", Default),
];

/// A key that starts like one of these may change answers, or where data is read and written. Any
/// other is the user's own, or concerns only Spark's processes.
const MAY_CHANGE_ANSWERS: &[&str] = &[
    "fs.",
    "parquet.",
    "spark.archives",
    "spark.databricks.delta.",
    "spark.delta.",
    "spark.executorEnv.",
    "spark.files",
    "spark.hadoop.",
    "spark.sql.",
    "spark.submit.pyFiles",
];

/// Among those, these change only how fast Spark is, or what it logs.
const TUNING: &[&str] = &[
    "parquet.block.size",
    "parquet.enable.",
    "parquet.page.size",
    "spark.databricks.delta.autoCompact.",
    "spark.databricks.delta.optimize",
    "spark.databricks.delta.retentionDurationCheck.",
    "spark.databricks.delta.snapshotPartitions",
    "spark.files.",
    "spark.hadoop.fs.s3a.committer.",
    "spark.hadoop.fs.s3a.connection.maximum",
    "spark.hadoop.fs.s3a.fast.upload",
    "spark.hadoop.fs.s3a.impl",
    "spark.hadoop.fs.s3a.multipart.",
    "spark.hadoop.fs.s3a.threads.",
    "spark.hadoop.hive.exec.",
    "spark.hadoop.mapreduce.fileoutputcommitter.",
    "spark.hadoop.parquet.block.size",
    "spark.hadoop.parquet.enable.",
    "spark.sql.adaptive.",
    "spark.sql.analyzer.maxIterations",
    "spark.sql.broadcastTimeout",
    "spark.sql.bucketing.",
    "spark.sql.cbo.",
    "spark.sql.codegen.",
    "spark.sql.constraintPropagation.",
    "spark.sql.csv.filterPushdown.",
    "spark.sql.cteRecursion",
    "spark.sql.debug.",
    "spark.sql.defaultCacheStorageLevel",
    "spark.sql.exchange.reuse",
    "spark.sql.execution.arrow.compression.",
    "spark.sql.execution.arrow.localRelationThreshold",
    "spark.sql.execution.arrow.maxBytesPerBatch",
    "spark.sql.execution.pyspark.udf.",
    "spark.sql.execution.topKSortFallbackThreshold",
    "spark.sql.files.maxPartitionNum",
    "spark.sql.files.minPartitionNum",
    "spark.sql.files.openCostInBytes",
    "spark.sql.hive.convertMetastore",
    "spark.sql.hive.filesourcePartitionFileCacheSize",
    "spark.sql.hive.metastorePartitionPruning",
    "spark.sql.inMemoryColumnarStorage.",
    "spark.sql.join.preferSortMergeJoin",
    "spark.sql.json.filterPushdown.",
    "spark.sql.leafNodeDefaultParallelism",
    "spark.sql.maxBroadcastTableSize",
    "spark.sql.maxMetadataStringLength",
    "spark.sql.maxPlanStringLength",
    "spark.sql.optimizer.",
    "spark.sql.orc.",
    "spark.sql.parquet.aggregatePushdown",
    "spark.sql.parquet.columnarReaderBatchSize",
    "spark.sql.parquet.enableNestedColumnVectorizedReader",
    "spark.sql.parquet.enableVectorizedReader",
    "spark.sql.parquet.filterPushdown",
    "spark.sql.parquet.output.committer.class",
    "spark.sql.redaction.",
    "spark.sql.shuffle",
    "spark.sql.sources.bucketing.",
    "spark.sql.sources.commitProtocolClass",
    "spark.sql.sources.parallelPartitionDiscovery.",
    "spark.sql.sources.v2.bucketing.",
    "spark.sql.statistics.",
    "spark.sql.streaming.",
    "spark.sql.ui.",
];

/// Its default and its values.
pub(super) fn find(key: &str) -> Option<(&'static str, Values)> {
    KNOWN.iter().find(|it| it.0 == key).map(|&(_, default, values)| (default, values))
}

/// For a key that [`find`] does not know.
pub(super) fn may_change_answers(key: &str) -> bool {
    let starts_like = |starts: &[&str]| starts.iter().any(|it| key.starts_with(it));
    starts_like(MAY_CHANGE_ANSWERS) && !starts_like(TUNING)
}

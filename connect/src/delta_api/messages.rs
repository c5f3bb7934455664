//! The messages of the package `delta.connect`, as far as they are read here.

use std::collections::BTreeMap;

use prost::{Message, Oneof};

use crate::proto::{DataType, Expression, Relation};

#[derive(Message)]
pub(super) struct DeltaRelation {
    #[prost(oneof = "RelationKind", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10")]
    pub kind: Option<RelationKind>,
}

#[derive(Oneof)]
pub(super) enum RelationKind {
    #[prost(message, tag = 1)]
    Scan(OfTable),
    #[prost(message, tag = 2)]
    History(OfTable),
    #[prost(message, tag = 3)]
    Detail(OfTable),
    #[prost(message, tag = 4)]
    Convert(()),
    #[prost(message, tag = 5)]
    Restore(Restore),
    #[prost(message, tag = 6)]
    IsDeltaTable(Location),
    #[prost(message, tag = 7)]
    Delete(Box<Update>),
    #[prost(message, tag = 8)]
    Update(Box<Update>),
    #[prost(message, tag = 9)]
    Merge(Box<Merge>),
    #[prost(message, tag = 10)]
    Optimize(Optimize),
}

#[derive(Message)]
pub(super) struct DeltaCommand {
    #[prost(oneof = "CommandKind", tags = "1, 2, 3, 4, 5, 6, 7")]
    pub kind: Option<CommandKind>,
}

#[derive(Oneof)]
pub(super) enum CommandKind {
    #[prost(message, tag = 1)]
    Clone(()),
    #[prost(message, tag = 2)]
    Vacuum(Vacuum),
    #[prost(message, tag = 3)]
    UpgradeProtocol(()),
    #[prost(message, tag = 4)]
    Generate(()),
    #[prost(message, tag = 5)]
    Create(Create),
    #[prost(message, tag = 6)]
    AddFeature(()),
    #[prost(message, tag = 7)]
    DropFeature(()),
}

#[derive(Message)]
pub(super) struct DeltaTable {
    #[prost(message, optional, tag = 1)]
    pub path: Option<Location>,
    #[prost(string, optional, tag = 2)]
    pub name: Option<String>,
}

#[derive(Message)]
pub(super) struct Location {
    #[prost(string, tag = 1)]
    pub path: String,
}

#[derive(Message)]
pub(super) struct OfTable {
    #[prost(message, optional, tag = 1)]
    pub table: Option<DeltaTable>,
}

#[derive(Message)]
pub(super) struct Restore {
    #[prost(message, optional, tag = 1)]
    pub table: Option<DeltaTable>,
    #[prost(int64, optional, tag = 2)]
    pub version: Option<i64>,
    #[prost(string, optional, tag = 3)]
    pub timestamp: Option<String>,
}

#[derive(Message)]
pub(super) struct Optimize {
    #[prost(message, optional, tag = 1)]
    pub table: Option<DeltaTable>,
    #[prost(string, repeated, tag = 2)]
    pub partition_filters: Vec<String>,
    #[prost(string, repeated, tag = 3)]
    pub zorder_columns: Vec<String>,
}

#[derive(Message)]
pub(super) struct Vacuum {
    #[prost(message, optional, tag = 1)]
    pub table: Option<DeltaTable>,
    #[prost(double, optional, tag = 2)]
    pub retention_hours: Option<f64>,
}

/// A delete has the same fields, and no assignments.
#[derive(Message)]
pub(super) struct Update {
    #[prost(message, optional, tag = 1)]
    pub target: Option<Relation>,
    #[prost(message, optional, tag = 2)]
    pub condition: Option<Expression>,
    #[prost(message, repeated, tag = 3)]
    pub assignments: Vec<Assignment>,
}

#[derive(Message)]
pub(super) struct Assignment {
    #[prost(message, optional, tag = 1)]
    pub field: Option<Expression>,
    #[prost(message, optional, tag = 2)]
    pub value: Option<Expression>,
}

#[derive(Message)]
pub(super) struct Merge {
    #[prost(message, optional, tag = 1)]
    pub target: Option<Relation>,
    #[prost(message, optional, tag = 2)]
    pub source: Option<Relation>,
    #[prost(message, optional, tag = 3)]
    pub condition: Option<Expression>,
    #[prost(message, repeated, tag = 4)]
    pub matched: Vec<Clause>,
    #[prost(message, repeated, tag = 5)]
    pub not_matched: Vec<Clause>,
    #[prost(message, repeated, tag = 6)]
    pub not_matched_by_source: Vec<Clause>,
    #[prost(bool, tag = 7)]
    pub evolves_schema: bool,
}

#[derive(Message)]
pub(super) struct Clause {
    #[prost(message, optional, tag = 1)]
    pub condition: Option<Expression>,
    #[prost(oneof = "Action", tags = "2, 3, 4, 5, 6")]
    pub action: Option<Action>,
}

#[derive(Oneof)]
pub(super) enum Action {
    #[prost(message, tag = 2)]
    Delete(()),
    #[prost(message, tag = 3)]
    Update(Assignments),
    #[prost(message, tag = 4)]
    UpdateAll(()),
    #[prost(message, tag = 5)]
    Insert(Assignments),
    #[prost(message, tag = 6)]
    InsertAll(()),
}

#[derive(Message)]
pub(super) struct Assignments {
    #[prost(message, repeated, tag = 1)]
    pub all: Vec<Assignment>,
}

#[derive(Message)]
pub(super) struct Create {
    /// 1 is create, 2 create if it does not exist, 3 replace, and 4 create or replace.
    #[prost(int32, tag = 1)]
    pub mode: i32,
    #[prost(string, optional, tag = 2)]
    pub name: Option<String>,
    #[prost(string, optional, tag = 3)]
    pub location: Option<String>,
    #[prost(string, optional, tag = 4)]
    pub comment: Option<String>,
    #[prost(message, repeated, tag = 5)]
    pub columns: Vec<Column>,
    #[prost(string, repeated, tag = 6)]
    pub partitioning_columns: Vec<String>,
    #[prost(btree_map = "string, string", tag = 7)]
    pub properties: BTreeMap<String, String>,
    #[prost(string, repeated, tag = 8)]
    pub clustering_columns: Vec<String>,
}

#[derive(Message)]
pub(super) struct Column {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(message, optional, tag = 2)]
    pub data_type: Option<DataType>,
    #[prost(bool, tag = 3)]
    pub is_nullable: bool,
    #[prost(string, optional, tag = 4)]
    pub generated_as: Option<String>,
    #[prost(string, optional, tag = 5)]
    pub comment: Option<String>,
    #[prost(message, optional, tag = 6)]
    pub identity: Option<()>,
}

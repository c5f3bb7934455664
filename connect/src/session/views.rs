//! Temporary views, and the plans of DataFrames that have read them.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::{Arc, LazyLock};

use arrow::datatypes::DataType;
use batchctl_sql::plan::{Column, Expression, PythonFunction, Relation, Semantics};
use batchctl_sql::syntax::ScriptPlace;
use parking_lot::Mutex;

use super::caches::Fingerprint;

/// A client never says that it is done with a DataFrame, so only the latest are remembered.
const MOST_PINS: usize = 1000;

/// Those of the database `global_temp`, which all of a server's sessions share.
pub(crate) static GLOBAL_VIEWS: LazyLock<Views> = LazyLock::new(Views::default);

#[derive(Default)]
pub(crate) struct Views {
    /// By folded name.
    views: Mutex<BTreeMap<String, Arc<View>>>,
    /// The least recently used is first.
    pins: Mutex<VecDeque<(Pin, Relation)>>,
}

pub(crate) struct View {
    /// It keeps these for life, each with its comment.
    pub columns: Vec<(Column, Option<String>)>,
    pub origin: Origin,
    pub binding: Mutex<Arc<Binding>>,
}

#[derive(Clone)]
pub(crate) enum Origin {
    /// It keeps the meaning that the DataFrame had.
    Frame,
    /// As in Spark, it reads whatever its names stand for when it is used.
    Statement {
        text: String,
        arguments: Arguments,
        /// The names that its query's columns had.
        selected: Vec<String>,
    },
}

/// The values of `:name` and of `?`.
#[derive(Default, Clone)]
pub(crate) struct Arguments {
    pub named: HashMap<String, Expression>,
    pub positional: Vec<Expression>,
    /// The DataFrames that the text names, as `spark.sql("... {df}", df=df)` sends them.
    pub tables: Vec<(String, Relation)>,
    pub script: Option<Arc<ScriptPlace>>,
    /// For a view's text, the catalog and the database that were current when it was made.
    pub home: Option<Vec<String>>,
    /// The text is a permanent view's, so no name in it is one of the session's own.
    pub is_permanent: bool,
}

/// A view's plan, and what that was made from.
pub(crate) struct Binding {
    pub rows: Relation,
    pub uses: Uses,
    /// Those of the view's creation.
    pub semantics: Semantics,
}

/// What the names in a text have stood for.
#[derive(Default)]
pub(crate) struct Uses {
    pub views: BTreeMap<ViewName, Relation>,
    /// The full names of the tables and views of catalogs.
    pub entries: BTreeSet<Vec<String>>,
    /// What those were like. Only a temporary view's binding has it.
    pub states: Vec<EntryState>,
    /// Whether it names a table that the command line has given.
    pub has_given_table: bool,
    pub functions: BTreeMap<String, Option<Arc<PythonFunction>>>,
}

/// A plan that reads a catalog's entry holds for as long as these stay the same.
#[derive(PartialEq)]
pub(crate) struct EntryState {
    pub rows: Fingerprint,
    pub columns: Vec<(String, DataType)>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ViewName {
    pub is_global: bool,
    /// It is folded.
    pub name: String,
}

/// A DataFrame that goes on reading the views that it first read, as in a classic session.
#[derive(PartialEq)]
pub(crate) enum Pin {
    Query(String),
    /// `spark.table`, by the DataFrame's id, the name and the options.
    Table(i64, String, HashMap<String, String>),
}

impl View {
    /// Its plan when it was last read.
    pub(crate) fn rows(&self) -> Relation {
        self.binding.lock().rows.clone()
    }
}

impl Views {
    pub(crate) fn get(&self, name: &str) -> Option<Arc<View>> {
        self.views.lock().get(name).cloned()
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.views.lock().keys().cloned().collect()
    }

    /// Gives the view that had the name. That one stays, unless `replaces`.
    pub(crate) fn insert(&self, name: &str, view: View, replaces: bool) -> Option<Arc<View>> {
        let mut views = self.views.lock();
        match views.get(name) {
            Some(old) if !replaces => Some(old.clone()),
            _ => views.insert(name.to_owned(), Arc::new(view)),
        }
    }

    pub(crate) fn remove(&self, name: &str) -> Option<Arc<View>> {
        self.views.lock().remove(name)
    }

    pub(crate) fn pin(&self, pin: Pin, rows: Relation) {
        let mut pins = self.pins.lock();
        pins.push_back((pin, rows));
        if pins.len() > MOST_PINS {
            pins.pop_front();
        }
    }

    pub(crate) fn pinned(&self, pin: &Pin) -> Option<Relation> {
        let mut pins = self.pins.lock();
        let place = pins.iter().rposition(|(own, _)| own == pin)?;
        let (pin, rows) = pins.remove(place)?;
        pins.push_back((pin, rows.clone()));
        Some(rows)
    }
}

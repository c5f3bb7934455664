//! Temporary views, and the plans of DataFrames that have read them.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, LazyLock};

use batchctl_sql::plan::{Column, Expression, PythonFunction, Relation};
use batchctl_sql::syntax::ScriptPlace;
use parking_lot::Mutex;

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
}

/// A view's plan, and what that was made from.
pub(crate) struct Binding {
    pub rows: Relation,
    pub uses: Uses,
}

/// What the names in a text have stood for.
#[derive(Default)]
pub(crate) struct Uses {
    pub views: BTreeMap<ViewName, Relation>,
    pub functions: BTreeMap<String, Option<Arc<PythonFunction>>>,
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
    /// `spark.table`, by the DataFrame's id and the name.
    Table(i64, String),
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

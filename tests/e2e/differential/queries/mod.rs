//! Random SQL over the tables of `data`. Every query has exactly one right multiset of rows.
//!
//! A query is a tree of shapes: each shape builds one `SELECT` over inputs that are tables or
//! further shapes. `shapes` lists them, `relation` holds what they pass to each other,
//! `expressions` fills them in, and each other module builds one family.

mod aggregates;
mod ctes;
mod expressions;
mod joins;
mod ordering;
mod projections;
mod relation;
mod sets;
mod shapes;
mod subqueries;
mod windows;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use relation::{Expr, Relation, Source, Type};
use shapes::{SHAPES, Shape};

/// A generated query.
#[derive(Debug)]
pub struct Query {
    /// One statement, whose output columns have distinct names.
    pub sql: String,
    /// Whether the order of the rows is determined too.
    pub ordered: bool,
    /// The entries of [`FEATURES`] that the query uses.
    pub features: Vec<&'static str>,
}

/// What a query can use. Any `FEATURES.len()` consecutive seeds cover all of it.
pub const FEATURES: &[&str] = &{
    let mut names = [""; SHAPES.len()];
    let mut i = 0;
    while i < names.len() {
        names[i] = SHAPES[i].0;
        i += 1;
    }
    names
};

/// The most rows that a shape should expect to produce.
const MAX_ROWS: usize = 5_000;

/// The query of this seed.
pub fn generate(seed: u64) -> Query {
    let mut rng = StdRng::seed_from_u64(seed);
    let depth = rng.random_range(1..=3);
    let mut generator = Generator { rng, depth, names: 0, features: Vec::new() };
    let mut relation = generator.build(&SHAPES[(seed % SHAPES.len() as u64) as usize]);
    if !relation.ordered && generator.chance(0.2) {
        let source = generator.nest(relation);
        relation = generator.sorted(&source, &source.columns, Vec::new());
    }
    let mut features = generator.features;
    features.sort_unstable();
    features.dedup();
    Query { sql: relation.sql, ordered: relation.ordered, features }
}

struct Generator {
    rng: StdRng,
    /// How many more levels of shapes may nest here.
    depth: usize,
    /// How many names have been given out.
    names: usize,
    features: Vec<&'static str>,
}

impl Generator {
    fn build(&mut self, (feature, build): &Shape) -> Relation {
        self.features.push(feature);
        self.depth -= 1;
        let relation = build(self);
        self.depth += 1;
        relation
    }

    /// A table or a nested shape. It has an integer column, for use as a key.
    fn input(&mut self) -> Source {
        self.input_with(Type::Int, MAX_ROWS)
    }

    /// An input that also has a column of type `ty`, and at most about `max_rows` rows.
    fn input_with(&mut self, ty: Type, max_rows: usize) -> Source {
        let nested = self.depth > 0 && self.chance(0.8);
        for _ in 0..8 {
            let features = self.features.len();
            let source = if nested { self.any_shape() } else { self.any_table() };
            // A tiny input seldom matches anything, which would leave the shapes above it idle.
            let fits = source.rows <= max_rows && (source.rows > 5 || self.chance(0.3));
            if fits && source.has(Type::Int) && source.has(ty) {
                return source;
            }
            self.features.truncate(features);
        }
        self.table("c")
    }

    fn any_shape(&mut self) -> Source {
        let shape = self.pick(SHAPES);
        let relation = self.build(&shape);
        self.nest(relation)
    }

    fn any_table(&mut self) -> Source {
        let name = self.pick(&["a", "a", "b", "b", "c"]);
        self.table(name)
    }

    fn table(&mut self, name: &str) -> Source {
        Source::table(name, &self.name("t"))
    }

    /// An input without rows, though only running it shows that.
    fn empty_input(&mut self) -> Source {
        if self.chance(0.5) {
            return self.table("e");
        }
        let source = self.input();
        let rest = format!("WHERE abs({}) < 0", self.key(&source));
        let columns = self.some_columns(&source);
        let relation = self.select(&columns, &source, &rest).with_rows(0);
        self.nest(relation)
    }

    /// Makes a derived table of `relation`.
    fn nest(&mut self, relation: Relation) -> Source {
        relation.read_from(&format!("({})", relation.sql), &self.name("t"))
    }

    /// `SELECT items FROM source rest`, with a new name for each item.
    fn select(&mut self, items: &[Expr], source: &Source, rest: &str) -> Relation {
        let columns: Vec<_> = items.iter().map(|item| item.ty.expr(self.name("c"))).collect();
        let items = commas(items.iter().zip(&columns).map(|(e, name)| format!("{e} AS {name}")));
        let sql = format!("SELECT {items} FROM {} {rest}", source.from).trim_end().to_owned();
        Relation { sql, columns, rows: source.rows, ordered: false }
    }

    fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.rng).expect("there is a choice").clone()
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.rng.random_bool(probability)
    }

    fn between(&mut self, low: usize, high: usize) -> usize {
        self.rng.random_range(low..=high)
    }
}

fn commas(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

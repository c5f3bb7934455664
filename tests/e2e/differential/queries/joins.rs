//! Joins: each kind, on each sort of condition.

use super::relation::Type::*;
use super::relation::{Relation, Source, Type};
use super::{Generator, MAX_ROWS};

const KINDS: &[&str] =
    &["INNER", "LEFT", "RIGHT", "FULL", "LEFT SEMI", "LEFT ANTI", "RIGHT SEMI", "RIGHT ANTI"];

/// About one pair of rows in this many has equal keys.
const PAIRS_PER_MATCH: usize = 8;

#[derive(Clone, Copy)]
pub enum On {
    Equal(Type),
    TwoKeys,
    Expressions,
    NullSafe,
    Residual,
    Inequality,
}

impl Generator {
    pub(super) fn any_join(&mut self, on: On) -> Relation {
        let kind = self.pick(KINDS);
        self.join(kind, on)
    }

    pub(super) fn join(&mut self, kind: &str, on: On) -> Relation {
        let ty = if let On::Equal(ty) = on { ty } else { Int };
        let first = self.input_with(ty, MAX_ROWS / 2);
        let second = self.partner(&first, ty);
        let (left, right) = if self.chance(0.5) { (first, second) } else { (second, first) };
        let condition = self.condition(&left, &right, on);
        self.join_on(&left, kind, &right, &condition)
    }

    pub(super) fn cross_join(&mut self) -> Relation {
        let left = self.input_with(Int, MAX_ROWS / 12);
        let right = self.input_with(Int, MAX_ROWS / left.rows.max(1));
        let both = Source {
            from: format!("{} CROSS JOIN {}", left.from, right.from),
            columns: [self.some_columns(&left), self.some_columns(&right)].concat(),
            rows: left.rows * right.rows,
        };
        self.project(&both, &[], "")
    }

    /// Three inputs in one `FROM`, so that the first join's partitioning may serve the second.
    pub(super) fn three_way_join(&mut self) -> Relation {
        let (first, second) = (self.input_with(Int, 300), self.table("c"));
        let kinds = [self.pick(&KINDS[..4]), self.pick(KINDS)];
        let condition = self.condition(&first, &second, On::Equal(Int));
        let both = self.joined(&first, kinds[0], &second, &condition);
        let third = self.partner(&both, Int);
        self.join_on_keys(&both, kinds[1], &third)
    }

    pub(super) fn join_empty_left(&mut self) -> Relation {
        let (left, right) = (self.empty_input(), self.input());
        let kind = self.pick(&["RIGHT", "FULL", "RIGHT ANTI", "RIGHT", "FULL", "INNER"]);
        let on = self.pick(&[On::Equal(Int), On::Inequality]);
        let condition = self.condition(&left, &right, on);
        self.join_on(&left, kind, &right, &condition)
    }

    pub(super) fn join_empty_right(&mut self) -> Relation {
        let (left, right) = (self.input(), self.empty_input());
        let kind = self.pick(&["LEFT", "FULL", "LEFT ANTI", "LEFT", "FULL", "LEFT SEMI"]);
        let on = self.pick(&[On::Equal(Int), On::Inequality]);
        let condition = self.condition(&left, &right, on);
        self.join_on(&left, kind, &right, &condition)
    }

    /// Joins `relation` to another input on its first column, by which it may be partitioned.
    pub(super) fn join_above(&mut self, relation: Relation) -> Relation {
        let left = self.nest(relation);
        let right = self.partner(&left, Int);
        let (kind, condition) =
            (self.pick(KINDS), format!("{} = {}", left.columns[0], self.key(&right)));
        self.join_on(&left, kind, &right, &condition)
    }

    /// An input that is small enough to join with `other`.
    pub(super) fn partner(&mut self, other: &Source, ty: Type) -> Source {
        self.input_with(ty, MAX_ROWS.min(MAX_ROWS * PAIRS_PER_MATCH / other.rows.max(1)))
    }

    pub(super) fn join_on_keys(&mut self, left: &Source, kind: &str, right: &Source) -> Relation {
        let condition = self.condition(left, right, On::Equal(Int));
        self.join_on(left, kind, right, &condition)
    }

    pub(super) fn join_on(
        &mut self,
        left: &Source,
        kind: &str,
        right: &Source,
        condition: &str,
    ) -> Relation {
        let joined = self.joined(left, kind, right, condition);
        let rest = self.maybe_where(&joined);
        self.select(&joined.columns, &joined, &rest)
    }

    /// The join as a source, with a few columns of each side that this kind of join keeps.
    pub(super) fn joined(
        &mut self,
        left: &Source,
        kind: &str,
        right: &Source,
        condition: &str,
    ) -> Source {
        let (columns, rows) = match kind {
            "LEFT SEMI" | "LEFT ANTI" => (self.some_columns(left), left.rows),
            "RIGHT SEMI" | "RIGHT ANTI" => (self.some_columns(right), right.rows),
            _ => (
                [self.some_columns(left), self.some_columns(right)].concat(),
                (left.rows * right.rows / PAIRS_PER_MATCH).max(left.rows + right.rows),
            ),
        };
        Source {
            from: format!("{} {kind} JOIN {} ON {condition}", left.from, right.from),
            columns,
            rows,
        }
    }

    pub(super) fn condition(&mut self, left: &Source, right: &Source, on: On) -> String {
        let (l, r) = (self.key(left), self.key(right));
        match on {
            On::Equal(Int) => format!("{l} = {r}"),
            On::Equal(ty) => format!("{} = {}", self.column(left, ty), self.column(right, ty)),
            On::TwoKeys => {
                let shared = left.columns_where(|ty| !ty.is_nested() && right.has(ty));
                let x = self.pick(&shared);
                format!("{l} = {r} AND {x} = {}", self.column(right, x.ty))
            }
            On::Expressions => format!("{l} + 1 = abs({r} - {})", self.between(0, 3)),
            On::NullSafe => format!("({l} IS NOT DISTINCT FROM {r})"),
            On::Residual => {
                let (x, y) = (self.key(left), self.key(right));
                let side = self.pick(&[left, right]);
                format!("{l} = {r} AND ({x} < {y} OR {})", self.predicate(side))
            }
            // A narrow band keeps the result small and leaves rows of both sides unmatched.
            On::Inequality => format!("{l} > {r} AND {l} <= {r} + {}", self.between(1, 2)),
        }
    }
}

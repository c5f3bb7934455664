//! The caches and loops that were compiled for plans which ran before their program was whole.

use std::collections::HashMap;

use super::CompiledNode;
use crate::program::{Node, NodeKind};

#[derive(Default)]
pub(crate) struct EarlyNodes {
    /// Plans that are still to come may read them too, and it is not known what those will want.
    are_shared: bool,
    /// By id.
    pub(super) compiled: HashMap<u64, CompiledNode>,
}

impl EarlyNodes {
    pub(crate) fn start_sharing(&mut self) {
        self.are_shared = true;
    }

    /// Whether `node`, if an early plan reads it, is compiled whole and kept.
    pub(super) fn keeps(&self, node: &Node) -> bool {
        let is_computed_once = matches!(node.0.kind, NodeKind::Cache { .. } | NodeKind::Loop(_));
        self.are_shared && is_computed_once && !node.reads_a_round()
    }
}

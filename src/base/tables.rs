//! Keeps the memory of a table in step with the entries that it has, and not the most that it ever had.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};

/// A table of this capacity is left alone, so that ordinary use never pays for growing it again.
const SMALL: usize = 1024;

/// Call this after a removal. A large table that is less than an eighth full gives back its spare room.
pub(crate) fn shrink_if_sparse<K: Eq + Hash, V, S: BuildHasher>(table: &mut HashMap<K, V, S>) {
    if table.capacity() > SMALL && table.len() < table.capacity() / 8 {
        table.shrink_to(table.len() * 2);
    }
}

//! One script for each step on a record. The files under `lua/recipes` say what each does.

use super::script::{Script, lazy, lock_reader, lua, on_a_lock, with_copies};

macro_rules! script {
    ($($file:literal),+) => {
        Script::new(lua!("lock/lib/clock", "lock/lib/hold", $($file),+))
    };
}

macro_rules! script_on_a_lock {
    ($($file:literal),+) => {
        Script::knowing_server(concat!(on_a_lock!(), lua!("lock/lib/clock", "lock/lib/hold", $($file),+)))
    };
}

pub(crate) static READ: Script =
    script_on_a_lock!("lock/lib/master", "recipes/lib/compact", "recipes/lib/snapshot", "recipes/read");
pub(crate) static ELECTED: Script = Script::new(lua!("recipes/lib/announce", "recipes/elected"));
pub(crate) static FENCED: Script = script!("recipes/lib/keep", "recipes/fenced");
pub(crate) static COMMIT: Script = Script::knowing_server(concat!(
    on_a_lock!(),
    lock_reader!(),
    lua!("recipes/lib/touch", "recipes/lib/expiry", "recipes/lib/writes", "recipes/commit"),
));

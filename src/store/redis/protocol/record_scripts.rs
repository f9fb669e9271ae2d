//! One script for each step on a record. The files under `lua/recipes` and `lua/stock` say what each does.

use super::script::{Script, lazy, lock_reader, lua, with_copies};

macro_rules! script {
    ($($file:literal),+) => {
        Script::new(lua!("lock/lib/clock", "lock/lib/hold", $($file),+))
    };
}

/// The start of a script that looks at a recipe's lock, which it first brings back if it was evicted.
macro_rules! on_a_lock {
    () => {
        concat!(
            with_copies!(),
            lazy!("load_revive", lock_reader!(), lua!("eviction/revive"), "return revive\n"),
            lua!("eviction/prepare"),
        )
    };
}

macro_rules! script_on_a_lock {
    ($($file:literal),+) => {
        Script::knowing_server(concat!(on_a_lock!(), lua!("lock/lib/clock", "lock/lib/hold", $($file),+)))
    };
}

pub(crate) static READ: Script = script_on_a_lock!("lock/lib/master", "recipes/read");
pub(crate) static CACHE_STORE: Script = script_on_a_lock!(
    "lock/lib/info",
    "recipes/lib/room",
    "recipes/lib/record",
    "recipes/lib/announce",
    "recipes/cache_store"
);
pub(crate) static CACHE_INVALIDATE: Script =
    script_on_a_lock!("recipes/lib/record", "recipes/lib/announce", "recipes/cache_invalidate");
pub(crate) static CACHE_FAIL: Script = script_on_a_lock!(
    "lock/lib/info",
    "recipes/lib/room",
    "recipes/lib/record",
    "recipes/lib/announce",
    "recipes/cache_fail"
);
pub(crate) static IDEMPOTENT_FORGET: Script = script_on_a_lock!("recipes/lib/record", "recipes/idempotent_forget");
pub(crate) static IDEMPOTENT_STORE: Script = script_on_a_lock!(
    "recipes/lib/touch",
    "recipes/lib/expiry",
    "recipes/lib/announce",
    "recipes/lib/run",
    "recipes/idempotent_store"
);
pub(crate) static ELECTED: Script = Script::new(lua!("recipes/lib/announce", "recipes/elected"));
pub(crate) static TAKE_TICK: Script = script!("recipes/lib/keep", "recipes/take_tick");
pub(crate) static FENCED: Script = script!("recipes/lib/keep", "recipes/fenced");
pub(crate) static COMMIT: Script = Script::knowing_server(concat!(
    on_a_lock!(),
    lock_reader!(),
    lua!("recipes/lib/touch", "recipes/lib/expiry", "recipes/lib/writes", "recipes/commit"),
));

pub(crate) static STOCK: Script = Script::new(lua!(
    "lock/lib/clock",
    "lock/lib/master",
    "recipes/lib/run",
    "stock/ledger",
    "stock/steps",
    "stock/batch"
));
pub(crate) static STOCK_CREATE: Script = script!("lock/lib/large", "recipes/lib/touch", "stock/create");
pub(crate) static STOCK_REMOVE: Script = script!("lock/lib/large", "recipes/lib/touch", "stock/remove");
pub(crate) static STOCK_LIST: Script = Script::new(lua!("lock/lib/clock", "lock/lib/master", "stock/list"));

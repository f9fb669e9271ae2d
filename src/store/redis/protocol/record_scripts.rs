//! One script for each step on a record. The files under `lua/recipes` and `lua/stock` say what each does.

use super::script::{Script, lazy, lock_reader, lua};

macro_rules! script {
    ($($file:literal),+) => {
        Script::new(lua!("lock/lib/clock", "lock/lib/hold", $($file),+))
    };
}

pub(crate) static READ: Script = Script::new(lua!("lock/lib/clock", "lock/lib/master", "recipes/read"));
pub(crate) static CONFIRM: Script = script!("recipes/lib/touch", "recipes/confirm");
pub(crate) static CACHE_STORE: Script = script!("recipes/lib/record", "recipes/lib/announce", "recipes/cache_store");
pub(crate) static CACHE_INVALIDATE: Script =
    script!("recipes/lib/record", "recipes/lib/announce", "recipes/cache_invalidate");
pub(crate) static CACHE_FAIL: Script = script!("recipes/lib/record", "recipes/lib/announce", "recipes/cache_fail");
pub(crate) static IDEMPOTENT_FORGET: Script = script!("recipes/lib/record", "recipes/idempotent_forget");
pub(crate) static IDEMPOTENT_STORE: Script =
    script!("recipes/lib/record", "recipes/lib/announce", "recipes/lib/run", "recipes/idempotent_store");
pub(crate) static ELECTED: Script = Script::new(lua!("recipes/lib/announce", "recipes/elected"));
pub(crate) static TAKE_TICK: Script = script!("recipes/take_tick");
pub(crate) static FENCED: Script = script!("recipes/fenced");
pub(crate) static COMMIT: Script = Script::new(concat!(lock_reader!(), lua!("recipes/lib/writes", "recipes/commit")));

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

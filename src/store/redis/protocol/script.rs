//! The Lua scripts, put together from the files under `lua/`.

use std::sync::OnceLock;

use crate::base::planted;

#[derive(Debug)]
pub(crate) struct Script {
    text: &'static str,
    /// It starts with `lua/server.lua`, and so takes [one more argument](super::server).
    pub(crate) knows_server: bool,
    /// It may grant a lock, so it is also given the keys that show a server's grace.
    pub(crate) grants_locks: bool,
    sha: OnceLock<String>,
}

impl Script {
    pub(crate) const fn new(text: &'static str) -> Self {
        Self { text, knows_server: false, grants_locks: false, sha: OnceLock::new() }
    }

    pub(crate) const fn knowing_server(text: &'static str) -> Self {
        Self { text, knows_server: true, grants_locks: false, sha: OnceLock::new() }
    }

    pub(crate) const fn granting_locks(text: &'static str) -> Self {
        Self { text, knows_server: true, grants_locks: true, sha: OnceLock::new() }
    }

    /// The script as it is sent, without its comments and indentation. Those are half of it, and a connection keeps a buffer
    /// as large as the most that it has sent at once. The result is not kept, since a script is rarely sent in full and all of
    /// them together are about 300 KB.
    pub(crate) fn source(&self) -> String {
        let code = |line: &'static str| {
            if line.starts_with("--") { planted::lua_statement(line).unwrap_or_default() } else { line }
        };
        self.text.lines().flat_map(|line| [code(line.trim_start()), "\n"]).collect()
    }

    pub(crate) fn sha(&self) -> &str {
        self.sha.get_or_init(|| sha1_smol::Sha1::from(self.source()).digest().to_string())
    }
}

/// Joins files of `lua/`, named without their ending.
macro_rules! lua {
    ($($file:literal),+ $(,)?) => {
        concat!($(include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/lua/", $file, ".lua"))),+)
    };
}
pub(crate) use lua;

/// Makes Lua source the body of a local function, so that it runs only when that is called. Lua builds a closure for
/// each function on each call of a script, which would cost more than a short step does.
macro_rules! lazy {
    ($name:literal, $($source:expr),+ $(,)?) => {
        concat!("local function ", $name, "()\n", $($source),+, "end\n")
    };
}
pub(crate) use lazy;

/// What a script needs to `open` a lock key of any layout and `find` a hold in it.
macro_rules! lock_reader {
    () => {
        concat!(
            lua!("lock/lib/clock", "lock/lib/budget", "lock/lib/large", "lock/lib/hold", "lock/lib/layout"),
            lazy!("load_string", lua!("lock/layouts/string")),
            lazy!("load_hash", lua!("lock/layouts/hash")),
            lazy!("load_zset", lua!("lock/layouts/zset")),
            lazy!("load_keep_copies", lua!("eviction/layout"), "return keep_copies\n"),
            lua!("lock/lib/open"),
        )
    };
}
pub(crate) use lock_reader;

/// The start of a script that reads or writes a lock key, and so its copy on a server that evicts.
macro_rules! with_copies {
    () => {
        concat!(lua!("server"), lazy!("load_copies", lua!("lock/lib/clock", "eviction/index", "eviction/copies")))
    };
}
pub(crate) use with_copies;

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
pub(crate) use on_a_lock;

/// What a script that can grant a lock does first, if it is sent in full: see `lua/first_call.lua`.
macro_rules! on_a_first_call {
    () => {
        concat!(
            "if string.sub(ARGV[#ARGV], 1, 6) == 'first ' then\n",
            lua!("lock/lib/clock", "lock/lib/info", "run_marker", "first_call"),
            "end\n",
        )
    };
}
pub(crate) use on_a_first_call;

/// Every lock step.
pub(crate) static LOCK: Script = Script::granting_locks(concat!(
    lua!("lock/header"),
    on_a_first_call!(),
    with_copies!(),
    lazy!(
        "load_steps",
        lock_reader!(),
        lua!("eviction/revive", "lock/lib/info", "lock/lib/grace", "lock/lib/counter"),
        lua!("lock/lib/fence", "lock/lib/queue", "lock/lib/messages"),
        lua!("lock/lib/master", "lock/lib/redisson", "lock/lib/liveness", "lock/lib/serve"),
        lua!("lock/lib/monitors", "lock/lib/readers"),
        lua!("lock/steps/table", "lock/steps/acquire", "lock/steps/release", "lock/steps/renew"),
        lua!("lock/steps/transfer", "lock/steps/look_ahead", "lock/steps/store_fence", "lock/steps/restore"),
        lua!("lock/steps/force_release", "lock/steps/report", "lock/steps/inspect", "lock/steps/relabel"),
        lua!("lock/steps/monitor", "lock/steps/reduce", "lock/steps/reclaim"),
        lua!("lock/steps/probe"),
        "return steps\n",
    ),
    lazy!(
        "load_lock",
        lua!("lock/lib/counter", "lock/shortcuts/fence", "lock/shortcuts/lock"),
        "return shortcut_lock\n"
    ),
    lazy!("load_unlock", lua!("lock/shortcuts/unlock"), "return shortcut_unlock\n"),
    lazy!("load_keep", lua!("lock/shortcuts/keep"), "return shortcut_keep\n"),
    lazy!(
        "load_collections",
        lua!("lock/lib/counter", "lock/shortcuts/fence", "lock/shortcuts/unlock", "lock/shortcuts/collections")
    ),
    lua!("lock/shortcuts/identify"),
    lua!("lock/batch"),
));

/// Says which server ran it.
pub(crate) static IDENTIFY: Script = Script::new(lua!("identify"));

/// Tells a client about one run of a server.
pub(crate) static SURVEY: Script =
    Script::new(lua!("lock/lib/clock", "lock/lib/info", "eviction/index", "eviction/idle", "run_marker", "survey"));

/// Deletes the keys of one slot whose time is up, on a server that evicts.
pub(crate) static SWEEP: Script =
    Script::new(lua!("lock/lib/clock", "eviction/index", "eviction/idle", "eviction/sweep"));

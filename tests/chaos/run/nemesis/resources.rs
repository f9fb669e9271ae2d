//! A server runs short of memory or of connections.

use chaos::history::Setup;
use redis::cmd;
use redlatch::testing::Server;
use test_support::{Deployment, Raw, millis};
use tokio::time::sleep;

use super::Dice;
use super::replication::is_master;
use crate::arena::{MAXMEMORY, PREFIX};
use crate::census::FILLER;

/// It is full, or has too few replicas, for a while.
pub(super) async fn refuse_writes(server: &Server, setup: &Setup, dice: &mut Dice) {
    let maxmemory = if setup.evicts { MAXMEMORY } else { "0" };
    let (setting, value, usual) =
        dice.rng.choice([("maxmemory", "1", maxmemory), ("min-replicas-to-write", "9", "0")]).unwrap();
    server.run(&["CONFIG", "SET", setting, value]).await;
    dice.linger().await;
    server.run(&["CONFIG", "SET", setting, usual]).await;
}

/// Its clients lose their connections, and find no room for new ones for a while.
pub(super) async fn refuse_clients(server: &Server, dice: &mut Dice) {
    let mut connection = server.connection().await;
    let mut run = async |command: &[&str]| redis::Cmd::new().arg(command).exec_async(&mut connection).await.unwrap();
    run(&["CONFIG", "SET", "maxclients", "1"]).await;
    run(&["CLIENT", "KILL", "TYPE", "normal"]).await;
    dice.linger().await;
    run(&["CONFIG", "SET", "maxclients", "4000"]).await;
}

/// Keeps the master of a hot name full for a while. A key in use is seldom the least recently used, so the master is also
/// made to evict all that it can, again and again.
pub(super) async fn evict(deployment: &Deployment, name: &str, dice: &mut Dice) {
    let master = deployment.server_of(&format!("{PREFIX}{name}")).await;
    assert!(is_master(master).await);
    let (mut connection, value) = (master.connection().await, vec![0_u8; 50_000]);
    for _ in 0..dice.rng.u8(3..10) {
        let mut filling = redis::pipe();
        for number in 0..300 {
            filling.cmd("SET").arg((format!("{FILLER}{{{PREFIX}{name}}}{number}"), &value, "EX", 2));
        }
        // A cluster node may refuse the keys, and any server the last of them.
        let _ = filling.exec_async(&mut connection).await;
        sleep(millis(dice.rng.u64(..100))).await;
        for maxmemory in ["1", MAXMEMORY] {
            cmd("CONFIG").arg(("SET", "maxmemory", maxmemory)).exec_async(&mut connection).await.unwrap();
            cmd("PING").exec_async(&mut connection).await.unwrap();
        }
    }
    assert_ne!(master.info("evicted_keys").await.unwrap(), "0");
}

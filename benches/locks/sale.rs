//! Reservations and carts, beside scripts that do the same by hand.

use std::sync::LazyLock;
use std::time::Duration;

use redis::Script;
use redlatch::recipes::{Reservation, Stock, Terms};

use crate::contender::{connections, redlatch};
use crate::race::{COLUMNS, Runner, compare, id_of};
use crate::report::table;
use crate::server::Bench;

pub const BUYERS: usize = 256;
const HOLD: Duration = Duration::from_secs(900);
pub const THREE_ITEMS: [(&str, u64); 3] = [("cap", 1), ("shirt", 1), ("sock", 1)];

/// Its keys are the units, the reservations, the buyers and the expiries. Its arguments are the id and the buyer.
static RESERVE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if redis.call('HEXISTS', KEYS[2], ARGV[1]) == 1 then return 2 end
        if redis.call('HEXISTS', KEYS[3], ARGV[2]) == 1 then return 3 end
        if tonumber(redis.call('GET', KEYS[1])) < 1 then return 0 end
        redis.call('DECR', KEYS[1])
        redis.call('HSET', KEYS[2], ARGV[1], ARGV[2])
        redis.call('HSET', KEYS[3], ARGV[2], '1')
        redis.call('ZADD', KEYS[4], redis.call('TIME')[1] + 900, ARGV[1])
        return 1",
    )
});

/// Its keys are the units of each item, the carts, the buyers, the expiries and the events. Its arguments are the id, the buyer,
/// the lines as text, and then each item with its units.
static RESERVE_CART: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if redis.call('HEXISTS', KEYS[2], ARGV[1]) == 1 then return 2 end
        local total = ARGV[5] + ARGV[7] + ARGV[9]
        if (redis.call('HGET', KEYS[3], ARGV[2]) or 0) + total > 3 then return 3 end
        local left = redis.call('HMGET', KEYS[1], ARGV[4], ARGV[6], ARGV[8])
        for i = 1, 3 do
            left[i] = left[i] - ARGV[3 + 2 * i]
            if left[i] < 0 then return 0 end
        end
        redis.call('HSET', KEYS[1], ARGV[4], left[1], ARGV[6], left[2], ARGV[8], left[3])
        redis.call('HSET', KEYS[2], ARGV[1], ARGV[3] .. ' ' .. ARGV[2])
        redis.call('HINCRBY', KEYS[3], ARGV[2], total)
        redis.call('ZADD', KEYS[4], redis.call('TIME')[1] + 900, ARGV[1])
        redis.call('XADD', KEYS[5], '*', 'type', 'reserved', 'id', ARGV[1], 'buyer', ARGV[2], 'lines', ARGV[3])
        return 1",
    )
});

async fn reserve(stock: &Stock, number: u64) -> Reservation {
    stock.reserve(&id_of(number), &number.to_string(), 1).await.unwrap()
}

pub async fn speed(bench: &Bench) {
    table("Reservations by 256 buyers at once: calls a second", &COLUMNS);
    for (work, units) in [("`reserve`", 1 << 40), ("`reserve` once sold out", 0)] {
        bench.flush().await;
        let stock = redlatch(&bench.urls).await.stock("sku").limit_per_buyer(1).hold_for(HOLD);
        stock.create(units).await.unwrap();
        let ours = Runner::new(std::sync::Arc::new(stock), move |stock, _, number| async move {
            assert_eq!(
                reserve(&stock, number).await,
                if units > 0 { Reservation::Reserved } else { Reservation::SoldOut }
            );
        });
        let keys = [["u1", "r1", "b1", "e1"], ["u2", "r2", "b2", "e2"]];
        let mut by_hand = Vec::new();
        for (mut connection, keys) in connections(&bench.urls[0]).await.into_iter().zip(keys) {
            redis::cmd("SET").arg(keys[0]).arg(units).exec_async(&mut connection).await.unwrap();
            by_hand.push(Runner::new(connection, move |mut connection, _, number| async move {
                let mut call = RESERVE.key(&keys);
                assert_eq!(
                    call.arg(id_of(number)).arg(number).invoke_async::<u8>(&mut connection).await,
                    Ok(u8::from(units > 0))
                );
            }));
        }
        compare(work, BUYERS, &ours, "a script by hand", &by_hand).await;
    }
    carts(bench).await;
}

async fn carts(bench: &Bench) {
    bench.flush().await;
    let (sale, items) = (redlatch(&bench.urls).await.sale("noon"), THREE_ITEMS.map(|(item, _)| (item, 1 << 40)));
    sale.create(Terms::new().items(items).limit_per_buyer(3).events_for("orders")).await.unwrap();
    let ours = Runner::new(std::sync::Arc::new(sale), |sale, _, number| async move {
        assert_eq!(
            sale.reserve(&id_of(number), &number.to_string(), THREE_ITEMS).await.unwrap(),
            Reservation::Reserved
        );
    });
    let keys = [["u1", "r1", "b1", "e1", "s1"], ["u2", "r2", "b2", "e2", "s2"]];
    let mut by_hand = Vec::new();
    for (mut connection, keys) in connections(&bench.urls[0]).await.into_iter().zip(keys) {
        redis::cmd("HSET").arg(keys[0]).arg(&items).exec_async(&mut connection).await.unwrap();
        by_hand.push(Runner::new(connection, move |mut connection, _, number| async move {
            let mut call = RESERVE_CART.key(&keys);
            call.arg(id_of(number)).arg(number).arg("cap=1&shirt=1&sock=1").arg(&THREE_ITEMS);
            assert_eq!(call.invoke_async::<u8>(&mut connection).await, Ok(1));
        }));
    }
    compare("a cart of three items, with events", BUYERS, &ours, "a script by hand", &by_hand).await;
    bench.flush().await;
}

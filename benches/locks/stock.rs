//! Reservations on one product, beside a script that does the same by hand.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use futures_util::stream::{self, StreamExt};
use redis::Script;
use redlatch::recipes::{Reservation, Stock};

use crate::contender::{connections, redlatch};
use crate::race::{COLUMNS, Runner, compare, id_of};
use crate::report::{row, table, whole};
use crate::server::Bench;

const BUYERS: usize = 256;
const HOLD: Duration = Duration::from_secs(900);
const MILLION: u64 = 1_000_000;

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

async fn reserve(stock: &Stock, number: u64) -> Reservation {
    stock.reserve(&id_of(number), &number.to_string(), 1).await.unwrap()
}

pub async fn speed(bench: &Bench) {
    table("Reservations by 256 buyers at once: calls a second", &COLUMNS);
    let client = redlatch(&bench.urls).await;
    for (work, units) in [("`reserve`", 1 << 40), ("`reserve` once sold out", 0)] {
        bench.flush().await;
        let stock = client.stock("sku").limit_per_buyer(1).hold_for(HOLD);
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
    bench.flush().await;
}

pub async fn a_million(bench: &Bench) {
    table(
        "A million reservations, of which half expire at the same moment",
        &[
            "Bytes of Redis for each",
            "A `reserve` that needs their units",
            "`counts`, which returns them all",
            "Longest script",
        ],
    );
    bench.flush().await;
    let (stock, before) = (redlatch(&bench.urls).await.stock("sku").limit_per_buyer(1), bench.used_memory().await);
    stock.create(MILLION).await.unwrap();
    bench.watch_for_slow_commands(Duration::from_micros(500)).await;
    let reserve_half = async |first: u64, until: Instant| {
        let one = async |number| {
            assert_eq!(reserve(&stock.clone().hold_for(until - Instant::now()), number).await, Reservation::Reserved)
        };
        stream::iter(first..first + MILLION / 2).for_each_concurrent(BUYERS, one).await;
    };
    let started = Instant::now();
    reserve_half(0, started + HOLD).await;
    let expiry = Instant::now() + 2 * started.elapsed();
    reserve_half(MILLION / 2, expiry).await;
    let bytes = (bench.used_memory().await - before) / MILLION as f64;

    tokio::time::sleep_until((expiry + Duration::from_millis(100)).into()).await;
    let asked = Instant::now();
    assert_eq!(reserve(&stock, MILLION).await, Reservation::Reserved);
    let reserved_in = asked.elapsed();
    assert_eq!(stock.counts().await.unwrap().available, MILLION / 2 - 1);
    let counted_in = asked.elapsed();
    assert_eq!(stock.list().count().await as u64, MILLION + 1);
    stock.remove().await.unwrap();
    let longest = bench.slow_scripts().await.into_iter().max().unwrap_or_default();
    row(&[whole(bytes), format!("{reserved_in:.1?}"), format!("{counted_in:.1?}"), format!("{longest:.1?}")]);
}

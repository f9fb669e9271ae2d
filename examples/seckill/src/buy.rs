//! The part to copy: one purchase, under a lock and a fence.

use redlatch::Lock;

use crate::Result;
use crate::shop::Shop;

/// Sells `buyer` one unit if any is left. `stock_lock` is `client.mutex("stock")`.
///
/// The lock keeps buyers apart. The fence covers what no lock can: a process may stall anywhere, even
/// just after checking `is_held()`, and wake when the lock is someone else's. The shop then refuses
/// its write, and it starts again.
pub async fn buy(stock_lock: &Lock, shop: &Shop, buyer: u32, check_out: impl AsyncFn() -> Result<()>) -> Result<()> {
    loop {
        let guard = stock_lock.lock().await?; // renewed until it is dropped
        let fence = Some(guard.fence());

        let Some(left) = shop.read_stock(fence)? else {
            continue;
        };
        if left == 0 || shop.has_order(buyer)? {
            return Ok(());
        }
        check_out().await?;
        if shop.place_orders(&[buyer], left - 1, fence)? {
            return Ok(());
        }
    }
}

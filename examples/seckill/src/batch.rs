//! The other part to copy: the same purchase, with all the buyers who came meanwhile in one critical section.

use std::sync::{Arc, Mutex};

use redlatch::recipes::Batcher;
use redlatch::{Client, ErrorKind, Fence};

use crate::Result;
use crate::shop::Shop;

/// Each result says whether the buyer has been dealt with. It has not if the shop refused the batch's fence.
pub type Sales = Batcher<u32, bool, Box<dyn std::error::Error + Send + Sync>>;

pub fn sales<CheckOut: Future<Output = Result<()>> + Send>(
    client: &Client,
    shop: Shop,
    check_out: impl Fn(u32) -> CheckOut + Send + Sync + 'static,
) -> Sales {
    let shared = Arc::new((Mutex::new(shop), check_out));
    client.batcher(move |_product, buyers: Vec<u32>, lease| {
        let shared = shared.clone();
        async move { Ok(vec![sell(&shared.0, &buyers, lease.fence(), &shared.1).await?; buyers.len()]) }
    })
}

/// Sells `buyer` one unit if any is left. A repeat is safe, since a buyer who has an order gets no second.
pub async fn buy(sales: &Sales, product: &str, buyer: u32) -> Result<()> {
    loop {
        match sales.submit(product, buyer).await {
            Ok(Ok(true)) => return Ok(()),
            Ok(Ok(false)) => {}
            Ok(Err(error)) => return Err(error.to_string().into()),
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown => {}
            Err(error) => return Err(error.into()),
        }
    }
}

/// One read, one check-out and one write serve the whole batch. `check_out` is told how many units are sold.
async fn sell<CheckOut: Future<Output = Result<()>>>(
    shop: &Mutex<Shop>,
    buyers: &[u32],
    fence: Fence,
    check_out: impl Fn(u32) -> CheckOut,
) -> Result<bool> {
    let shop = || shop.lock().expect("no batch has panicked");
    let Some(left) = shop().read_stock(Some(fence))? else {
        return Ok(false);
    };
    let mut served = Vec::new();
    for &buyer in buyers {
        if served.len() < left as usize && !shop().has_order(buyer)? {
            served.push(buyer);
        }
    }
    if served.is_empty() {
        return Ok(true);
    }
    let sold = shop().sold()?;
    check_out(sold).await?;
    Ok(shop().place_orders(&served, left - served.len() as u32, Some(fence))?)
}

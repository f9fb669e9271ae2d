//! Goes through the keys of every master.

use std::sync::Arc;

use futures_util::future::TryFutureExt;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};

use super::node::Node;
use super::request::{Lane, Request};
use super::router::Transport;
use crate::base::error::{Error, Result};
use crate::store::redis::protocol::reply;

const KEYS_IN_A_PAGE: usize = 1000;

impl Transport {
    /// The keys that match `pattern` and are text. Some may come twice. Each page is asked for only when it is polled.
    pub(crate) fn scan(self: &Arc<Self>, pattern: String) -> BoxStream<'static, Result<Vec<String>>> {
        let this = self.clone();
        let pages = async move {
            let masters = this.masters(&this.connect().await?.server).await?;
            let pages_of = move |master| {
                let start = (this.clone(), master, pattern.clone(), Some(0));
                stream::try_unfold(
                    start,
                    |(this, master, pattern, cursor): (Arc<Self>, Arc<Node>, String, _)| async move {
                        let Some(cursor) = cursor else { return Ok(None) };
                        let (next, keys) = this.scan_page(&master, &pattern, cursor).await?;
                        Ok(Some((keys, (this, master, pattern, (next != 0).then_some(next)))))
                    },
                )
            };
            Ok(stream::iter(masters).flat_map(pages_of))
        };
        pages.try_flatten_stream().map_ok(|keys| keys.into_iter().flat_map(String::from_utf8).collect()).boxed()
    }

    async fn scan_page(
        self: &Arc<Self>,
        master: &Arc<Node>,
        pattern: &str,
        cursor: u64,
    ) -> Result<(u64, Vec<Vec<u8>>)> {
        let mut scan = redis::cmd("SCAN");
        scan.arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(KEYS_IN_A_PAGE);
        let page = self.submit_to(master, Request::command(scan).on(Lane::Bulk)).await.map_err(|error| {
            let is_a_proxy = master.endpoint.profile.lock().as_ref().is_some_and(|server| server.hangs_up);
            if is_a_proxy { Error::unsupported("listing needs SCAN, which this proxy does not pass on") } else { error }
        })?;
        redis::from_redis_value_ref(&page.value).map_err(|_| reply::unexpected(&page.value))
    }
}

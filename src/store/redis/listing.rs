//! Inspects a lock a page at a time, so that no script's time grows with its holders or waiters.
//!
//! A lock that fits one page is seen at one moment. A larger one is not, so a holder that came or went meanwhile may or
//! may not be listed.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::future::FutureExt;

use super::protocol::reply::{self, Cursors, Page};
use super::protocol::steps::inspect_page;
use super::transport::{Request, Transport};
use crate::store::{Key, Listing, Pending, Reply, Response, Token};

/// Most locks fit this, and so small a page can share a script call with others.
const SMALL_PAGE: usize = 8;
/// It has a script call to itself.
const LARGE_PAGE: usize = 128;

pub(super) fn inspect(transport: &Arc<Transport>, key: &Key, max: usize) -> Pending<Response> {
    let first = transport.submit(Request::script(inspect_page(key, max.min(SMALL_PAGE), &Cursors::first())));
    let (transport, key) = (transport.clone(), key.clone());
    async move {
        let mut answer = first.await?;
        let Page { mut listing, mut next } = reply::page(&answer.value)?;
        if next.is_some() {
            (listing, next) = (Listing::default(), Some(Cursors::first()));
        }
        let mut seen = HashSet::new();
        while let Some(cursors) = next {
            answer = transport.submit(Request::script(inspect_page(&key, LARGE_PAGE, &cursors)).alone()).await?;
            let page = reply::page(&answer.value)?;
            add_page(&mut listing, page.listing, &mut seen);
            next = page.next.and_then(|cursors| unless_full(cursors, &listing, max));
        }
        listing.holders.truncate(max);
        listing.waiters.truncate(max);
        Ok(answer.into_response(Reply::Listing(listing)))
    }
    .boxed()
}

/// Pages overlap. `seen` has each token that is listed, and whether as a holder.
fn add_page(listing: &mut Listing, page: Listing, seen: &mut HashSet<(Token, bool)>) {
    let mut is_new = |token, holds| token == Token::UNREADABLE || seen.insert((token, holds));
    listing.holders.extend(page.holders.into_iter().filter(|holder| is_new(holder.hold.token, true)));
    listing.waiters.extend(page.waiters.into_iter().filter(|waiter| is_new(waiter.hold.token, false)));
    listing.foreign = listing.foreign.take().or(page.foreign);
    listing.unlisted += page.unlisted;
    listing.unlisted_wait = listing.unlisted_wait.max(page.unlisted_wait);
}

fn unless_full(Cursors { holders, waiters }: Cursors, listing: &Listing, max: usize) -> Option<Cursors> {
    let cursor = |cursor, listed| if listed < max { cursor } else { Cursors::NONE.to_owned() };
    let (holders, waiters) = (cursor(holders, listing.holders.len()), cursor(waiters, listing.waiters.len()));
    (holders != Cursors::NONE || waiters != Cursors::NONE).then_some(Cursors { holders, waiters })
}

//! The text of a ticket, and tickets that go astray.

use redlatch::Ticket;
use redlatch::kind::Shared;

use crate::contract::harness::*;

scenarios! { Plan::MUTEX =>
    a_mangled_ticket_is_invalid_input: memory standalone,
}
scenarios! { Plan::EVERY_KIND =>
    a_cancelled_detach_or_resume_strands_nothing: standalone,
    options_travel_with_the_ticket: memory standalone,
}

async fn a_mangled_ticket_is_invalid_input(case: Case) {
    let client = case.client().await;
    let ticket = client.mutex(&case.name).lock().await.unwrap().detach(LONG).await.unwrap();
    let text = ticket.to_string();
    assert!(text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)), "{text} is not safe in a URL");
    for cut in 0..text.len() {
        let other = if &text[cut..=cut] == "A" { "B" } else { "A" };
        for mangled in [&text[..cut], &[&text[..cut], other, &text[cut + 1..]].concat()] {
            fails_saying(mangled.parse::<Ticket>(), ErrorKind::InvalidInput, "ticket");
        }
    }
    fails_saying("é.é.é".parse::<Ticket>(), ErrorKind::InvalidInput, "ticket");
    fails_saying(text.parse::<Ticket<Shared>>(), ErrorKind::InvalidInput, "mutex");
    let stranger = case.builder().prefix("elsewhere:").connect().await.unwrap();
    fails_saying(stranger.resume(&ticket).await, ErrorKind::InvalidInput, "prefix");

    let pasted: Ticket = format!(" {text}\n").parse().unwrap();
    client.resume(&pasted).await.unwrap().release().await.unwrap();
}

async fn a_cancelled_detach_or_resume_strands_nothing(case: Case) {
    let (client, network) = case.relayed().await;
    let (lock, delay) = (case.lock(&client).ttl(LONG), millis(30));
    network.set(Direction::Replies, Flow::Delay(delay));
    let mut points = 0..;
    let mut ticket = loop {
        match cancel_at(points.next().unwrap(), win(&lock).await.detach(LONG)).await {
            Some(ticket) => break ticket.unwrap(),
            None => case.is_freed().await,
        }
    };
    for point in 0.. {
        if let Some(guard) = cancel_at(point, lock.resume(&client, &ticket)).await {
            return guard.unwrap().release().await.unwrap();
        }
        sleep(2 * delay).await;
        // Either the ticket still works, or the lock is released.
        drop(lock.resume(&client, &ticket).await);
        case.is_freed().await;
        ticket = win(&lock).await.detach(LONG).await.unwrap();
    }
}

async fn options_travel_with_the_ticket(case: Case) {
    let lock = case.lock(&case.client().await).ttl(2 * TTL).renew(false).label("order 7");
    let ticket = take(&lock).await.detach(LONG).await.unwrap();
    let guard = lock.resume(&case.client().await, &ticket).await.unwrap();
    assert_eq!(case.status().await.holders[0].label, "order 7");
    assert_eq!(within(2 * TTL + SLACK, "lost", guard.lost()).await, LossReason::Expired);
    case.is_freed_within(SLACK).await;
}

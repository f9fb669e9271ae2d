//! An uncontended lock of any kind costs Redis few commands.

use crate::contract::harness::*;

scenarios! { Plan::EVERY_KIND =>
    an_uncontended_lock_does_without_the_general_steps: standalone,
}

/// Every general step begins with TYPE, and no shortcut uses it.
async fn an_uncontended_lock_does_without_the_general_steps(case: Case) {
    let guard = take(&case.lock(&case.client().await).ttl(LONG)).await;
    guard.extend_to(LONG + TTL).await.unwrap();
    assert!(case.time_left().await > LONG);
    guard.release().await.unwrap();
    assert!(case.has_no_key().await);
    assert_eq!(case.calls(&["type"]).await, 0);
}

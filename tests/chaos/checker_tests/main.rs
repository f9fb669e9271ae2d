//! Made-up histories, which show that each check of the chaos run can fail, and that no excuse is wider
//! than its condition.

// The run itself uses the rest.
#[allow(dead_code)]
#[path = "../checker/mod.rs"]
mod checker;
#[allow(dead_code)]
#[path = "../history/mod.rs"]
mod history;

mod conduct;
mod exclusion;
mod fences;
mod progress;
mod recipes;
mod story;

//! Made-up histories, which show that each check of the chaos run can fail, and that no excuse is wider
//! than its condition.

mod conduct;
mod exclusion;
mod fences;
mod progress;
mod recipes;
mod story;

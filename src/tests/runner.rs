//! Runs one property, and shrinks the input if it fails.

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestRunner};

const DEFAULT_SEED: u64 = 1;

/// `property` fails by panicking. Returns how many cases were run.
pub(super) fn check<S: Strategy>(default_cases: u32, inputs: S, property: impl Fn(S::Value)) -> u32 {
    let given = Config::default();
    let seed = if let RngSeed::Fixed(seed) = given.rng_seed { seed } else { DEFAULT_SEED };
    let cases = if std::env::var_os("PROPTEST_CASES").is_some() { given.cases } else { default_cases };
    let config = Config { cases, rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..given };
    let outcome = TestRunner::new(config).run(&inputs, |input| {
        property(input);
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("with PROPTEST_RNG_SEED={seed}: {failure}");
    }
    cases
}

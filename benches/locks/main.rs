//! redlatch beside its rivals, on servers that this starts. It prints Markdown.
//!
//! `cargo bench` runs every section; `cargo bench -- hot redlock` runs those named.
//! `--chart FILE` says where to draw the chart. The plot of the overload section goes beside it.

mod cache;
mod chart;
mod cluster;
mod contender;
mod crowd;
mod delay;
mod floor;
mod handover;
mod hash_counter;
mod holding;
mod large;
mod large_sale;
mod load;
mod orders;
mod overload;
mod plot;
mod quorum;
mod race;
mod report;
mod sale;
mod server;
mod submissions;
mod throughput;
mod untuned;
mod worker;

use std::time::Duration;

use server::Bench;

#[tokio::main]
async fn main() {
    let mut args: Vec<String> = std::env::args().skip(1).collect();
    if args.first().is_some_and(|first| first == worker::FLAG) {
        return worker::serve(&args[1..]).await;
    }
    // `cargo test --benches` runs this too, without the flag.
    if !args.iter().any(|arg| arg == "--bench") {
        return;
    }
    let chart_file = match args.iter().position(|arg| arg == "--chart") {
        Some(at) => args.drain(at..at + 2).nth(1).expect("--chart takes a file"),
        None => concat!(env!("CARGO_TARGET_TMPDIR"), "/performance.svg").into(),
    };
    args.retain(|arg| !arg.starts_with("--"));
    let wanted = |section: &str| args.is_empty() || args.iter().any(|arg| arg == section);

    let near = Bench::start(Duration::ZERO).await;
    near.describe().await;
    let mut bars = Vec::new();
    if wanted("alone") {
        bars.extend(throughput::uncontended(&near).await);
        throughput::floor(&near).await;
    }
    if wanted("hot") {
        bars.extend(throughput::contended(&near).await);
    }
    if wanted("handover") {
        handover::compare(&near).await;
    }
    if wanted("delayed") {
        let far = Bench::start(Duration::from_millis(1)).await;
        bars.extend(throughput::uncontended(&far).await);
        bars.extend(throughput::contended(&far).await);
        handover::compare(&far).await;
    }
    if wanted("kinds") {
        throughput::kinds(&near).await;
        throughput::owners(&near).await;
    }
    if wanted("cluster") {
        cluster::own_names().await;
    }
    if wanted("retained") {
        throughput::retained(&near).await;
        handover::recall(&near).await;
    }
    if wanted("redlock") {
        bars.extend(quorum::by_size().await);
        quorum::with_one_frozen().await;
    }
    if wanted("overload") {
        let plot_file = std::path::Path::new(&chart_file).with_file_name("overload.svg");
        std::fs::write(&plot_file, plot::draw(&overload::sweep(&near).await)).expect("the plot is written");
        eprintln!("The plot is in {}", plot_file.display());
    }
    if wanted("clients") {
        overload::many_clients(&near).await;
    }
    if wanted("large") {
        let favoured = Bench::start_with_priority().await;
        large::longest_scripts(&favoured).await;
        overload::longest_scripts(&favoured).await;
    }
    if wanted("orders") {
        orders::compare(&near).await;
    }
    if wanted("sale") {
        sale::speed(&near).await;
    }
    if wanted("events") {
        large_sale::events(&near).await;
        large_sale::a_page_after_expiries(&near).await;
    }
    if wanted("million") {
        large_sale::a_million(&Bench::start_with_priority().await).await;
    }
    if wanted("cache") {
        cache::speed(&near).await;
    }
    if wanted("tags") {
        cache::at_scale(&near).await;
    }
    if wanted("submissions") {
        submissions::first_runs(&near).await;
        submissions::first_byte(&near).await;
        submissions::fingerprints();
    }
    if wanted("outage") {
        cache::outage(&near).await;
    }
    if wanted("replica") {
        untuned::with_a_replica().await;
    }
    if wanted("eviction") {
        untuned::at_full_memory().await;
    }
    if wanted("pauses") {
        untuned::pauses().await;
    }
    if wanted("holding") {
        holding::growth(&near).await;
        holding::for_three_ttls(&near).await;
    }
    if !bars.is_empty() {
        std::fs::write(&chart_file, chart::draw(&bars)).expect("the chart is written");
        eprintln!("The chart is in {chart_file}");
    }
}

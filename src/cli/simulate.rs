//! `spillway simulate`: what rules would have made of the requests in an access log.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::builder::RangedU64ValueParser;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::Error;
use crate::limit::UnitLimits;
use crate::rules::{RuleFiles, RuleSet, Watcher};
use crate::simulate::{self, Log, Settings, Template};

const EXAMPLE: &str = "\
Example:
  spillway simulate --rules now.yaml --compare next.yaml --plot plot.svg \\
    --descriptor remote_address=remote_address --descriptor plan==free,path=path:no-query access.log";

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// A rule file or folder. Repeatable
    #[arg(long, required = true, value_name = "PATH")]
    rules: Vec<PathBuf>,
    /// Other rules, to show side by side. Repeatable
    #[arg(long, value_name = "PATH")]
    compare: Vec<PathBuf>,
    /// One descriptor of each request: key=FIELD,key=FIELD, with key==TEXT for a constant. FIELD:ip is the last
    /// address without its port, and FIELD:no-query stops at `?`. Repeatable
    #[arg(long, short, required = true, value_name = "ENTRIES")]
    descriptor: Vec<Template>,
    /// The domain of each request [default: the rules' only one]
    #[arg(long, value_name = "NAME")]
    domain: Option<String>,
    /// Write a plot of allowed against denied over time
    #[arg(long, value_name = "FILE.svg", value_parser = svg_path)]
    plot: Option<PathBuf>,
    /// How many of the clients hit hardest to list
    #[arg(long, default_value_t = 10, value_name = "N", value_parser = count(0..=1_000))]
    top: usize,
    /// The JSON field that holds a request's start [default: start_time, timestamp, time and the like]
    #[arg(long, value_name = "FIELD")]
    time_field: Option<String>,
    /// How many lines may overtake a request that is still put back in order
    #[arg(long, default_value_t = 200_000, value_name = "N", value_parser = count(1..=1_000_000_000))]
    reorder_lines: usize,
    /// The most buckets to hold in memory, for each rule set
    #[arg(long, default_value_t = 2_000_000, value_name = "N", value_parser = count(1..=1_000_000_000))]
    max_buckets: usize,
    /// How limits with a unit and no burst run
    #[arg(long, env = "SPILLWAY_UNIT_LIMITS", value_enum, default_value_t, value_name = "KIND")]
    unit_limits: UnitLimits,
    /// Access logs, which are merged by time: Envoy's or Istio's default format, JSON, common or combined
    #[arg(default_value = STANDARD_INPUT, value_name = "LOG")]
    logs: Vec<PathBuf>,
}

const STANDARD_INPUT: &str = "-";

fn count(range: std::ops::RangeInclusive<u64>) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(range)
}

/// The ending keeps a slip from overwriting the log or the rules.
fn svg_path(text: &str) -> Result<PathBuf, &'static str> {
    let path = PathBuf::from(text);
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg")) {
        return Err("the plot is an SVG, so end its name in .svg");
    }
    if path.with_file_name(".").is_dir() { Ok(path) } else { Err("there is no such folder") }
}

pub fn run(args: Args) -> Result<ExitCode, Error> {
    let rule_sets = [args.rules, args.compare].into_iter().filter(|paths| !paths.is_empty());
    let settings = Settings {
        rule_sets: rule_sets.map(|paths| load(paths, args.unit_limits)).collect::<Result<_, _>>()?,
        domain: args.domain,
        descriptors: args.descriptor,
        time_field: args.time_field,
        reorder_lines: args.reorder_lines,
        max_buckets: args.max_buckets,
        unit_limits: args.unit_limits,
        top: args.top,
    };
    let report = simulate::run(settings, open(&args.logs)?)?;
    // Neither a closed pipe nor a full disk should cost the other result.
    let printed = io::stdout().write_all(report.to_string().as_bytes());
    if let Some(path) = args.plot {
        let plot = report.plot().to_string();
        fs::write(&path, plot).map_err(|cause| format!("cannot write {}: {cause}", path.display()))?;
    }
    printed?;
    Ok(ExitCode::SUCCESS)
}

fn load(paths: Vec<PathBuf>, unit_limits: UnitLimits) -> Result<(String, RuleSet), Error> {
    let title = paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>().join(" + ");
    Ok((title, Watcher::new(RuleFiles { paths, lenient: false, unit_limits }).load()?))
}

/// The logs share a progress bar, which shows only on a terminal and goes when they do.
fn open(paths: &[PathBuf]) -> Result<Vec<Log>, Error> {
    let is_standard_input = |path: &Path| path.as_os_str() == STANDARD_INPUT;
    match paths.iter().filter(|path| is_standard_input(path)).count() {
        1 if io::stdin().is_terminal() => return Err("no log: name a file, or pipe one in".into()),
        2.. => return Err("standard input can be read only once".into()),
        _ => {}
    }
    let size = |path: &PathBuf| {
        path.metadata().ok().filter(|file| file.is_file() && !is_standard_input(path)).map(|file| file.len())
    };
    let (bar, look) = match paths.iter().map(size).sum() {
        Some(bytes) => (ProgressBar::new(bytes), "{wide_bar} {bytes} of {total_bytes}, {eta} left"),
        None => (ProgressBar::no_length(), "{spinner} {bytes} read, {bytes_per_sec}"),
    };
    let bar = bar.with_style(ProgressStyle::with_template(look)?).with_finish(ProgressFinish::AndClear);
    let open = |path: &PathBuf| {
        if is_standard_input(path) {
            return Ok(Log::new("standard input", bar.wrap_read(io::stdin())));
        }
        let name = path.to_string_lossy();
        let file = File::open(path).map_err(|cause| simulate::Error::Read(name.to_string(), cause))?;
        Ok(Log::new(&name, bar.wrap_read(file)))
    };
    paths.iter().map(open).collect()
}

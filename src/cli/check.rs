//! `spillway check`: validates rule files and lists their rules.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use super::Error;
use crate::limit::UnitLimits;
use crate::rules::{Problem, RuleFiles, RuleSet, Watcher};

#[derive(clap::Args)]
pub struct Args {
    /// Rule files and folders, checked together as `serve` would load them
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// How limits written with `unit` and no `burst` run
    #[arg(long, env = "SPILLWAY_UNIT_LIMITS", value_enum, default_value_t)]
    unit_limits: UnitLimits,
    /// Print only errors and warnings
    #[arg(long, short)]
    quiet: bool,
}

pub fn run(args: Args) -> Result<ExitCode, Error> {
    let Some(rules) = load(args.paths, args.unit_limits) else { return Ok(ExitCode::FAILURE) };
    if !args.quiet {
        list(&rules, BufWriter::new(io::stdout().lock()))?;
    }
    print_problems("warning", rules.warnings());
    Ok(ExitCode::SUCCESS)
}

/// `None` once all that is wrong with the rules has been printed.
pub(super) fn load(paths: Vec<PathBuf>, unit_limits: UnitLimits) -> Option<RuleSet> {
    match Watcher::new(RuleFiles { paths, lenient: false, unit_limits }).load() {
        Ok(rules) => Some(rules),
        Err(problems) => {
            print_problems("warning", &problems.warnings);
            print_problems("error", &problems.errors);
            None
        }
    }
}

/// The exit code is the answer, even if nobody reads the words.
fn print_problems(severity: &str, problems: &[Problem]) {
    let mut out = BufWriter::new(io::stderr().lock());
    problems.iter().try_for_each(|problem| writeln!(out, "{severity}: {problem:#}")).ok();
}

fn list(rules: &RuleSet, mut out: impl Write) -> io::Result<()> {
    const WIDEST_COLUMN: usize = 48;
    for domain in rules.domains() {
        writeln!(out, "domain {}", domain.name.escape_debug())?;
        let widths = domain.rules().iter().map(|rule| rule.path.chars().count());
        let width = widths.max().unwrap_or(0).min(WIDEST_COLUMN);
        for rule in domain.rules() {
            if rule.limits.is_empty() {
                writeln!(out, "  {:width$}  no limit", rule.path)?;
            }
            for limit in &rule.limits {
                writeln!(out, "  {:width$}  {}", rule.path, rule.describe(limit))?;
            }
        }
    }
    writeln!(out, "ok: {rules}")?;
    out.flush()
}

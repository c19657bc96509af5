//! `spillway explain`: shows which rule a descriptor matches, or why none does.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use super::{Error, check};
use crate::call::Descriptor;
use crate::limit::UnitLimits;
use crate::rules::{Diagnosis, Outcome, Rule};

#[derive(clap::Args)]
pub struct Args {
    /// A rule file or folder; repeatable
    #[arg(long, env = "SPILLWAY_RULES", value_name = "PATH", required = true)]
    rules: Vec<PathBuf>,
    /// How limits written with `unit` and no `burst` run
    #[arg(long, env = "SPILLWAY_UNIT_LIMITS", value_enum, default_value_t)]
    unit_limits: UnitLimits,
    /// The domain that Envoy sends
    domain: String,
    /// The descriptors of one call, each as key=value,key=value
    #[arg(value_name = "DESCRIPTOR", required = true)]
    descriptors: Vec<Descriptor>,
}

pub fn run(args: Args) -> Result<ExitCode, Error> {
    let Some(rules) = check::load(args.rules, args.unit_limits) else { return Ok(ExitCode::FAILURE) };
    let explain = |descriptor: &Descriptor| rules.explain(args.domain.as_bytes(), &descriptor.entries);
    let diagnoses: Vec<_> = args.descriptors.iter().map(explain).collect();
    let mut out = io::stdout().lock();
    for (descriptor, diagnosis) in args.descriptors.iter().zip(&diagnoses) {
        writeln!(out, "{descriptor}")?;
        diagnosis.to_string().lines().try_for_each(|line| writeln!(out, "  {line}"))?;
        let limits = limiting(diagnosis).into_iter().flat_map(|rule| &rule.limits);
        for name in limits.filter_map(|limit| limit.name.as_ref()) {
            if let Some(other) = diagnoses.iter().filter_map(limiting).find(|rule| rule.replaces.contains(name)) {
                writeln!(out, "  note: {name} is dropped from this call, because {} replaces it", other.path)?;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn limiting<'a>(diagnosis: &Diagnosis<'a>) -> Option<&'a Rule> {
    match diagnosis.outcome {
        Outcome::Limited { rule, .. } => Some(rule),
        Outcome::Missed { .. } => None,
    }
}

//! The command line: one module for each command.

mod admin_client;
mod ask;
mod check;
mod example;
mod explain;
mod inspect;
mod logging;
mod reference;
mod reset;
mod schema;
mod serve;
mod simulate;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::{ContextKind, ErrorKind};
use clap::{Parser, Subcommand};

pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// 1 is left for an answer of no: a denial, or rules with errors.
const ERROR_EXIT: u8 = 2;

/// An exact, fast rate-limit decision server for Envoy and Istio
#[derive(Parser)]
#[command(name = "spillway", version)]
#[command(after_help = "With no command, it serves as envoyproxy/ratelimit would, from that program's variables.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    #[command(mut_args = serve::with_variable)]
    Serve(Box<serve::Args>),
    /// Print a commented example rule file
    Example(example::Args),
    /// Validate rules and list them
    Check(check::Args),
    /// Show which rule a descriptor matches, or why none does
    Explain(explain::Args),
    /// Make one real call; exit 0 if allowed, 1 if denied, 2 on an error
    Ask(ask::Args),
    /// Read a live bucket without spending; exit 1 if no limit applies
    #[command(mut_args = serve::with_variable)]
    Inspect(admin_client::Args),
    /// Refill a live bucket; exit 1 if no limit applies
    #[command(mut_args = serve::with_variable)]
    Reset(admin_client::Args),
    /// Replay an access log against rules
    Simulate(simulate::Args),
    /// Print the JSON Schema of rule files, for editors
    Schema(schema::Args),
}

pub fn run() -> ExitCode {
    dispatch().unwrap_or_else(|error| {
        // A reader that has seen enough, such as `head`, is no failure.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        writeln!(io::stderr(), "error: {error}").ok();
        ERROR_EXIT.into()
    })
}

fn dispatch() -> Result<ExitCode, Error> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    if reference::applies(&arguments) {
        return reference::run(arguments);
    }
    match Cli::try_parse().map_err(usage_error)?.command {
        Command::Serve(args) => serve::run(*args),
        Command::Example(args) => example::run(args),
        Command::Check(args) => check::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Ask(args) => ask::run(args),
        Command::Inspect(args) => inspect::run(args),
        Command::Reset(args) => reset::run(args),
        Command::Simulate(args) => simulate::run(args),
        Command::Schema(args) => schema::run(args),
    }
}

/// The cause and any tip, on one line. Help and the version print and exit here.
fn usage_error(error: clap::Error) -> Error {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let text = error.to_string();
    let lines = text.trim_start_matches("error: ").lines().map(str::trim).filter(|line| !line.is_empty());
    let cause = lines.take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let origin = variable_behind(&error).map(|variable| format!(" ({variable} is set)")).unwrap_or_default();
    (cause.collect::<Vec<_>>().join(" ").replace(" tip:", ";") + &origin).into()
}

/// clap blames a flag that nobody typed, when its variable is at fault.
fn variable_behind(error: &clap::Error) -> Option<String> {
    let blamed = error.get(ContextKind::InvalidArg)?.to_string();
    let flag = blamed.split([' ', '[', '=']).next()?;
    let variable = serve::variable_for(flag.strip_prefix("--")?);
    let is_typed = std::env::args_os().any(|argument| reference::flag_name(&argument) == flag);
    (!is_typed && std::env::var_os(&variable).is_some()).then_some(variable)
}

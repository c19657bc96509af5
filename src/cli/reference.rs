//! `spillway` with no command: `serve`, set up by envoyproxy/ratelimit's variables.
//!
//! A flag beats one of its variables, which beats a `SPILLWAY_*` variable, which beats its default.

mod forms;
mod redis;
mod table;
#[cfg(test)]
mod tests;
mod traces;
mod translation;
mod variables;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Arg, Args, Command, FromArgMatches};
use tracing::warn;

use self::translation::Translation;
use self::variables::Variables;
use super::logging::LogArgs;
use super::{Error, serve, usage_error};

const NO_RULES: &str = "no command, and no rules in envoyproxy/ratelimit's variables (RUNTIME_ROOT or CONFIG_TYPE). \
    Run `spillway example > rules.yaml`, then `spillway serve --rules rules.yaml`; `spillway --help` lists the commands";

/// Whether `arguments` name no command, and do not begin by asking for help or the version.
pub fn applies(arguments: &[OsString]) -> bool {
    arguments.first().is_none_or(|first| is_flag(first) && !is_question(first))
}

pub fn run(arguments: Vec<OsString>) -> Result<ExitCode, Error> {
    let mut command = serve_command();
    if let Some(question) = arguments.iter().find(|argument| is_question(argument)) {
        command.try_get_matches_from_mut([question]).map_err(usage_error)?;
    }
    let (mut arguments, unknown) = sift(arguments, &command)?;
    let variables = Variables::from_iter(std::env::vars_os()).with_flags(arguments.iter().map(flag_name));
    let translation = Translation::new(&variables);
    if !table::names_rules(&variables) && !variables.has_own("rules") && !variables.has_own("xds-server") {
        // A shell's own HOST or LOG_LEVEL must not hide the pointer from a newcomer.
        return Err(translation.map_or_else(|also| format!("{NO_RULES}. Also, {also}"), |_| NO_RULES.into()).into());
    }
    let translation = translation?;
    arguments.extend(translation.arguments(&command));
    let command = command.mut_args(|flag| if translation.decides(&flag) { flag.env(None) } else { flag });
    let matches = command.try_get_matches_from(arguments).map_err(|error| translation.explain(usage_error(error)))?;

    LogArgs::from_arg_matches(&matches)?.start();
    unknown.iter().for_each(|flag| warn!("ignoring the unknown flag {}", flag.escape_debug()));
    translation.warnings().for_each(|warning| warn!("{warning}"));
    if !matches.contains_id("redis") {
        warn!("REDIS_URL is not set, so buckets are in memory and each replica counts alone");
    }
    serve::run(serve::Args::from_arg_matches(&matches)?).map_err(|error| translation.explain(error))
}

fn serve_command() -> Command {
    let command = Command::new("spillway").version(env!("CARGO_PKG_VERSION")).no_binary_name(true);
    serve::Args::augment_args(command).mut_args(serve::with_variable)
}

fn find_flag<'a>(command: &'a Command, name: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|flag| flag.get_long() == Some(name))
}

fn is_flag(argument: &OsString) -> bool {
    argument.as_encoded_bytes().starts_with(b"-")
}

fn is_question(argument: &OsString) -> bool {
    ["-h", "--help", "-V", "--version"].iter().any(|flag| argument == flag)
}

/// Up to any `=`.
pub fn flag_name(argument: &OsString) -> String {
    argument.to_string_lossy().split('=').next().unwrap_or_default().to_owned()
}

/// Takes out the flags that `serve` does not know, since envoyproxy/ratelimit ignores its arguments. Returns the rest,
/// and the names of those.
fn sift(arguments: Vec<OsString>, command: &Command) -> Result<(Vec<OsString>, Vec<String>), Error> {
    let (mut kept, mut unknown) = (Vec::new(), Vec::new());
    let mut arguments = arguments.into_iter().peekable();
    while let Some(argument) = arguments.next() {
        if !is_flag(&argument) {
            return Err("an argument belongs to no flag; a command such as `serve` must come first".into());
        }
        let name = flag_name(&argument);
        let lacks_value = argument == *name;
        match name.strip_prefix("--").and_then(|name| find_flag(command, name)) {
            Some(flag) if lacks_value && flag.get_action().takes_values() => {
                kept.extend([argument].into_iter().chain(arguments.next()));
            }
            Some(_) => kept.push(argument),
            None => {
                arguments.next_if(|next| lacks_value && !is_flag(next));
                unknown.push(name);
            }
        }
    }
    Ok((kept, unknown))
}

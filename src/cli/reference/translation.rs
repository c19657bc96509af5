//! Applying the table to an environment.

use std::collections::BTreeSet;
use std::ffi::OsString;

use clap::{Arg, Command};

use super::find_flag;
use super::table::{Row, TABLE};
use super::variables::{Refusal, Variables};
use crate::cli::Error;

#[derive(Default)]
pub struct Translation {
    settings: Vec<Setting>,
    /// The variables that are set to no effect, and why.
    idle: Vec<(Vec<&'static str>, &'static str)>,
}

struct Setting {
    flag: &'static str,
    values: Vec<String>,
    /// The variables that gave it. With none, it is a default.
    origins: Vec<&'static str>,
}

impl Translation {
    pub fn new(variables: &Variables) -> Result<Self, Refusal> {
        let mut translation = Self::default();
        let those_set = |names: &[&'static str]| -> Vec<_> {
            names.iter().copied().filter(|name| variables.is_set(name)).collect()
        };
        for section in TABLE {
            if !(section.applies)(variables)? {
                let names: Vec<_> = section.rows.iter().flat_map(Row::variables).copied().collect();
                translation.idle.push((those_set(&names), section.otherwise));
                continue;
            }
            for row in section.rows {
                let origins = those_set(row.variables());
                let (flag, values) = match *row {
                    Row::One(name, flag, form) => (flag, Vec::from_iter(variables.read(name, form)?)),
                    Row::OneOr(name, flag, form, default) => {
                        (flag, vec![variables.read(name, form)?.unwrap_or_else(|| default.to_owned())])
                    }
                    Row::Many(_, flag, combine) => (flag, combine(variables)?),
                    Row::Fixed(name, kept, _) if variables.read(name, super::forms::boolean)? == Some(kept) => continue,
                    Row::Fixed(_, _, why) | Row::Idle(_, why) => {
                        translation.idle.push((origins, why));
                        continue;
                    }
                };
                if variables.has_flag(flag) {
                    translation.idle.push((origins, "a flag on the command line wins"));
                } else if !values.is_empty() && (!origins.is_empty() || !variables.has_own(flag)) {
                    translation.settings.push(Setting { flag, values, origins });
                }
            }
        }
        if translation.sets("rules") {
            translation.settings.push(Setting { flag: "lenient-rules", values: vec!["true".into()], origins: vec![] });
        }
        Ok(translation)
    }

    pub fn arguments(&self, command: &Command) -> Vec<OsString> {
        let values = self.settings.iter().flat_map(|setting| setting.values.iter().map(|value| (setting.flag, value)));
        let argument = |(flag, value): (&str, &String)| match find_flag(command, flag) {
            Some(known) if !known.get_action().takes_values() => (value == "true").then(|| format!("--{flag}")),
            _ => Some(format!("--{flag}={value}")),
        };
        values.filter_map(argument).map(OsString::from).collect()
    }

    /// Whether it sets the flag, so that the flag's own variable has no say.
    pub fn decides(&self, flag: &Arg) -> bool {
        flag.get_long().is_some_and(|flag| self.sets(flag) || (flag == "rules" && self.sets("xds-server")))
    }

    fn sets(&self, flag: &str) -> bool {
        self.settings.iter().any(|setting| setting.flag == flag)
    }

    /// Errors speak of flags, which this operator never typed, so it adds the variables behind each.
    pub fn explain(&self, error: Error) -> Error {
        let text = error.to_string();
        let words = text.split(|character: char| !character.is_ascii_alphanumeric() && character != '-');
        let flags: BTreeSet<_> = words.filter_map(|word| word.strip_prefix("--")).collect();
        let rows = TABLE.iter().flat_map(|section| section.rows);
        let glosses = rows.filter_map(|row| {
            let flag = row.flag().filter(|flag| flags.contains(flag))?;
            Some(format!(" (--{flag} is set by {})", row.variables().join(", ")))
        });
        (text.clone() + &glosses.collect::<String>()).into()
    }

    /// Names each idle variable once.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let mut settled: BTreeSet<_> = self.settings.iter().flat_map(|setting| &setting.origins).collect();
        self.idle.iter().filter_map(move |(names, why)| {
            let names: Vec<_> = names.iter().filter(|&name| settled.insert(name)).copied().collect();
            let verb = if names.len() == 1 { "has" } else { "have" };
            (!names.is_empty()).then(|| format!("{} {verb} no effect: {why}", names.join(", ")))
        })
    }
}

//! Lets every flag of a service come from a `BERTH_*` variable or a TOML file as well.
//! A flag wins over a variable, and a variable over the file.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, Parser, Subcommand, value_parser};
use toml::Value;

pub fn parse<All: Parser, Services: Subcommand>() -> Result<All> {
    let command = All::command().mut_subcommands(|each| {
        if Services::has_subcommand(each.get_name()) { configurable(each) } else { each }
    });
    let mut words: Vec<OsString> = std::env::args_os().collect();
    // The file may supply what is required, so a first look requires nothing.
    let lenient = command.clone().mut_subcommands(|each| each.mut_args(|arg| arg.required(false)));
    if let Ok(matches) = lenient.clone().try_get_matches_from(&words)
        && let Some((name, given)) = matches.subcommand()
        && let Ok(Some(path)) = given.try_get_one::<PathBuf>("config")
    {
        let service = lenient.find_subcommand(name).expect("just matched");
        let in_file = || path.display().to_string();
        words.extend(flags_from_file(path, service, given).with_context(in_file)?);
        lenient.try_get_matches_from(&words).map_err(first_line).with_context(in_file)?;
    }
    Ok(All::from_arg_matches(&command.get_matches_from(words))?)
}

/// The parser's own report would quote the line, which may hold a token.
pub fn read_toml<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    let text = std::fs::read_to_string(path)?;
    toml::from_str(&text).map_err(|error| {
        let before = text.bytes().take(error.span().unwrap_or_default().start);
        anyhow!("line {}: {}", 1 + before.filter(|byte| *byte == b'\n').count(), error.message())
    })
}

fn first_line(error: clap::Error) -> anyhow::Error {
    let text = error.to_string();
    anyhow!("{}", text.lines().next().unwrap_or_default().trim_start_matches("error: "))
}

pub fn configurable(service: Command) -> Command {
    let with_variables = service.mut_args(|arg| {
        let name = arg.get_long().unwrap_or_default().replace('-', "_").to_uppercase();
        arg.env(format!("BERTH_{name}")).hide_env_values(true)
    });
    // BERTH_CONFIG is the client's.
    let file = Arg::new("config").long("config").env("BERTH_SERVICE_CONFIG").value_name("FILE");
    with_variables.arg(file.value_parser(value_parser!(PathBuf)).help("A TOML file of these flags"))
}

fn flags_from_file(path: &Path, service: &Command, given: &ArgMatches) -> Result<Vec<OsString>> {
    let table: toml::Table = read_toml(path)?;
    let settable = || service.get_arguments().filter(|arg| arg.get_id() != "config");
    let mut flags = Vec::new();
    for (key, value) in table {
        let flag = key.replace('_', "-");
        let Some(arg) = settable().find(|arg| arg.get_long() == Some(&flag)) else {
            let known: Vec<_> = settable().filter_map(Arg::get_long).collect();
            bail!(
                "`berth {}` has no setting {key:?}; it has {}",
                service.get_name(),
                known.join(", ")
            );
        };
        if given.value_source(arg.get_id().as_str()) > Some(ValueSource::DefaultValue) {
            continue;
        }
        let values = match value {
            Value::Array(values) => values,
            single => vec![single],
        };
        for value in values {
            match (value, matches!(arg.get_action(), ArgAction::SetTrue)) {
                (Value::Boolean(on), true) => flags.extend(on.then(|| format!("--{flag}"))),
                (_, true) => bail!("{key} must be true or false, without quotes"),
                (Value::String(text), _) => flags.push(format!("--{flag}={text}")),
                (number @ (Value::Integer(_) | Value::Float(_)), _) => {
                    flags.push(format!("--{flag}={number}"))
                }
                _ => bail!("{key} must be a number, or text in quotes"),
            }
        }
    }
    Ok(flags.into_iter().map(Into::into).collect())
}

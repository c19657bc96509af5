//! From values as Go reads them to values as `serve` does.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

/// The error completes a sentence that begins with the variable's name.
pub type Form<T = String> = fn(&str) -> Result<T, &'static str>;

pub fn text(text: &str) -> Result<String, &'static str> {
    Ok(text.to_owned())
}

pub fn word(text: &str) -> Result<String, &'static str> {
    Ok(text.trim().to_lowercase())
}

pub fn boolean(text: &str) -> Result<bool, &'static str> {
    match &*word(text)? {
        "1" | "t" | "true" => Ok(true),
        "0" | "f" | "false" => Ok(false),
        _ => Err("must be true or false"),
    }
}

/// For a flag that takes no value.
pub fn switch(text: &str) -> Result<String, &'static str> {
    boolean(text).map(|on| on.to_string())
}

pub fn port(text: &str) -> Result<u16, &'static str> {
    text.trim().parse().map_err(|_| "must be a port number")
}

/// A number that is held to the range from 0 to 1.
pub fn share(text: &str) -> Result<String, &'static str> {
    let number = text.trim().parse::<f64>().ok().filter(|number| !number.is_nan());
    Ok(number.ok_or("must be a number from 0 to 1")?.clamp(0.0, 1.0).to_string())
}

/// Such as `0`, `1h30m` or `1.5s`.
pub fn duration(text: &str) -> Result<String, &'static str> {
    const UNITS: [(&str, f64); 8] =
        [("ns", 1e-3), ("us", 1.0), ("µs", 1.0), ("μs", 1.0), ("ms", 1e3), ("s", 1e6), ("m", 6e7), ("h", 3.6e9)];
    let is_numeric = |character: char| character.is_ascii_digit() || character == '.';
    let text = text.trim().trim_start_matches('+');
    let text = if text == "0" { "0s" } else { text };
    let mut numbers = text.split(|character| !is_numeric(character)).filter(|number| !number.is_empty());
    let term = |unit: &str| {
        let (_, micros) = UNITS.iter().find(|(name, _)| *name == unit)?;
        Some(numbers.next()?.parse::<f64>().ok()? * micros)
    };
    let micros: Option<f64> = text.split(is_numeric).filter(|unit| !unit.is_empty()).map(term).sum();
    let micros = micros.filter(|_| text.starts_with(is_numeric) && !text.ends_with(is_numeric));
    Ok(format!("{}us", micros.ok_or("must be a duration such as 30s or 1h30m")?.round() as u64))
}

pub fn log_level(text: &str) -> Result<String, &'static str> {
    match &*word(text)? {
        "panic" | "fatal" | "error" => Ok("error".into()),
        "warn" | "warning" => Ok("warn".into()),
        "info" => Ok("info".into()),
        "debug" | "trace" => Ok("debug".into()),
        _ => Err("must be error, warn, info or debug"),
    }
}

/// Anything but `json` is text.
pub fn log_format(text: &str) -> Result<String, &'static str> {
    Ok(if word(text)? == "json" { "json" } else { "text" }.into())
}

/// To Go, no host and 0.0.0.0 both mean every interface of either IP version.
pub fn host_and_port(host: &str, port: u16) -> String {
    match host.trim().trim_matches(['[', ']']) {
        "" | "0.0.0.0" => format!("[::]:{port}"),
        host if host.contains(':') => format!("[{host}]:{port}"),
        host => format!("{host}:{port}"),
    }
}

/// Such as `:9090`.
pub fn listen_address(text: &str) -> Result<String, &'static str> {
    let parts = text.rsplit_once(':').and_then(|(host, number)| Some((host, port(number).ok()?)));
    parts.map(|(host, port)| host_and_port(host, port)).ok_or("must be HOST:PORT or :PORT")
}

/// One item of a list of `NAME=VALUE`.
pub fn pair(name: &str, value: &str) -> String {
    format!("{name}={}", escaped(value))
}

pub fn escaped(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// `name:value,name:value`
pub fn headers(text: &str) -> Result<String, &'static str> {
    let pairs = text.split(',').map(|item| item.split_once(':').map(|(name, value)| pair(name, value.trim())));
    Ok(pairs.collect::<Option<Vec<_>>>().ok_or("must be NAME:VALUE,NAME:VALUE")?.join(","))
}

/// `name=value,name=value`, where an item with no `=` is skipped.
pub fn node_metadata(text: &str) -> Result<String, &'static str> {
    let pairs = text.split(',').filter_map(|item| item.split_once('=')).map(|(name, value)| pair(name, value));
    Ok(pairs.collect::<Vec<_>>().join(","))
}

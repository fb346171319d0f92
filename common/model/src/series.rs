//! Picks series out of a page in Prometheus's text format, and adds them up.

use crate::spec::CustomMetric;
use crate::units::Amount;

const MAX_SELECTOR_BYTES: usize = 256;
/// vLLM renamed this series. Some of its releases print both names, so they cannot be added up.
const RENAMED: (&str, &str) = ("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc");

/// `name`, or `name{label="value",...}`, as it starts a line of a page.
#[derive(Debug)]
pub struct Selector<'a> {
    name: &'a str,
    labels: Vec<(&'a str, String)>,
}

impl<'a> Selector<'a> {
    pub fn parse(text: &'a str) -> Result<Self, String> {
        if text.len() > MAX_SELECTOR_BYTES {
            return Err(format!("a series can have {MAX_SELECTOR_BYTES} bytes"));
        }
        match Self::split_from(text.trim()) {
            Some((selector, "")) if !text.contains(char::is_control) => Ok(selector),
            _ => Err(format!(
                "{text:?} is not a series: write name, or 'name{{label=\"value\"}}'; \
                 other PromQL needs the prometheus source"
            )),
        }
    }

    /// Also returns what follows it.
    fn split_from(text: &'a str) -> Option<(Self, &'a str)> {
        let (name, after) = split_name(text)?;
        let mut labels = Vec::new();
        let Some(mut rest) = skip(after, '{') else { return Some((Self { name, labels }, after)) };
        loop {
            if let Some(after) = skip(rest, '}') {
                return Some((Self { name, labels }, after));
            }
            let (label, after) = split_name(rest.trim_start())?;
            let (value, after) = split_quoted(skip(skip(after, '=')?, '"')?)?;
            labels.push((label, value));
            rest = skip(after, ',').or(skip(after, '}').and(Some(after)))?;
        }
    }

    /// As in PromQL, a label that is missing is empty.
    fn matches(&self, line: &Selector) -> bool {
        let value_of = |label| line.labels.iter().find(|it| it.0 == label).map_or("", |it| &it.1);
        self.name == line.name && self.labels.iter().all(|(label, it)| value_of(*label) == it)
    }
}

/// Each line counts once. Every selector must match some line, since one that is misspelt would
/// otherwise pass for zero. No error quotes the page.
pub fn sum(page: &str, selectors: &[String]) -> Result<Amount, String> {
    let mut wanted =
        selectors.iter().map(|it| Selector::parse(it)).collect::<Result<Vec<_>, _>>()?;
    for selector in wanted.iter_mut().filter(|it| it.name == RENAMED.0 && !page.contains(it.name)) {
        selector.name = RENAMED.1;
    }
    let (mut total, mut found) = (0.0, vec![false; wanted.len()]);
    for (number, line) in (1..).zip(page.trim_start_matches('\u{feff}').lines()) {
        let line = line.trim_start();
        let Some((name, _)) = split_name(line) else { continue };
        if !wanted.iter().any(|it| it.name == name) {
            continue;
        }
        let (series, value) = sample(line)
            .ok_or_else(|| format!("line {number}, of {name}, is not in Prometheus's format"))?;
        let mut counts = false;
        for (_, found) in wanted.iter().zip(&mut found).filter(|(it, _)| it.matches(&series)) {
            (*found, counts) = (true, true);
        }
        if counts {
            CustomMetric::value(value).map_err(|why| format!("{name}: {why}"))?;
            total += value;
        }
    }
    match found.iter().position(|found| !found) {
        Some(missing) => Err(format!("it has no series {}", selectors[missing])),
        None => CustomMetric::value(total),
    }
}

/// A time may follow the value, and then an exemplar.
fn sample(line: &str) -> Option<(Selector<'_>, f64)> {
    let (series, rest) = Selector::split_from(line)?;
    let is_apart = rest.starts_with([' ', '\t']) || line[..line.len() - rest.len()].ends_with('}');
    let mut numbers = rest.split('#').next()?.split_whitespace().map(str::parse::<f64>);
    match (numbers.next(), numbers.next(), numbers.next()) {
        (Some(Ok(value)), None | Some(Ok(_)), None) if is_apart => Some((series, value)),
        _ => None,
    }
}

fn skip(text: &str, mark: char) -> Option<&str> {
    text.trim_start().strip_prefix(mark)
}

/// Dots and dashes are not in the format, but servers that print it by hand use them.
fn split_name(text: &str) -> Option<(&str, &str)> {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && !"_:.-".contains(c));
    Some(text.split_at(end.unwrap_or(text.len()))).filter(|(name, _)| !name.is_empty())
}

/// Starts after the opening quote.
fn split_quoted(text: &str) -> Option<(String, &str)> {
    let (mut value, mut chars) = (String::new(), text.chars());
    loop {
        value.push(match chars.next()? {
            '"' => return Some((value, chars.as_str())),
            '\\' => chars.next().map(|escaped| if escaped == 'n' { '\n' } else { escaped })?,
            plain => plain,
        });
    }
}

#[cfg(test)]
mod tests;

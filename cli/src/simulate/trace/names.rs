//! What a column's header says about it.

use std::time::Duration;

const TIMES: &str = "time timestamp datetime date seconds second secs sec epoch ts t s ms \
                     minutes minute hours hour";
const COUNTS: &str = "requests request reqs req count counts hits calls queries invocations \
                      arrivals rps qps tps reqps rpm qpm value";
const MINUTE: Duration = Duration::from_secs(60);
const UNITS: [(&str, Duration); 4] = [
    ("s sec secs second seconds", Duration::from_secs(1)),
    ("ms millis milliseconds", Duration::from_millis(1)),
    ("min mins minute minutes", MINUTE),
    ("h hour hours", Duration::from_secs(3600)),
];

/// A header's words, in lower case. A slash is the word `per`.
#[derive(Clone, Debug, Default)]
pub struct Words(Vec<String>);

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|each| each == word)
}

fn unit(word: &str) -> Option<Duration> {
    UNITS.iter().find(|(list, _)| is_in(list, word)).map(|(_, unit)| *unit)
}

impl Words {
    pub fn of(header: &str) -> Self {
        let mut spaced = String::new();
        for c in header.chars().take(200) {
            let is_hump = c.is_uppercase() && spaced.ends_with(char::is_lowercase);
            spaced.extend(is_hump.then_some(' ').into_iter().chain([c]));
        }
        let spaced = spaced.to_lowercase().replace('/', " per ");
        let words = spaced.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        Self(words.map(String::from).collect())
    }

    pub fn has(&self, list: &str) -> bool {
        self.0.iter().any(|word| is_in(list, word))
    }

    pub fn is(&self, list: &str) -> bool {
        self.0.len() == 1 && self.has(list)
    }

    /// How surely it heads the times. 0 is not at all.
    pub fn as_time(&self) -> u8 {
        let is_other = self.has("per latency duration response") || self.as_count() > 0;
        if is_other { 0 } else { u8::from(self.has(TIMES)) + u8::from(self.is(TIMES)) }
    }

    /// How surely it heads the counts. 0 is not at all.
    pub fn as_count(&self) -> u8 {
        let is_other = self.has("id size bytes token tokens latency duration time timestamp");
        let is_plain = self.is(COUNTS) && !self.is("value count");
        if is_other { 0 } else { u8::from(self.has(COUNTS)) + u8::from(is_plain) }
    }

    /// Of times that count from zero.
    pub fn time_unit(&self) -> Duration {
        self.0.iter().find_map(|word| unit(word)).unwrap_or(Duration::from_secs(1))
    }

    /// The span that each count is for, if they are rates.
    pub fn rate_per(&self) -> Option<Duration> {
        let spelt = self
            .0
            .windows(2)
            .filter(|pair| is_in("per req reqs", &pair[0]))
            .find_map(|it| unit(&it[1]));
        let short = [("rps qps tps reqps", Duration::from_secs(1)), ("rpm qpm", MINUTE)];
        spelt.or(short.into_iter().find(|(list, _)| self.has(list)).map(|(_, span)| span))
    }
}

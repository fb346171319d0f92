//! Reads specs from trees, and carries on past each problem to find the next.

mod artifacts;
mod container;
mod metrics;
mod probes;
mod resources;
mod scaling;

use std::collections::{BTreeMap, BTreeSet};

use berth_model::ids::Name;
use berth_model::limits::MAX_SPECS_PER_FILE;
use berth_model::machines::MachineTypes;
use berth_model::spec::{Model, Settings, Spec, Template, Violation};

use crate::problems::{Problem, Problems, key_excerpt};
use crate::tree::{Entry, Node, Value};
use crate::{keys, values};

/// Fails with the problem that stops reading. Others are added to `problems`.
pub fn specs(
    documents: &[Node],
    machine_types: &MachineTypes,
    problems: &mut Problems,
) -> Result<Vec<Spec>, Problem> {
    let is_written = |node: &&Node| !matches!(node.value, Value::Blank) && !node.is_null();
    let roots: Vec<_> = documents.iter().filter(is_written).flat_map(Node::one_or_many).collect();
    if roots.is_empty() {
        return Err(Problem::new(
            1,
            "the file has no spec: write one with a name, and an image or a command",
        ));
    }
    if let Some(extra) = roots.get(MAX_SPECS_PER_FILE) {
        let message = format!("a file can hold {MAX_SPECS_PER_FILE} specs: split this one");
        return Err(Problem::new(extra.line, message));
    }
    let mut names = BTreeMap::new();
    let read = |root| {
        Reader { root, prefix: String::new(), machine_types, problems, unreadable: BTreeSet::new() }
            .spec(&mut names)
    };
    Ok(roots.into_iter().filter_map(read).collect())
}

/// Reads one spec. Values are named by their dotted paths.
struct Reader<'a, 'p> {
    root: &'a Node,
    /// The path to `root` and a dot, while an item of a list or a mapping is read.
    prefix: String,
    machine_types: &'a MachineTypes,
    problems: &'p mut Problems,
    /// Paths where a default stands in for a value that could not be read.
    unreadable: BTreeSet<String>,
}

impl<'a> Reader<'a, '_> {
    fn spec(mut self, names: &mut BTreeMap<Name, usize>) -> Option<Spec> {
        if !matches!(self.root.value, Value::Map(_)) {
            let message = "expected a spec: `key: value` lines, such as `name: embed`";
            self.problems.add(Problem::new(self.root.line, message));
            return None;
        }
        self.check_keys("", self.root);
        let spec = Spec {
            // Any name lets the rest be checked; the file is already refused.
            name: self.name(names).unwrap_or_else(Name::default_project),
            template: self.template(),
            settings: self.settings(),
        };
        spec.violations().into_iter().for_each(|violation| self.report(violation));
        Some(spec)
    }

    fn name(&mut self, taken: &mut BTreeMap<Name, usize>) -> Option<Name> {
        if self.find("name").is_none() {
            self.refuse("name", "every spec needs one, like `name: embed`");
        }
        let name: Name = self.value("name", values::parsed)?;
        // A merged name is written above the spec that takes it.
        let line = self.line_of(["name"]).max(self.root.line);
        if let Some(other) = taken.insert(name.clone(), line) {
            let message = format!("name: {name} is already used on line {other}: rename one");
            self.problems.add(Problem::new(line, message));
        }
        Some(name)
    }

    fn template(&mut self) -> Template {
        self.section("resources");
        let (env, secrets) = self.env();
        Template {
            model: Model {
                container: self.container(),
                command: self.words("command"),
                args: self.words("args"),
                env,
                secrets,
                artifacts: self.artifacts(),
                probes: self.probes(),
                folder: None,
            },
            resources: self.resources(),
            concurrency_limit: self.value("concurrencyLimit", values::count),
        }
    }

    fn words(&mut self, path: &str) -> Vec<String> {
        let items = self.value(path, values::list).unwrap_or_default();
        items.iter().filter_map(|item| self.word(path, item.line, item)).collect()
    }

    /// Variables with values, and variables that name secrets.
    fn env(&mut self) -> (BTreeMap<String, String>, BTreeMap<String, Name>) {
        let entries = self.mapping("env", "write one `NAME: value` to a line, with no dashes");
        let (mut plain, mut secrets) = (BTreeMap::new(), BTreeMap::new());
        for Entry { key, line, node } in entries.map_or(&[][..], Node::entries) {
            match node.entries() {
                [only] if &*only.key == "secret" => match values::secret(node) {
                    Ok(name) => drop(secrets.insert(key.to_string(), name)),
                    Err(message) => self.refuse_at(*line, "env", &message),
                },
                _ => plain
                    .extend(self.word("env", *line, node).map(|value| (key.to_string(), value))),
            }
        }
        (plain, secrets)
    }

    /// Leaves a variable's name out of the message: after a stray comma, it is part of a value.
    fn word(&mut self, path: &str, line: usize, node: &Node) -> Option<String> {
        values::word(node).map_err(|message| self.refuse_at(line, path, message)).ok()
    }

    fn settings(&mut self) -> Settings {
        let default = Settings::default();
        Settings {
            spread: self.value("spread", values::spread).unwrap_or(default.spread),
            scaling: self.scaling(),
            deploy_timeout: self
                .value("deployTimeout", values::duration)
                .unwrap_or(default.deploy_timeout),
            logging: self.value("logging", values::switch).unwrap_or(default.logging),
            ..default
        }
    }

    /// Reads `node`, which is at `path`, with paths that start from it.
    fn within<T>(&mut self, path: &str, node: &'a Node, read: impl FnOnce(&mut Self) -> T) -> T {
        let root = std::mem::replace(&mut self.root, node);
        let prefix = std::mem::replace(&mut self.prefix, format!("{path}."));
        let value = read(self);
        (self.root, self.prefix) = (root, prefix);
        value
    }

    fn section(&mut self, path: &str) {
        let fix = format!("put `key: value` lines under it; its keys are {}", keys::listed(path));
        if let Some(node) = self.mapping(path, &fix) {
            self.check_keys(path, node);
        }
    }

    fn mapping(&mut self, path: &str, fix: &str) -> Option<&'a Node> {
        self.value(path, |node| match node.value {
            Value::Map(_) | Value::Blank => Ok(node),
            _ => Err(fix.into()),
        })
    }

    fn check_keys(&mut self, section: &str, node: &Node) {
        for Entry { key, line, .. } in node.entries() {
            if !self.problems.is_full() && !keys::in_section(section).any(|known| known == &**key) {
                self.problems.add(Problem::new(*line, keys::refusal(section, key)));
            }
        }
    }

    /// `None` if the value is left out, or is refused.
    fn value<T>(
        &mut self,
        path: &str,
        read: impl FnOnce(&'a Node) -> Result<T, String>,
    ) -> Option<T> {
        read(self.find(path)?).map_err(|message| self.refuse(path, &message)).ok()
    }

    fn required(
        &mut self,
        path: &str,
        example: &str,
        read: impl FnOnce(&'a Node) -> Result<String, String>,
    ) -> String {
        if self.find(path).is_none() {
            self.refuse(path, &format!("is missing: write one like {example}"));
        }
        self.value(path, read).unwrap_or_default()
    }

    /// A null counts as left out.
    fn find(&self, path: &str) -> Option<&'a Node> {
        let node = path.split('.').try_fold(self.root, |node, key| Some(&node.entry(key)?.node));
        node.filter(|node| !node.is_null())
    }

    /// The line of the last key along `path` that the file has.
    fn line_of<'k>(&self, path: impl IntoIterator<Item = &'k str>) -> usize {
        let steps = path.into_iter().scan(self.root, |node, key| {
            let (line, child) = node.child(key)?;
            *node = child;
            Some(line)
        });
        steps.last().unwrap_or(self.root.line)
    }

    fn refuse(&mut self, path: &str, message: &str) {
        self.refuse_at(self.line_of(path.split('.')), path, message);
    }

    fn refuse_at(&mut self, line: usize, path: &str, message: &str) {
        if !self.problems.is_full() {
            let path = format!("{}{path}", self.prefix);
            self.problems.add(Problem::new(line, format!("{path}: {message}")));
            self.unreadable.insert(path);
        }
    }

    fn report(&mut self, Violation { mut path, message }: Violation) {
        if path == ["probes", "ready", "http"] && self.find("health").is_some() {
            path = vec!["health".into()];
        }
        let shown = path.iter().map(|key| key_excerpt(key)).collect::<Vec<_>>().join(".");
        // A rule that a stand-in breaks says nothing about the file.
        let is_unreadable = |path: &str| self.unreadable.contains(path);
        let is_doubtful = is_unreadable(&shown)
            || self.unreadable.iter().any(|other| scaling::rests_on(&shown, other))
            || (shown == "image" && is_unreadable("image.name"));
        if !is_doubtful && !self.problems.is_full() {
            let line = self.line_of(path.iter().map(String::as_str));
            self.problems.add(Problem::new(line, format!("{shown}: {message}")));
        }
    }
}

//! What the agent knows about the images that its replicas have used.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_model::ids::Name;
use berth_model::spec::Download;
use berth_model::units::Timestamp;
use berth_wire::disk::Record;
use serde::{Deserialize, Serialize};

/// Keeps reports small.
const MOST_REPORTED: usize = 128;
/// A later use than this is worth a write.
const USE_PRECISION: Duration = Duration::from_secs(600);

/// By image id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger(BTreeMap<String, Entry>);

impl Record for Ledger {
    const FILE: &str = "images";
    const VERSION: u8 = 1;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Entry {
    names: BTreeSet<String>,
    /// It was not there before berth pulled it, so berth may remove it.
    pulled: bool,
    /// The projects that have shown credentials for it. `None` if it needs none.
    private_to: Option<BTreeSet<Name>>,
    used: Timestamp,
}

#[derive(Clone, Copy)]
pub enum Origin<'a> {
    /// The host had it.
    Found,
    Pulled {
        is_new: bool,
        credentials_of: Option<&'a Name>,
    },
}

impl Ledger {
    /// Without asking its registry. One project's credentials do not open an image to another.
    pub fn may_use(&self, id: &str, project: &Name) -> bool {
        let private_to = self.0.get(id).and_then(|entry| entry.private_to.as_ref());
        private_to.is_none_or(|projects| projects.contains(project))
    }

    pub fn record(&mut self, id: &str, name: &str, origin: Origin, now: Timestamp) {
        self.0.values_mut().for_each(|entry| entry.names.retain(|known| known != name));
        let entry = self.0.entry(id.into()).or_insert_with(|| {
            let pulled = matches!(origin, Origin::Pulled { is_new: true, .. });
            Entry {
                names: BTreeSet::new(),
                pulled,
                private_to: pulled.then(BTreeSet::new),
                used: now,
            }
        });
        entry.names.insert(name.into());
        match (origin, &mut entry.private_to) {
            (Origin::Pulled { credentials_of: None, .. }, _) => entry.private_to = None,
            (Origin::Pulled { credentials_of: Some(project), .. }, Some(projects)) => {
                projects.insert(project.clone());
            }
            _ => {}
        }
        self.note_use(id, now);
    }

    pub fn note_use(&mut self, id: &str, now: Timestamp) {
        if let Some(entry) = self.0.get_mut(id).filter(|it| now.since(it.used) > USE_PRECISION) {
            entry.used = now;
        }
    }

    /// Each with its names, if it is berth's to remove.
    pub fn unused(&self, now: Timestamp, span: Duration) -> Vec<(String, Option<Vec<String>>)> {
        let unused = self.0.iter().filter(|(_, entry)| now.since(entry.used) >= span);
        unused
            .map(|(id, entry)| {
                (id.clone(), entry.pulled.then(|| entry.names.iter().cloned().collect()))
            })
            .collect()
    }

    pub fn forget(&mut self, id: &str) {
        self.0.remove(id);
    }

    pub fn downloads(&self) -> impl Iterator<Item = Download> {
        self.0
            .values()
            .flat_map(|entry| &entry.names)
            .map(|name| Download::of(name))
            .take(MOST_REPORTED)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    #[test]
    fn version_1_keeps_its_bytes() {
        let (mut ledger, project) = (Ledger::default(), "p".parse().unwrap());
        let origin = Origin::Pulled { is_new: true, credentials_of: Some(&project) };
        ledger.record("id", "name", origin, Timestamp(7));
        let stored = b"\x01\x02id\x01\x04name\x01\x01\x01\x01p\x07";
        assert_eq!(berth_wire::codec::encode(&ledger), stored);
    }

    #[test]
    fn a_private_image_is_for_those_who_could_pull_it() {
        let (mut ledger, [p, q]) =
            (Ledger::default(), ["p", "q"].map(|name| name.parse().unwrap()));
        let pulled = |is_new, credentials_of| Origin::Pulled { is_new, credentials_of };
        ledger.record("1", "a", pulled(true, Some(&p)), Timestamp(0));
        assert_eq!([ledger.may_use("1", &p), ledger.may_use("1", &q)], [true, false]);
        ledger.record("1", "a", pulled(false, None), Timestamp(0));
        assert!(ledger.may_use("1", &q));
    }

    #[test]
    fn only_images_that_berth_pulled_are_its_to_remove_and_use_keeps_them() {
        let (mut ledger, start) = (Ledger::default(), Timestamp(0));
        let pulled = |is_new| Origin::Pulled { is_new, credentials_of: None };
        ledger.record("found", "a", Origin::Found, start);
        ledger.record("refreshed", "b", pulled(false), start);
        ledger.record("superseded", "c", pulled(true), start);
        ledger.record("used", "c", pulled(true), start);
        ledger.note_use("used", start + DAY);
        let expected = [("found", None), ("refreshed", None), ("superseded", Some(Vec::new()))];
        assert_eq!(ledger.unused(start + DAY, DAY), expected.map(|(id, ours)| (id.into(), ours)));
        assert_eq!(ledger.downloads().count(), 3);
    }
}

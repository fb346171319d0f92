//! Reads `image`, and the keys that only a container can use.

use berth_model::spec::{Container, Mount};

use super::Reader;
use crate::tree::{Node, Value};
use crate::values;

const MOUNT: &str = "{host: /data/models, path: /models}";

/// What a host process does without each of these keys.
const NEED_AN_IMAGE: [(&str, &str); 3] = [
    ("port", "a host process listens on $(PORT), which berth chooses"),
    ("cache", "a host process keeps its files on the host"),
    ("mounts", "a host process sees the host's folders"),
];

impl<'a> Reader<'a, '_> {
    pub(super) fn container(&mut self) -> Option<Container> {
        let Some(node) = self.find("image") else {
            for (key, reason) in NEED_AN_IMAGE {
                if self.find(key).is_some() {
                    self.refuse(key, &format!("{reason}: remove it, or add an image"));
                }
            }
            return None;
        };
        self.check_keys("image", node);
        let name = if matches!(node.value, Value::Map(_)) { "image.name" } else { "image" };
        Some(Container {
            image: self.required(name, "vllm/vllm-openai:v0.11.0", values::string),
            credentials: self.value("image.credentials", values::secret),
            port: self.value("port", values::port).unwrap_or(Container::default().port),
            cache: self.items("cache", "/root/.cache", |_, _, item| values::path(item)),
            mounts: self.items("mounts", MOUNT, Self::mount),
        })
    }

    fn mount(&mut self, place: &str, node: &'a Node) -> Result<Mount, String> {
        if !matches!(node.value, Value::Map(_)) {
            return Err(format!("write each mount like {MOUNT}"));
        }
        self.check_keys("mounts", node);
        Ok(self.within(place, node, |mount| {
            let host = mount.required("host", "/data/models", values::path);
            let path = mount.value("path", values::path).unwrap_or_else(|| host.clone());
            Mount { host, path, writable: mount.value("writable", values::switch) == Some(true) }
        }))
    }

    /// Empty if any item is refused, since rules name the others by their index.
    pub(super) fn items<T>(
        &mut self,
        path: &str,
        example: &str,
        read: impl Fn(&mut Self, &str, &'a Node) -> Result<T, String>,
    ) -> Vec<T> {
        let nodes = self.value(path, |node| values::list_like(example, node)).unwrap_or_default();
        let read_one = |(index, node)| {
            let place = format!("{path}.{index}");
            read(self, &place, node).map_err(|message| self.refuse(&place, &message)).ok()
        };
        let items: Vec<_> = nodes.iter().enumerate().filter_map(read_one).collect();
        if items.len() == nodes.len() { items } else { Vec::new() }
    }
}

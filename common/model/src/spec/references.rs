//! `$(NAME)` in a command or a variable, and its escape `$$(NAME)`.

/// Replaces each with what `value` gives for its name and for whether it is escaped. One that has
/// no value stays as it is. Values are not searched again.
pub fn expand_references(
    text: &str,
    mut value: impl FnMut(&str, bool) -> Option<String>,
) -> String {
    let mut parts = text.split("$(");
    let mut before = parts.next().unwrap_or_default();
    let mut expanded = String::from(before);
    for part in parts {
        let is_escaped = before.ends_with('$');
        match part.split_once(')').and_then(|(name, rest)| Some((value(name, is_escaped)?, rest))) {
            Some((value, rest)) => {
                expanded.truncate(expanded.len() - usize::from(is_escaped));
                expanded.extend([&value, rest]);
            }
            None => expanded.extend(["$(", part]),
        }
        before = part;
    }
    expanded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_names_are_replaced_and_only_once() {
        let value = |name: &str, is_escaped| {
            (name == "A").then(|| if is_escaped { "escaped" } else { "$(A)$" }.into())
        };
        for (text, expanded) in [
            ("$(A)$(A)", "$(A)$$(A)$"),
            ("x$$(A)y", "xescapedy"),
            ("$(B) $$(B) $$ $( $() $(A", "$(B) $$(B) $$ $( $() $(A"),
            ("$(echo $(A))", "$(echo $(A)$)"),
        ] {
            assert_eq!(expand_references(text, value), expanded);
        }
    }
}

//! Tokens, secrets and the record of who changed what.

use super::{Applying, AuditRecord, Automation, State, StoredSecret, Token};
use crate::access::{Role, Secret, TokenHash};
use crate::command::Rejection;
use crate::ids::{Key, Name};
use crate::limits::{AUDIT_RECORDS_KEPT, MAX_TOKENS};

impl State {
    pub(super) fn create_token(
        &mut self,
        hash: TokenHash,
        token: Token,
        entry: &mut Applying,
    ) -> Result<(), Rejection> {
        if self.tokens.values().any(|other| other.name == token.name) {
            return Err(Rejection::TokenExists(token.name));
        }
        if self.tokens.len() >= MAX_TOKENS {
            return Err(Rejection::TooManyTokens);
        }
        self.tokens.insert(hash, token);
        entry.touched.tokens = true;
        Ok(())
    }

    pub(super) fn revoke_token(
        &mut self,
        name: Name,
        entry: &mut Applying,
    ) -> Result<(), Rejection> {
        let found = self.tokens.iter().find(|(_, token)| token.name == name);
        let hash = *found.ok_or(Rejection::NoSuchToken(name))?.0;
        if !self
            .tokens
            .iter()
            .any(|(other, token)| *other != hash && token.grant.role == Role::Admin)
        {
            return Err(Rejection::LastAdminToken);
        }
        if self.automation == Automation::Restored {
            return Err(Rejection::NotResumed);
        }
        self.tokens.remove(&hash);
        entry.touched.tokens = true;
        Ok(())
    }

    /// A new value replaces the replicas that use it, as any other change of spec does.
    pub(super) fn set_secret(
        &mut self,
        key: Key,
        sealed: Option<Secret>,
        entry: &mut Applying,
    ) -> Result<(), Rejection> {
        let users = self.deployments.iter().filter(|(user, deployment)| {
            let mut used = deployment
                .named_templates()
                .flat_map(|id| self.template(id).model.secrets.values());
            user.project == key.project
                && deployment.phase.wants_replicas()
                && used.any(|name| *name == key.name)
        });
        let users: Vec<_> = users.map(|(user, _)| user.clone()).collect();
        match (sealed, users.first()) {
            (Some(sealed), _) => {
                self.secrets.insert(key, StoredSecret { sealed, set: entry.at });
                users.iter().for_each(|user| self.apply_again(user, entry));
            }
            (None, Some(user)) => return Err(Rejection::SecretInUse(user.clone())),
            (None, None) => drop(self.secrets.remove(&key).ok_or(Rejection::NoSuchSecret(key))?),
        }
        Ok(())
    }

    pub fn record_action(&mut self, record: AuditRecord) {
        self.audit.push_back(record);
        if self.audit.len() > AUDIT_RECORDS_KEPT {
            self.audit.pop_front();
        }
    }
}

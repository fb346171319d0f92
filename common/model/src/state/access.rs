//! Tokens, secrets and the record of who changed what.

use super::{Applying, AuditRecord, Automation, Deployment, State, StoredSecret, Token};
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

    /// A new value replaces the replicas that have it in a variable, as any other change of spec
    /// does. As a credential it is only sent to their hosts.
    pub(super) fn set_secret(
        &mut self,
        key: Key,
        sealed: Option<Secret>,
        entry: &mut Applying,
    ) -> Result<(), Rejection> {
        let readers: Vec<_> = self.readers_of(&key).map(|(user, _)| user.clone()).collect();
        let fetchers: Vec<_> = self.fetchers_with(&key).cloned().collect();
        let poller = self.pollers_with(&key).next().cloned();
        match (sealed, readers.first().or(fetchers.first()).or(poller.as_ref())) {
            (Some(sealed), _) => {
                self.secrets.insert(key, StoredSecret { sealed, set: entry.at });
                readers.iter().for_each(|user| self.apply_again(user, entry));
                for user in &fetchers {
                    self.touch_hosts_of(user, entry);
                    self.forget_setbacks(user, entry);
                }
            }
            (None, Some(user)) => return Err(Rejection::SecretInUse(user.clone())),
            (None, None) => drop(self.secrets.remove(&key).ok_or(Rejection::NoSuchSecret(key))?),
        }
        Ok(())
    }

    /// The deployments that have the secret in a variable.
    pub fn readers_of<'a>(
        &'a self,
        secret: &'a Key,
    ) -> impl Iterator<Item = (&'a Key, &'a Deployment)> {
        self.running_in(&secret.project).filter(|(_, deployment)| {
            let models = deployment.named_templates().map(|id| &self.template(id).model);
            models.flat_map(|model| model.secrets.values()).any(|name| *name == secret.name)
        })
    }

    /// The deployments whose image or artifacts are fetched with the secret.
    fn fetchers_with<'a>(&'a self, secret: &'a Key) -> impl Iterator<Item = &'a Key> {
        let users = self.running_in(&secret.project).filter(|(_, deployment)| {
            let assigned = self.replicas_of(deployment).filter(|replica| !replica.is_stopping());
            let templates = deployment.named_templates().chain(assigned.map(|it| it.template));
            let mut used = templates.flat_map(|id| self.template(id).model.credentials());
            used.any(|name| *name == secret.name)
        });
        users.map(|(key, _)| key)
    }

    /// The deployments whose metrics are read with the secret.
    fn pollers_with<'a>(&'a self, secret: &'a Key) -> impl Iterator<Item = &'a Key> {
        let users = self.running_in(&secret.project).filter(|(_, deployment)| {
            let versions = std::iter::once(&deployment.version).chain(deployment.fallback());
            versions.flat_map(|it| it.settings.credentials()).any(|name| *name == secret.name)
        });
        users.map(|(key, _)| key)
    }

    fn running_in<'a>(
        &'a self,
        project: &'a Name,
    ) -> impl Iterator<Item = (&'a Key, &'a Deployment)> {
        self.deployments_in(project).filter(|(_, it)| it.phase.wants_replicas())
    }

    pub fn record_action(&mut self, record: AuditRecord) {
        self.audit.push_back(record);
        if self.audit.len() > AUDIT_RECORDS_KEPT {
            self.audit.pop_front();
        }
    }
}

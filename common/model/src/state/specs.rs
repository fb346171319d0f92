//! What users do to deployments.

use std::sync::Arc;

use super::{
    Applying, Deployment, Endpoint, Past, Phase, State, StoredModel, StoredTemplate, Version,
};
use crate::command::{Applied, ApplyEffect, Rejection};
use crate::ids::{Key, Name, TemplateId};
use crate::spec::Spec;

impl State {
    pub(super) fn apply_specs(
        &mut self,
        project: &Name,
        specs: Vec<Spec>,
        entry: &mut Applying,
    ) -> Result<Vec<Applied>, Rejection> {
        for spec in &specs {
            if let Some(violation) = spec.violations().into_iter().next() {
                return Err(Rejection::Invalid(spec.name.clone(), violation));
            }
            let model = &spec.template.model;
            for name in
                model.secrets.values().chain(model.credentials()).chain(spec.settings.credentials())
            {
                let key = Key { project: project.clone(), name: name.clone() };
                if !self.secrets.contains_key(&key) {
                    return Err(Rejection::NoSuchSecret(key));
                }
            }
        }
        let apply = |spec: Spec| {
            let key = Key { project: project.clone(), name: spec.name.clone() };
            let effect = self.apply_spec(&key, spec, entry);
            Applied { effect, generation: self.deployments[&key].generation, name: key.name }
        };
        Ok(specs.into_iter().map(apply).collect())
    }

    /// Gives the deployment the current values of its secrets.
    pub(super) fn apply_again(&mut self, key: &Key, entry: &mut Applying) {
        let Version { template, settings } = self.deployments[key].version.clone();
        let spec =
            Spec { name: key.name.clone(), template: self.template(template).clone(), settings };
        let _ = self.apply_specs(&key.project, vec![spec], entry);
    }

    fn apply_spec(&mut self, key: &Key, spec: Spec, entry: &mut Applying) -> ApplyEffect {
        let before = self.deployments.get(key).cloned();
        let running = before.as_deref().filter(|before| before.phase.wants_replicas());
        self.models.insert(key.clone(), Arc::new(StoredModel(spec.template.model.clone())));
        let secrets = (spec.template.model.secrets.iter())
            .map(|(variable, name)| {
                (variable.clone(), self.secrets[&key.sibling(name)].sealed.clone())
            })
            .collect();
        let template = self.intern_template(
            before.as_deref(),
            StoredTemplate { template: spec.template, secrets },
        );
        let version = Version { template, settings: spec.settings };
        let effect = match running {
            None => ApplyEffect::Created,
            Some(running) if running.version.template != template => ApplyEffect::Replacing,
            Some(running) if running.version != version => ApplyEffect::Adjusted,
            Some(running) => {
                if let Phase::RolledBack(_) = running.phase {
                    self.deployment_mut(key).phase = Phase::Deployed;
                }
                self.forget_setbacks(key, entry);
                return ApplyEffect::Unchanged;
            }
        };
        let fallback = running.and_then(|running| match &running.phase {
            Phase::Deploying { fallback, .. } => fallback.clone(),
            _ => Some(running.version.clone().into()),
        });
        let mut deployment = Deployment {
            model: key.name.clone(),
            endpoint: key.name.clone(),
            generation: entry.index,
            phase: Phase::Deploying { since: entry.at, fallback },
            desired: running.map_or(0, |running| running.desired),
            resizes: running.map(|running| running.resizes.clone()).unwrap_or_default(),
            setbacks: Default::default(),
            replicas: before.as_ref().map(|before| before.replicas.clone()).unwrap_or_default(),
            past: self.past_that_holds(before.as_deref(), &version, entry),
            version,
        };
        deployment.keep_within_bounds(entry.at);
        if let Some(zero) = deployment.version.settings.scaling.at_zero()
            && deployment.desired == 0
        {
            // Only a replica that starts shows that a template works. A new secret is not worth one.
            if running
                .is_none_or(|it| self.template(it.version.template) != self.template(template))
            {
                deployment.resize(zero.initial, "a deploy starts it from zero", entry.at);
            } else {
                deployment.note_resize(0, "it was changed at zero".into(), entry.at);
            }
        }
        self.deployments.insert(key.clone(), Arc::new(deployment));
        let traffic = vec![(key.name.clone(), 100)];
        self.endpoints.insert(key.clone(), Arc::new(Endpoint { traffic }));
        self.touch_routes(key, entry);
        entry.touched.deployments.insert(key.clone());
        if let Some(before) = before {
            self.publish_settings(key, &before.version.settings, entry);
            self.drop_unused_templates(key, before.named_templates());
        }
        effect
    }

    /// The part of a deployment's past that also describes its `next` version.
    fn past_that_holds(
        &self,
        before: Option<&Deployment>,
        next: &Version,
        entry: &Applying,
    ) -> Past {
        let Some(before) = before.filter(|it| it.phase != Phase::Deleting && self.version >= 2)
        else {
            return Past::default();
        };
        let mut past = before.past.clone();
        let [old, new] = [&before.version, next].map(|version| {
            (
                &self.template(version.template).resources,
                &version.settings.scaling.utilization.metrics,
            )
        });
        if old != new {
            past.sized_since = entry.at;
        }
        past
    }

    /// Reuses the id of an equal template, so that going back to one keeps its replicas.
    fn intern_template(
        &mut self,
        owner: Option<&Deployment>,
        template: StoredTemplate,
    ) -> TemplateId {
        let mut known = owner.into_iter().flat_map(|owner| self.templates_in_use(owner));
        if let Some(id) = known.find(|id| *self.templates[id] == template) {
            return id;
        }
        drop(known);
        let id = TemplateId(self.serial);
        self.serial += 1;
        self.templates.insert(id, Arc::new(template));
        id
    }

    fn templates_in_use<'a>(&'a self, owner: &'a Deployment) -> impl Iterator<Item = TemplateId> {
        owner.named_templates().chain(self.replicas_of(owner).map(|replica| replica.template))
    }

    /// A template belongs to one deployment, so only that one is searched.
    pub(super) fn drop_unused_templates(
        &mut self,
        owner: &Key,
        candidates: impl Iterator<Item = TemplateId>,
    ) {
        for id in candidates {
            let owner = self.deployments.get(owner);
            if !owner.is_some_and(|owner| self.templates_in_use(owner).any(|used| used == id)) {
                self.templates.remove(&id);
            }
        }
    }

    pub(super) fn delete(&mut self, key: &Key, entry: &mut Applying) -> Result<(), Rejection> {
        let before = self.deployments.get(key).cloned();
        let before = before.ok_or_else(|| Rejection::NoSuchDeployment(key.clone()))?;
        self.touch_routes(key, entry);
        self.endpoints.remove(&key.sibling(&before.endpoint));
        self.models.remove(&key.sibling(&before.model));
        let deployment = self.deployment_mut(key);
        deployment.phase = Phase::Deleting;
        deployment.generation = entry.index;
        self.stop_all(key, "the deployment was deleted", entry);
        self.forget_if_deleted(key);
        self.drop_unused_templates(key, before.named_templates());
        entry.touched.deployments.insert(key.clone());
        Ok(())
    }

    pub(super) fn forget_if_deleted(&mut self, key: &Key) {
        let deployment = &self.deployments[key];
        if deployment.phase == Phase::Deleting && deployment.replicas.is_empty() {
            self.templates.remove(&deployment.version.template);
            self.deployments.remove(key);
        }
    }
}

impl Deployment {
    pub(super) fn named_templates(&self) -> impl Iterator<Item = TemplateId> + use<> {
        let fallback = self.fallback().map(|version| version.template);
        std::iter::once(self.version.template).chain(fallback)
    }
}

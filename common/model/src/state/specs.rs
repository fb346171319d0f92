//! What users do to deployments.

use std::sync::Arc;

use super::{
    Applying, Deployment, Ending, Endpoint, Origin, Past, Phase, State, StoredModel,
    StoredTemplate, Version,
};
use crate::command::{Applied, ApplyEffect, Rejection};
use crate::edit::Kind;
use crate::ids::{Key, Name, TemplateId};
use crate::json_inside::Json;
use crate::spec::Spec;
use crate::units::Timestamp;

impl State {
    pub(super) fn apply_specs(
        &mut self,
        project: &Name,
        specs: Vec<Spec>,
        entry: &mut Applying,
    ) -> Result<Vec<Applied>, Rejection> {
        let key_of = |spec: &Spec| Key { project: project.clone(), name: spec.name.clone() };
        for spec in &specs {
            self.check_spec(project, spec)?;
            self.require_free_for_spec(&key_of(spec))?;
        }
        let apply = |spec: Spec| {
            let key = key_of(&spec);
            let model = StoredModel::OfSpec(spec.template.model.clone().into());
            self.models.insert(key.clone(), Arc::new(Json(model)));
            let endpoint = Endpoint { traffic: vec![(key.name.clone(), 100)], details: Json(None) };
            self.endpoints.insert(key.clone(), Arc::new(endpoint));
            let effect = self.set_version(&key, spec, entry);
            if effect != ApplyEffect::Unchanged {
                // A mutation that was under way will never be in force.
                self.end_operation(&key, Ending::Cancelled, entry);
            }
            Applied { effect, generation: self.deployments[&key].generation, name: key.name }
        };
        Ok(specs.into_iter().map(apply).collect())
    }

    pub(super) fn check_spec(&self, project: &Name, spec: &Spec) -> Result<(), Rejection> {
        if let Some(violation) = spec.violations().into_iter().next() {
            return Err(Rejection::Invalid(spec.name.clone(), violation));
        }
        let model = &spec.template.model;
        (model.secrets.values().chain(model.credentials()).chain(spec.settings.credentials()))
            .map(|name| Key { project: project.clone(), name: name.clone() })
            .find(|key| !self.secrets.contains_key(key))
            .map_or(Ok(()), |key| Err(Rejection::NoSuchSecret(key)))
    }

    fn require_free_for_spec(&self, key: &Key) -> Result<(), Rejection> {
        let taken = [
            (Kind::Model, self.uploaded_model(key).is_ok()),
            (Kind::Job, self.jobs.contains_key(key)),
            (Kind::Endpoint, self.endpoint_details(key).is_ok()),
            (
                Kind::Deployment,
                self.deployments.get(key).is_some_and(|it| *it.origin != Origin::Spec),
            ),
        ];
        let taken = taken.into_iter().find(|(_, is_taken)| *is_taken);
        taken.map_or(Ok(()), |(kind, _)| Err(Rejection::NotOfSpec(kind, key.clone())))
    }

    /// Gives the deployment the current values of its secrets.
    pub(super) fn apply_again(&mut self, key: &Key, entry: &mut Applying) {
        let Version { template, settings } = self.deployments[key].version.clone();
        let spec =
            Spec { name: key.name.clone(), template: self.template(template).clone(), settings };
        if self.check_spec(&key.project, &spec).is_ok() {
            self.set_version(key, spec, entry);
        }
    }

    /// Makes the deployment, or starts to change it. `spec` has been checked.
    pub(super) fn set_version(
        &mut self,
        key: &Key,
        spec: Spec,
        entry: &mut Applying,
    ) -> ApplyEffect {
        let before = self.deployments.get(key).cloned();
        let running = before.as_deref().filter(|before| before.phase.wants_replicas());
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
        let now = if self.version >= 3 { entry.at } else { Timestamp::default() };
        let mut deployment = Deployment {
            created: running.map_or(now, |running| running.created),
            model: before.as_ref().map_or(&key.name, |before| &before.model).clone(),
            endpoint: before.as_ref().map_or(&key.name, |before| &before.endpoint).clone(),
            origin: before.as_ref().map(|before| before.origin.clone()).unwrap_or_default(),
            operation: before.as_ref().and_then(|before| before.operation),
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

    /// A spec's deployment takes its model and endpoint with it.
    pub(super) fn delete(&mut self, key: &Key, entry: &mut Applying) -> Result<(), Rejection> {
        let deployment =
            self.deployments.get(key).ok_or_else(|| Rejection::NoSuchDeployment(key.clone()))?;
        match (&deployment.phase, &*deployment.origin) {
            (Phase::Deleting, _) => {}
            (_, Origin::Deployed(_)) => self.undeploy(key, None, entry)?,
            (_, Origin::Job) => self.cancel_job(key, entry)?,
            (_, Origin::Spec) => {
                self.require_unused(key, None)?;
                self.endpoints.remove(key);
                self.models.remove(key);
                self.remove_deployment(key, "the deployment was deleted", entry);
            }
        }
        Ok(())
    }

    /// It is forgotten once its replicas are gone.
    pub(super) fn remove_deployment(&mut self, key: &Key, reason: &str, entry: &mut Applying) {
        self.touch_routes(key, entry);
        self.end_operation(key, Ending::Cancelled, entry);
        let deployment = self.deployment_mut(key);
        let templates = deployment.named_templates();
        deployment.phase = Phase::Deleting;
        deployment.generation = entry.index;
        self.stop_all(key, reason, entry);
        self.forget_if_deleted(key);
        self.drop_unused_templates(key, templates);
        entry.touched.deployments.insert(key.clone());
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

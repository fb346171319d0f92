//! A `MachineSpec`, and the size that it stands for.

use berth_model::hardware::GpuType;
use berth_model::machines::{MachineRequest, USUAL_MACHINE_TYPE, check_location};
use berth_model::spec::{GpuAmount, Resources};
use berth_model::state::State;

use super::values::{count, require, stated};
use super::violations;
use crate::error::{Error, Result};
use crate::names::Parent;
use crate::pb;
use crate::pb::reservation_affinity::Type as Reservation;

#[derive(Default)]
pub struct Machine {
    /// As it was given, with the default machine type filled in.
    pub spec: pb::MachineSpec,
    pub resources: Resources,
}

impl Machine {
    /// A field's path starts with `machineSpec`.
    pub fn of(state: &State, parent: &Parent, given: Option<&pb::MachineSpec>) -> Result<Self> {
        let mut spec = given.cloned().unwrap_or_default();
        spec.machine_type = stated(&spec.machine_type).unwrap_or(USUAL_MACHINE_TYPE).into();
        spec.reservation_affinity.iter().try_for_each(check_reservation)?;
        let accelerator = pb::AcceleratorType::try_from(spec.accelerator_type).map_err(|_| {
            Error::invalid("machineSpec.acceleratorType", "is not a type that berth knows")
        })?;
        let request = MachineRequest {
            machine_type: &spec.machine_type,
            accelerator: name_of(accelerator),
            count: count("machineSpec.acceleratorCount", spec.accelerator_count)?,
            partition: stated(&spec.gpu_partition_size),
        };
        let resources = state.machine_types.resources(request).map_err(violations::error)?;
        check_location(&resources, parent.location.as_str()).map_err(violations::error)?;
        Ok(Self { spec, resources })
    }

    /// The size that the cluster gives to those who state none.
    pub fn automatic(state: &State, parent: &Parent) -> Result<Self> {
        let machine_type = state.machine_types.automatic().into();
        Self::of(state, parent, Some(&pb::MachineSpec { machine_type, ..Default::default() }))
    }

    /// Also that of a machine type which has GPUs of its own.
    pub fn accelerator(&self) -> Option<&'static str> {
        name_of(self.spec.accelerator_type())
            .or(name_of(describe(&self.resources).accelerator_type()))
    }
}

fn name_of(accelerator: pb::AcceleratorType) -> Option<&'static str> {
    (accelerator != pb::AcceleratorType::Unspecified).then(|| accelerator.as_str_name())
}

fn check_reservation(affinity: &pb::ReservationAffinity) -> Result<()> {
    let kind = Reservation::try_from(affinity.reservation_affinity_type);
    let is_open = kind.is_ok_and(|kind| kind != Reservation::SpecificReservation);
    require(
        is_open && affinity.key.is_empty() && affinity.values.is_empty(),
        "machineSpec.reservationAffinity",
        "berth cannot keep a deployment to a reservation; use ANY_RESERVATION or NO_RESERVATION",
    )
}

/// As much of a spec's resources as Vertex AI has words for.
pub fn describe(resources: &Resources) -> pb::MachineSpec {
    let machine_type = resources.machine_type.as_ref().map(ToString::to_string).unwrap_or_default();
    let mut spec = pb::MachineSpec { machine_type, ..Default::default() };
    let Some(gpu) = &resources.gpu else { return spec };
    spec.set_accelerator_type(gpu.kind.as_ref().and_then(accelerator_of).unwrap_or_default());
    (spec.accelerator_count, spec.gpu_partition_size) = match &gpu.amount {
        GpuAmount::Whole(count) => (*count as i32, String::new()),
        GpuAmount::Mig(profile) => (1, profile.to_string()),
        GpuAmount::Share(_) => (1, String::new()),
    };
    spec
}

pub fn accelerator_of(kind: &GpuType) -> Option<pb::AcceleratorType> {
    let mut known =
        (1..=u8::MAX).filter_map(|it| pb::AcceleratorType::try_from(i32::from(it)).ok());
    known.find(|it| it.as_str_name().parse().as_ref() == Ok(kind))
}

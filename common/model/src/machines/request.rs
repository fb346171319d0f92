//! What one replica takes of a machine type.

use super::{Gpus, MachineType, MachineTypes, either};
use crate::hardware::{GpuType, MigProfile};
use crate::ids::Name;
use crate::spec::{GpuAmount, GpuRequest, Resources, Violation};
use crate::units::{Cpu, Memory};

const MACHINE: &[&str] = &["resources", "machineType"];
const TYPE: &[&str] = &["resources", "gpu", "type"];
const COUNT: &[&str] = &["resources", "gpu", "count"];
const MIG: &[&str] = &["resources", "gpu", "mig"];

/// As a user wrote it.
#[derive(Clone, Copy, Debug, Default)]
pub struct MachineRequest<'a> {
    pub machine_type: &'a str,
    pub accelerator: Option<&'a str>,
    /// By default all of a machine's own GPUs, or one that is optional.
    pub count: Option<u32>,
    pub partition: Option<&'a str>,
}

impl MachineTypes {
    /// A violation's path ends in `machineType`, `type`, `count` or `mig`.
    pub fn resources(&self, request: MachineRequest) -> Result<Resources, Violation> {
        let machine = self.find(request.machine_type).map_err(|why| wrong(MACHINE, why))?;
        let kind = request.accelerator.map(accelerator).transpose()?;
        let profile = request.partition.map(str::parse::<MigProfile>).transpose();
        let profile = profile.map_err(|why| wrong(MIG, why))?;
        let (gpu, (part, whole)) = machine.devices(kind, request.count, profile)?;
        let of = |total: u64| total * u64::from(part) / u64::from(whole);
        Ok(Resources {
            machine_type: Some(machine.name.clone()),
            cpu: Some(Cpu(of(machine.cpu.0).max(1))),
            memory: Some(Memory(of(machine.memory.0))),
            shared_memory: None,
            gpu,
        })
    }
}

impl MachineType {
    /// With the fraction of the machine that goes with them.
    fn devices(
        &self,
        kind: Option<GpuType>,
        count: Option<u32>,
        profile: Option<MigProfile>,
    ) -> Result<(Option<GpuRequest>, (u32, u32)), Violation> {
        let Self { name, gpus, .. } = self;
        let request =
            |kind: &GpuType, amount| Some(GpuRequest { kind: Some(kind.clone()), amount });
        match (gpus, kind, profile) {
            (Gpus::Fixed(own, _), Some(kind), _) if kind != *own => {
                Err(wrong(TYPE, format!("{name} has {own} GPUs, not {kind}")))
            }
            (Gpus::Fixed(own, cards), _, None) => match count.unwrap_or(*cards) {
                count if (1..=*cards).contains(&count) => {
                    Ok((request(own, GpuAmount::Whole(count)), (count, *cards)))
                }
                _ => Err(wrong(COUNT, format!("must be from 1 to {cards}: {name} has {gpus}"))),
            },
            (Gpus::Fixed(own, cards), _, Some(profile)) => {
                let slices = profile.compute_slices();
                match compute_slices(own) {
                    None => Err(no_partitions(name)),
                    Some(all) if slices > all => {
                        Err(wrong(MIG, format!("{own} has partitions of 1g to {all}g")))
                    }
                    Some(_) if count.is_some_and(|count| count != 1) => {
                        Err(wrong(COUNT, "must be 1, since a replica takes one MIG partition"))
                    }
                    Some(all) => Ok((request(own, GpuAmount::Mig(profile)), (slices, all * cards))),
                }
            }
            (_, _, Some(_)) => Err(no_partitions(name)),
            (_, None, None) if count.is_none() => Ok((None, (1, 1))),
            (Gpus::None, kind, None) => Err(wrong(
                if kind.is_some() { TYPE } else { COUNT },
                format!("{name} takes no GPUs; `berth machine-types --gpus` lists those that do"),
            )),
            (Gpus::Optional(choices), kind, None) => {
                let Some((kind, counts)) = kind.and_then(|it| choices.get_key_value(&it)) else {
                    let kinds = either(&Vec::from_iter(choices.keys()));
                    return Err(wrong(TYPE, format!("{name} takes GPUs of type {kinds}")));
                };
                match count.unwrap_or(1) {
                    count if counts.contains(&count) => {
                        Ok((request(kind, GpuAmount::Whole(count)), (1, 1)))
                    }
                    _ => Err(wrong(COUNT, format!("{name} takes {} {kind} GPUs", either(counts)))),
                }
            }
        }
    }
}

fn accelerator(text: &str) -> Result<GpuType, Violation> {
    let kind: GpuType = text.parse().map_err(|why| wrong(TYPE, why))?;
    match kind.as_str().contains("tpu") {
        true => Err(wrong(TYPE, format!("{kind} is a TPU; berth runs on NVIDIA GPUs only"))),
        false => Ok(kind),
    }
}

fn no_partitions(machine: &Name) -> Violation {
    wrong(MIG, format!("{machine} has no GPUs with MIG; the A2, A3, A4, A4X and G4 series do"))
}

fn wrong(path: &[&str], message: impl ToString) -> Violation {
    let path = path.iter().map(ToString::to_string).collect();
    Violation { path, message: message.to_string() }
}

/// Of a whole card, for the types that have MIG.
pub fn compute_slices(kind: &GpuType) -> Option<u32> {
    match kind.as_str().split('-').collect::<Vec<_>>()[..] {
        ["a30", ..] | ["rtx", "pro", "6000", ..] => Some(4),
        ["a100" | "a800" | "h100" | "h200" | "h800" | "h20" | "gh200", ..]
        | ["b200" | "gb200" | "b300" | "gb300", ..] => Some(7),
        _ => None,
    }
}

/// The lowest min that a deployment may have. A4X comes by the rack.
pub fn fewest_replicas(resources: &Resources) -> u32 {
    if is_of_series(resources, "a4x-") { 18 } else { 0 }
}

/// For an API in which a deployment has a location.
pub fn check_location(resources: &Resources, location: &str) -> Result<(), Violation> {
    let kind = resources.gpu.as_ref().and_then(|gpu| gpu.kind.as_ref()).map(GpuType::as_str);
    match location == "me-west1" && is_of_series(resources, "n1-") && kind != Some("t4") {
        true => {
            Err(wrong(MACHINE, "in me-west1 an N1 machine must have T4 GPUs: add them, or use E2"))
        }
        false => Ok(()),
    }
}

fn is_of_series(resources: &Resources, prefix: &str) -> bool {
    resources.machine_type.as_ref().is_some_and(|name| name.as_str().starts_with(prefix))
}

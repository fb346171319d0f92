//! A replica's utilization, from its supervisor's readings and its GPUs'.

use berth_gpu::Readings;
use berth_model::hardware::{Booking, Claim, Inventory, Part};
use berth_model::ids::ReplicaId;
use berth_model::report::ReplicaUse;
use berth_model::units::{Cpu, Load};
use berth_supervisor::protocol::Status;

/// A desktop or a driver's housekeeping keeps an idle card below this.
const WORKING: Load = Load::percent(5);

pub struct GpuUse<'a> {
    pub host: &'a Inventory,
    pub readings: &'a Readings,
}

impl GpuUse<'_> {
    pub fn of_replica(
        &self,
        id: &ReplicaId,
        booking: &Booking,
        asked: Cpu,
        status: &Status,
    ) -> ReplicaUse {
        let cpu = status.cpu.map(|used| Load::from_ratio(used.0 as f64 / asked.0 as f64));
        let duty = self.duty(id, booking);
        // A device that is not being read at all may well have a duty cycle, which is unknown.
        let is_read = |claim| {
            self.host.device_of(claim).is_some_and(|it| self.readings.usage.contains_key(it))
        };
        let on_read_part = booking.claims.iter().any(|it| it.part != Part::Whole && is_read(it));
        let gpu_from_requests = on_read_part && duty.is_none();
        // `busy` first appears a second after readiness. Until then duty may still show the loading.
        let gpu = if gpu_from_requests { status.busy } else { status.busy.and(duty) };
        let gpu_memory = self.readings.replicas.get(id).and_then(|own| own.memory);
        ReplicaUse {
            cpu,
            gpu,
            gpu_from_requests,
            gpu_memory,
            running: status.running,
            admitted: status.admitted,
        }
    }

    pub fn is_working(&self, id: &ReplicaId, booking: &Booking) -> bool {
        booking.claims.iter().any(|claim| self.duty_on(id, claim) >= Some(WORKING))
    }

    fn duty(&self, id: &ReplicaId, booking: &Booking) -> Option<Load> {
        let duties = booking.claims.iter().map(|claim| self.duty_on(id, claim));
        Load::mean(duties.collect::<Option<Vec<_>>>()?)
    }

    /// Of what it claims, so a replica that takes more than its share is above 100%.
    fn duty_on(&self, id: &ReplicaId, claim: &Claim) -> Option<Load> {
        let Part::Share(share) = claim.part else {
            return self.readings.usage.get(self.host.device_of(claim)?)?.duty;
        };
        let own = self.readings.replicas.get(id)?.duty?;
        Some(Load::from_ratio(f64::from(own.0) / f64::from(share.0)))
    }
}

#[cfg(test)]
mod tests {
    use berth_gpu::Steward;
    use berth_gpu::sim::{Machine, SimulatedGpus};
    use berth_model::hardware::Share;
    use berth_model::report::DeviceUse;
    use berth_model::units::{Cpu, Memory};

    use super::*;

    /// Of a replica on the first card, which has had a request in flight 70% of the time.
    fn measure(
        machine: Machine,
        part: impl Fn(&Inventory) -> Part,
        own: Option<DeviceUse>,
    ) -> (ReplicaUse, bool) {
        measure_with(Steward::observing(SimulatedGpus::from(machine)).read(), part, own)
    }

    fn measure_with(
        mut readings: Readings,
        part: impl Fn(&Inventory) -> Part,
        own: Option<DeviceUse>,
    ) -> (ReplicaUse, bool) {
        let id: ReplicaId = "m-1".parse().unwrap();
        readings.replicas.extend(own.map(|own| (id.clone(), own)));
        let host = Inventory {
            zone: "a".parse().unwrap(),
            address: "a.test".parse().unwrap(),
            cpu: Cpu::cores(1),
            memory: Memory::gib(1),
            gpus: readings.gpus.clone(),
            simulated: true,
            ports: 1,
            engine: Err("none".into()),
        };
        let claims = vec![Claim { gpu: host.gpus[0].uuid.clone(), part: part(&host) }];
        let booking = Booking { claims, ..Booking::default() };
        let status = Status { busy: Some(Load::percent(70)), ..Status::default() };
        let gpus = GpuUse { host: &host, readings: &readings };
        (gpus.of_replica(&id, &booking, booking.cpu, &status), gpus.is_working(&id, &booking))
    }

    #[test]
    fn a_shares_duty_is_its_own_processes_divided_by_its_share() {
        let machine = || Machine::of("l4", 1).with_load(0, Load::percent(95));
        let quarter = |_: &Inventory| Part::Share(Share(250));
        let own = |percent| {
            Some(DeviceUse { duty: Some(Load::percent(percent)), memory: Some(Memory::gib(2)) })
        };
        let (used, is_working) = measure(machine(), quarter, own(20));
        assert_eq!((used.gpu, used.gpu_from_requests), (Some(Load::percent(80)), false));
        assert_eq!((used.gpu_memory, is_working), (Some(Memory::gib(2)), true));
        assert!(!measure(machine(), quarter, own(0)).1, "only a neighbour works");
        let (unseen, _) = measure(machine(), quarter, None);
        assert_eq!((unseen.gpu, unseen.gpu_from_requests), (Some(Load::percent(70)), true));
    }

    fn first(host: &Inventory) -> Part {
        Part::Partition(host.gpus[0].partitions()[0].uuid.clone())
    }

    #[test]
    fn a_partitions_use_is_unknown_while_the_driver_gives_no_readings() {
        let machine = Machine::of("h100-80gb", 1).with_partitions(0, &[("1g.10gb", 0)]);
        let mut readings = Steward::observing(SimulatedGpus::from(machine)).read();
        readings.usage.clear();
        let (used, _) = measure_with(readings, first, None);
        assert_eq!((used.gpu, used.gpu_from_requests), (None, false));
    }

    #[test]
    fn a_partition_without_a_duty_cycle_goes_by_requests_and_never_reads_zero() {
        for (kind, percent, from_requests) in [("a100-80gb", 70, true), ("h100-80gb", 40, false)] {
            let mut machine = Machine::of(kind, 1).with_partitions(0, &[("1g.10gb", 0)]);
            machine.cards[0].instance_mut(1).unwrap().work.load = Load::percent(40);
            let (used, _) = measure(machine, first, None);
            assert_eq!(
                (used.gpu, used.gpu_from_requests),
                (Some(Load::percent(percent)), from_requests)
            );
        }
    }
}

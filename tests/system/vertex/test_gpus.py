"""Machine types with GPUs, and each metric, on one simulated a3-highgpu-8g and one host with L4s."""

from google.api_core import exceptions
from support import (
    CPU,
    DUTY,
    REQUESTS,
    deployed,
    deployments,
    refused,
    targets,
    until,
    upload,
)

SCRAPED = "prometheus.googleapis.com/vertex_"
H100 = {"machine_type": "a3-highgpu-8g", "accelerator_type": "NVIDIA_H100_80GB"}
L4 = {
    "machine_type": "g2-standard-4",
    "accelerator_type": "NVIDIA_L4",
    "accelerator_count": 1,
}


def replicas():
    return [it for each in deployments() for it in each["replicas"]]


def test_eight_replicas_share_one_host():
    endpoint = deployed(**H100, accelerator_count=1, min_replica_count=8)
    assert len({it["host"] for it in replicas()}) == 1
    assert len({device for it in replicas() for device in it["devices"]}) == 8
    env = endpoint.predict([1]).metadata["env"]
    assert env["AIP_MACHINE_TYPE"] == "a3-highgpu-8g"
    assert env["AIP_ACCELERATOR_TYPE"] == "NVIDIA_H100_80GB"


def test_a_machine_type_alone_means_all_its_gpus():
    deployed(machine_type="a3-highgpu-4g")
    assert [len(it["devices"]) for it in replicas()] == [4]


def test_replicas_take_partitions():
    partition = {"accelerator_count": 1, "gpu_partition_size": "1g.10gb"}
    endpoint = deployed(**H100, **partition, min_replica_count=2)
    assert [it["devices"][0][:4] for it in replicas()] == ["MIG-", "MIG-"]
    [it] = endpoint.list_models()
    assert it.dedicated_resources.machine_spec.gpu_partition_size == "1g.10gb"


def test_gpus_that_a_machine_type_lacks_are_refused():
    model = upload()
    for field, options in {
        "acceleratorCount": {**H100, "accelerator_count": 9},
        "acceleratorType": {**L4, "accelerator_type": "NVIDIA_TESLA_T4"},
        "gpuPartitionSize": {**L4, "gpu_partition_size": "1g.10gb"},
    }.items():
        with refused(exceptions.InvalidArgument, field):
            deployed(model, **options)


def test_each_metric_grows_its_deployment():
    model = upload()

    def scaling_on(option, name, target, machine):
        option = {f"autoscaling_target_{option}": target}
        endpoint = deployed(model, max_replica_count=2, **machine, **option)
        assert targets(endpoint.list_models()[0]) == {name: target}
        return endpoint

    gpu = {**H100, "accelerator_count": 1}
    cpu = scaling_on("cpu_utilization", CPU, 1, {})
    count = scaling_on("request_count_per_minute", REQUESTS, 2, {})
    duty = scaling_on("accelerator_duty_cycle", DUTY, 5, L4)
    dcgm = scaling_on("dcgm_fi_dev_gpu_util", f"{SCRAPED}dcgm_fi_dev_gpu_util", 5, gpu)
    for option in ["vllm_gpu_cache_usage_perc", "vllm_num_requests_waiting"]:
        scaling_on(option, SCRAPED + option, 5, gpu)

    def load_and_look():
        cpu.predict([1], {"spin": 0.1})
        count.predict([1])
        duty.predict([1], {"sleep": 0.5})
        dcgm.predict([1], {"sleep": 0.5})
        return [it["desired"] for it in deployments()] == [2] * 6

    until(load_and_look)

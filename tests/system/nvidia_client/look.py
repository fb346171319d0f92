"""Uses the NVML library on the search path through NVIDIA's own client.

`cards` prints what it reads, and `xid` the first card's next error, both as JSON.
`partition` gives the last card a partition, as an operator would.
"""

import json
import sys
import time
from collections.abc import Callable
from ctypes import byref, c_uint
from typing import Any

import pynvml as nvml  # type: ignore[import-not-found,import-untyped,unused-ignore]

Json = dict[str, Any]
ROOM = 64


def offered(ask: Callable[[int], Any], count: int) -> list[Any]:
    """The answers for the indexes that exist."""
    answers = []
    for index in range(count):
        try:
            answers.append(ask(index))
        except (
            nvml.NVMLError_NotSupported,
            nvml.NVMLError_NotFound,
            nvml.NVMLError_InvalidArgument,
        ):
            continue
    return answers


def listed(fill: Callable[..., Any], kind: Any, owner: Any, profile: int) -> list[Any]:
    items, count = (kind * ROOM)(), c_uint(ROOM)
    fill(owner, profile, items, byref(count))
    return list(items[: count.value])


def profiles(card: Any) -> list[Any]:
    return offered(
        lambda index: nvml.nvmlDeviceGetGpuInstanceProfileInfo(card, index),
        nvml.NVML_GPU_INSTANCE_PROFILE_COUNT,
    )


def placements(card: Any, profile: Any) -> list[Any]:
    fill = nvml.nvmlDeviceGetGpuInstancePossiblePlacements
    return listed(fill, nvml.c_nvmlGpuInstancePlacement_t, card, profile.id)


def compute_profiles(instance: Any) -> list[Any]:
    shared = nvml.NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED
    return offered(
        lambda index: nvml.nvmlGpuInstanceGetComputeInstanceProfileInfo(
            instance, index, shared, version=1
        ),
        nvml.NVML_COMPUTE_INSTANCE_PROFILE_COUNT,
    )


def duty(card: Any, instance_id: int) -> float | None:
    if not nvml.nvmlGpmQueryDeviceSupport(card).isSupportedDevice:
        return None
    request = nvml.c_nvmlGpmMetricsGet_t()
    request.version, request.numMetrics = nvml.NVML_GPM_METRICS_GET_VERSION, 1
    request.metrics[0].metricId = nvml.NVML_GPM_METRIC_GRAPHICS_UTIL
    samples = [nvml.nvmlGpmSampleAlloc(), nvml.nvmlGpmSampleAlloc()]
    for sample in samples:
        nvml.nvmlGpmMigSampleGet(card, instance_id, sample)
        time.sleep(0.15)  # GPM wants its samples 100 ms apart.
    request.sample1, request.sample2 = samples
    return float(nvml.nvmlGpmMetricsGet(request).metrics[0].value)


def capacity(device: Any) -> int:
    memory = nvml.nvmlDeviceGetMemoryInfo(device, version=nvml.nvmlMemory_v2)
    return int(memory.total - memory.reserved)


def partitions(card: Any) -> list[Json]:
    devices = offered(
        lambda index: nvml.nvmlDeviceGetMigDeviceHandleByIndex(card, index),
        nvml.nvmlDeviceGetMaxMigDeviceCount(card),
    )
    by_id = {nvml.nvmlDeviceGetGpuInstanceId(device): device for device in devices}
    found = []
    for profile in profiles(card):
        fill, kind = nvml.nvmlDeviceGetGpuInstances, nvml.c_nvmlGpuInstance_t
        for instance in listed(fill, kind, card, profile.id):
            info = nvml.nvmlGpuInstanceGetInfo(instance)
            fill, kind = (
                nvml.nvmlGpuInstanceGetComputeInstances,
                nvml.c_nvmlComputeInstance_t,
            )
            sm_count = sum(
                compute.multiprocessorCount
                * len(listed(fill, kind, instance, compute.id))
                for compute in compute_profiles(instance)
            )
            found.append(
                {
                    "uuid": nvml.nvmlDeviceGetUUID(by_id[info.id]),
                    "profile": profile.name.removeprefix("MIG "),
                    "start": info.placement.start,
                    "memory": capacity(by_id[info.id]),
                    "duty": duty(card, info.id),
                    "hasEverySm": sm_count == profile.multiprocessorCount,
                }
            )
    return sorted(found, key=lambda partition: partition["start"])


def shapes(card: Any) -> list[Json]:
    return [
        {
            "id": profile.id,
            "shape": {
                "profile": profile.name.removeprefix("MIG "),
                "memory": profile.memorySizeMB << 20,
                "size": placements(card, profile)[0].size,
                "starts": [placement.start for placement in placements(card, profile)],
                "most": profile.instanceCount,
            },
        }
        for profile in profiles(card)
    ]


def processes(card: Any) -> list[list[int]]:
    running = nvml.nvmlDeviceGetComputeRunningProcesses(card)
    samples = nvml.nvmlDeviceGetProcessUtilization(card, 0) if running else []
    busy = {sample.pid: sample.smUtil for sample in samples}
    return [[it.pid, it.usedGpuMemory, busy[it.pid]] for it in running]


def link(card: Any, other: Any) -> str:
    status = nvml.nvmlDeviceGetP2PStatus(card, other, nvml.NVML_P2P_CAPS_INDEX_NVLINK)
    if status == nvml.NVML_P2P_STATUS_OK:
        return "nvLink"
    return {
        nvml.NVML_TOPOLOGY_SINGLE: "oneSwitch",
        nvml.NVML_TOPOLOGY_NODE: "numaNode",
        nvml.NVML_TOPOLOGY_SYSTEM: "system",
    }[nvml.nvmlDeviceGetTopologyCommonAncestor(card, other)]


def describe(card: Any, first: Any) -> Json:
    fabric = nvml.c_nvmlGpuFabricInfo_v2_t()
    nvml.nvmlDeviceGetGpuFabricInfoV(card, byref(fabric))
    field = nvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION
    advice = nvml.nvmlDeviceGetFieldValues(card, [field])[0].value.uiVal
    return {
        "uuid": nvml.nvmlDeviceGetUUID(card),
        "memory": capacity(card),
        "profiles": shapes(card),
        "partitions": partitions(card),
        "processes": processes(card),
        "linkToFirst": None if card is first else link(card, first),
        "fabricReady": fabric.state == nvml.NVML_GPU_FABRIC_STATE_COMPLETED,
        "needsReset": advice == nvml.NVML_GPU_RECOVERY_ACTION_GPU_RESET,
    }


def partition(card: Any) -> None:
    nvml.nvmlDeviceSetMigMode(card, nvml.NVML_DEVICE_MIG_ENABLE)
    profile = profiles(card)[1]
    where = byref(placements(card, profile)[-1])
    instance = nvml.nvmlDeviceCreateGpuInstanceWithPlacement(card, profile.id, where)
    largest = compute_profiles(instance)[-1]
    nvml.nvmlGpuInstanceCreateComputeInstance(instance, largest.id)


def next_xid(card: Any) -> list[int]:
    events = nvml.nvmlEventSetCreate()
    nvml.nvmlDeviceRegisterEvents(card, nvml.nvmlEventTypeXidCriticalError, events)
    event = nvml.nvmlEventSetWait_v2(events, 60_000)
    return [event.eventData, event.gpuInstanceId, event.computeInstanceId]


def main() -> None:
    nvml.nvmlInit()
    indexes = range(nvml.nvmlDeviceGetCount())
    cards = [nvml.nvmlDeviceGetHandleByIndex(index) for index in indexes]
    match sys.argv[1]:
        case "partition":
            partition(cards[-1])
        case "xid":
            print(json.dumps(next_xid(cards[0])))
        case _:
            print(json.dumps([describe(card, cards[0]) for card in cards]))


if __name__ == "__main__":
    main()

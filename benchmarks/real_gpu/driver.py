"""The exporter on the first GPU, beside the driver's own samples and flags."""

import socket
import statistics
import subprocess
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from itertools import pairwise

import psutil
import pynvml
from prometheus_client.parser import text_string_to_metric_families

from joulewatch_exporter.sources.nvidia.calls import Calls
from joulewatch_exporter.sources.nvidia.device import Device, identify

FLAG_SECONDS = 0.02


class Exporter:
    def __init__(self, process, port):
        self.port, self.process = port, psutil.Process(process.pid)
        self.cpu_before, self.began = 0, 0

    def scrape(self):
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/metrics") as answer:
            families = text_string_to_metric_families(answer.read().decode())
        return {
            (sample.name, sample.labels.get("reason")): sample.value
            for family in families
            for sample in family.samples
            if sample.labels.get("gpu") == "0"
        }

    def cost(self):
        processes = [self.process, *self.process.children(recursive=True)]
        return sum(sum(p.cpu_times()[:2]) for p in processes), sum(p.memory_full_info().pss for p in processes) / 2**20


@contextmanager
def exporter():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    process = subprocess.Popen(["joulewatch", "exporter", f"--web.listen-address=127.0.0.1:{port}"])
    try:
        running = Exporter(process, port)
        for _ in range(100):
            with suppress(OSError):
                if running.scrape().get(("joulewatch_gpu_up", None)):
                    break
            time.sleep(0.2)
        yield running
    finally:
        process.terminate()
        process.wait()


def watch(gpu, stop, watts, capped):
    due = 0
    while not stop.wait(FLAG_SECONDS):
        reasons = pynvml.nvmlDeviceGetCurrentClocksEventReasons(gpu)
        capped.append((time.time(), bool(reasons & pynvml.nvmlClocksEventReasonSwPowerCap)))
        if time.time() > due:
            due = time.time() + 0.5
            samples = pynvml.nvmlDeviceGetSamples(gpu, pynvml.NVML_TOTAL_POWER_SAMPLES, 0)[1]
            watts.update({sample.timeStamp / 1e6: sample.sampleValue.uiVal / 1000 for sample in samples})


def integral(samples, start, end):
    return sum(value * (at - before) for (before, _), (at, value) in pairwise(sorted(samples)) if start < at <= end)


@contextmanager
def compared():
    """Over whatever runs inside, which should begin and end at rest."""
    pynvml.nvmlInit()
    gpu, stop, watts, capped = pynvml.nvmlDeviceGetHandleByIndex(0), threading.Event(), {}, []
    print(pynvml.nvmlDeviceGetName(gpu), "with driver", pynvml.nvmlSystemGetDriverVersion())
    thread = threading.Thread(target=watch, args=(gpu, stop, watts, capped), daemon=True)
    with exporter() as running:
        thread.start()
        start, before, (cpu_before, _) = time.time(), running.scrape(), running.cost()
        yield
        # Whole seconds apart, two scrapes find readings of the same age.
        time.sleep(2 - (time.time() - start) % 1)
        end, after, (cpu, mib) = time.time(), running.scrape(), running.cost()
        time.sleep(0.6)
        stop.set()
        thread.join()

    def rise(name, reason=None):
        return after[f"joulewatch_gpu_{name}", reason] - before[f"joulewatch_gpu_{name}", reason]

    spacing = statistics.median(later - earlier for earlier, later in pairwise(sorted(watts)))
    print(
        f"Over {end - start:.0f} s the exporter took {100 * (cpu - cpu_before) / (end - start):.2f}% and {mib:.0f} MiB"
    )
    print(
        f"Energy: {rise('energy_joules_total'):.0f} J served, {integral(watts.items(), start, end):.0f} J from the "
        f"driver's samples, {1000 * spacing:.0f} ms apart"
    )
    print(
        f"Power capping: {rise('throttle_seconds_total', 'sw_power_cap'):.1f} s served, "
        f"{integral(capped, start, end):.1f} s from the flag"
    )


def poll_cost():
    calls = Calls(pynvml.nvmlDeviceGetHandleByIndex(0))
    device, polls = Device(calls, identify(calls, 0, pynvml.nvmlSystemGetDriverVersion())), []
    for _ in range(12):
        time.sleep(0.25)
        began = time.perf_counter()
        device.report()
        polls.append(1000 * (time.perf_counter() - began))
    print(f"A poll takes {statistics.median(polls):.1f} ms, and at most {max(polls):.1f} ms")

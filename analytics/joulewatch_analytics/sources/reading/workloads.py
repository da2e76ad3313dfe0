"""The job that each pod is a part of: its PyTorchJob, JobSet, Deployment or the like, or what a label says."""

from collections.abc import Iterable

from joulewatch_analytics.sources.exporters.labels import first
from joulewatch_analytics.sources.exporters.table import Resource
from joulewatch_analytics.sources.reading.found import Found
from joulewatch_analytics.sources.reading.meaning import label_name
from joulewatch_analytics.sources.reading.sums import FORGET_SECONDS

# What these make runs apart, on each node or at each time.
NOT_JOBS = ("", "<none>", "DaemonSet", "Node", "CronJob")
# kube-state-metrics has been scraped within this time of a pod's start.
SETTLE_SECONDS = 120.0


class Workloads:
    def __init__(self, job_label: str) -> None:
        self._label = f"label_{label_name(job_label)}"
        self._makers: dict[Resource, Resource] = {}
        self._groups: dict[str, str] = {}
        self._nodes: dict[str, str] = {}
        self._gpu_nodes: dict[str, str] = {}
        self._seen: dict[str, tuple[float, float]] = {}
        self._swept = 0.0

    def meet(self, job_ids: Iterable[str], time: float) -> list[str]:
        """Returns the pods among them that are new enough to be asked about."""
        pods = [job_id for job_id in job_ids if "/" in job_id]
        new = [pod for pod in pods if self._seen.get(pod, (time, time))[1] - self._first(pod, time) < SETTLE_SECONDS]
        self._seen |= {pod: (self._first(pod, time), time) for pod in pods}
        if time - self._swept > FORGET_SECONDS:
            self._forget(time)
        return new

    def learn(self, infos: Found) -> None:
        for meaning in infos.meanings:
            resource, labels = meaning.track.member, meaning.labels
            assert isinstance(resource, Resource)
            kind, name = first(labels, "owner_kind", "created_by_kind"), first(labels, "owner_name", "created_by_name")
            if kind not in NOT_JOBS and labels.get("owner_is_controller") != "false":
                self._makers[resource] = Resource(kind, f"{resource.id.partition('/')[0]}/{name}")
            if labels.get(self._label):
                self.group(resource.id, labels[self._label])
            if meaning.row.metric == "kube_pod_info" and (node := first(labels, "exported_node", "node")):
                self._nodes[resource.id] = node

    def group(self, job_id: str, name: str) -> None:
        namespace, slash, _ = job_id.partition("/")
        self._groups[job_id] = f"{namespace}/{name}" if slash and job_id != name else name

    def job_of(self, job_id: str) -> str:
        if job_id in self._groups:
            return self._groups[job_id]
        maker = self._makers.get(Resource("Pod", job_id))
        return self._makers.get(maker, maker).id if maker else job_id

    def settle(self, pod: str, node: str) -> None:
        self._gpu_nodes[pod] = node

    def holds_gpus(self, pod: str) -> bool:
        return pod in self._gpu_nodes

    def node_of(self, pod: str) -> str:
        return self._gpu_nodes.get(pod) or self._nodes.get(pod, "")

    def _first(self, pod: str, time: float) -> float:
        return self._seen.get(pod, (time,))[0]

    def _forget(self, time: float) -> None:
        self._swept = time
        self._seen = {pod: seen for pod, seen in self._seen.items() if seen[1] > time - FORGET_SECONDS}
        pods = {Resource("Pod", pod) for pod in self._seen}
        wanted = pods | {self._makers.get(pod) for pod in pods}
        self._makers = {resource: maker for resource, maker in self._makers.items() if resource in wanted}
        self._groups = {pod: group for pod, group in self._groups.items() if pod in self._seen}
        self._gpu_nodes = {pod: node for pod, node in self._gpu_nodes.items() if pod in self._seen}
        self._nodes = {pod: node for pod, node in self._nodes.items() if pod in self._seen}

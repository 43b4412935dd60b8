"""The Ray that a sweep runs on: whether it can take the sweep, and how much of it at once."""

import secrets
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tcup.cluster.launcher_config import autoscaler_limits
from tcup.cluster.train_launcher import worker_bundle
from tcup.errors import InputError, TcupError
from tcup.execution import capacity
from tcup.execution.capacity import Node, Nodes, Requests
from tcup.record.locations import open_store
from tcup.record.store import Store
from tcup.spec.resources import Resources

_RECOUNT_SECONDS = 2
_REMIND_SECONDS = 60


class Cluster:
    def __init__(self, requests: Requests, scratch: Path, say: Callable[[str], None], embedded: bool) -> None:
        self.embedded = embedded
        """Whether it is the sweep's own Ray, on this machine."""
        self.scratch = scratch
        """A temporary folder on the driver's machine."""
        self.requests = requests
        self._say = say
        self._limits = None if embedded else autoscaler_limits()
        self._nodes: Nodes = Counter()
        self._recount_at = 0.0

    def slots(self) -> int:
        """How many jobs it can hold, of the stage that asks for least."""
        return max(self.room().values())

    def room(self) -> dict[str, int]:
        """How many jobs of each stage it can hold."""
        return capacity.room(self.requests, self._largest())

    def adopt(self, requests: Requests) -> bool:
        """Take these requests in place of its own, if every stage then fits."""
        if fits := all(capacity.stages_at_once(request, self._largest()) for request in requests.values()):
            self.requests = requests
        return fits

    def has_gpu(self) -> bool:
        return any(node.gpus for node in self._largest())

    def _largest(self) -> Nodes:
        """The nodes that it has now, or all that its autoscaler may add."""
        if time.monotonic() >= self._recount_at:
            self._recount_at = time.monotonic() + _RECOUNT_SECONDS
            self._nodes = _sizes(_live_nodes()) | (self._limits or Counter())
        return self._nodes

    def admit(self, store: Store, stopping: Callable[[], bool] = lambda: False) -> None:
        """Return once every stage fits and every node can use the store, or `stopping()` says so."""
        if self.embedded:
            return
        self._refuse_impossible()
        for stage, request in self.requests.items():
            self._wait_for_room(stage, request, stopping)
        self._recount_at = 0.0
        if not stopping():
            self._check_storage(store)

    def _refuse_impossible(self) -> None:
        nodes = _live_nodes()
        if self._limits is not None:
            most = _sizes(nodes) | self._limits
            offer = f"the autoscaler can provide at most {capacity.describe_nodes(most)}"
            capacity.refuse_misfits(self.requests, most, offer)
        elif len(nodes) > 1 and not any("ray.io/node-group" in node.get("Labels", {}) for node in nodes):
            # Started by hand: more nodes like these may join, but none of another kind.
            # KubeRay's groups are labelled, and may hold kinds that have no pod yet.
            sizes = _sizes(nodes)
            offer = f"no worker of that size fits the cluster's {capacity.describe_nodes(sizes)}"
            capacity.refuse_misfits(self.requests, Counter(dict.fromkeys(sizes, 1 << 20)), offer)

    def _wait_for_room(self, stage: str, request: Resources, stopping: Callable[[], bool]) -> None:
        def has_room() -> bool:
            return capacity.stages_at_once(request, _sizes(_live_nodes())) > 0

        if has_room():
            return
        # An autoscaler starts nodes only for a demand that it can see.
        demand = ray.util.placement_group([worker_bundle(request)] * request.workers)
        source = "the autoscaler" if self._limits else "an autoscaler, or `ray start` on another machine,"
        remind_at = 0.0
        try:
            while not has_room() and not stopping():
                if time.monotonic() >= remind_at:
                    remind_at = time.monotonic() + _REMIND_SECONDS
                    present = capacity.describe_nodes(_sizes(_live_nodes()))
                    self._say(
                        f"Waiting for {source} to add nodes: stage {stage!r} needs "
                        f"{capacity.describe(request)}, and the cluster has {present}."
                    )
                time.sleep(0.5)
        finally:
            ray.util.remove_placement_group(demand)

    def _check_storage(self, store: Store) -> None:
        """Each node that may get work reads a file that the driver wrote, and writes an answer back."""
        here = ray.get_runtime_context().get_node_id()
        nodes = [
            node
            for node in _live_nodes()
            if node["NodeID"] != here
            and any(Node.from_ray(node["Resources"]).workers(request) for request in self.requests.values())
        ]
        if not nodes:
            return
        name = f".storage-check-{secrets.token_hex(8)}"
        store.write(f"{name}/driver", b"Can you read this?")
        try:
            answer = ray.remote(num_cpus=0, max_retries=0)(_answer)
            calls = [
                answer.options(
                    scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
                ).remote(store.location, name, node["NodeID"])
                for node in nodes
            ]
            for node, call in zip(nodes, calls, strict=True):
                try:
                    ray.get(call)
                except ray.exceptions.RayTaskError as error:
                    raise _unusable(store.location, node, error.cause) from None
                except ray.exceptions.RayError as error:  # no matter, if the node has just been lost
                    if node["NodeID"] in {other["NodeID"] for other in _live_nodes()}:
                        raise _unusable(store.location, node, error) from None
        finally:
            store.delete(name)


def _unusable(folder: str, node: dict[str, Any], cause: BaseException) -> InputError:
    where = f"the node {node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
    if isinstance(cause, OSError | TcupError):
        return InputError(
            f"--out {folder}: {where} cannot use this folder ({cause}); a sweep on several nodes needs "
            "a file system that they all mount at the same path, or an s3:// URI that they can all write to"
        )
    return InputError(f"{where} cannot run tcup; is it installed there? ({cause})")


def _answer(location: str, folder: str, name: str) -> None:
    store = open_store(location)
    if store.read(f"{folder}/driver") is None:
        raise FileNotFoundError("it does not see a file that the driver has just written")
    store.write(f"{folder}/{name}", b"Yes.")


def _live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _sizes(nodes: list[dict[str, Any]]) -> Nodes:
    return Counter(Node.from_ray(node["Resources"]) for node in nodes)

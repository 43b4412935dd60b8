"""The Ray that a sweep runs on: whether it can take the sweep, and how much of it at once."""

import secrets
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tcup.cluster.deaths import Lifeline, RayDied
from tcup.cluster.launcher_config import autoscaler_limits
from tcup.cluster.ray_internals import HEAD_RESOURCE, live_nodes
from tcup.cluster.train import worker_bundle
from tcup.errors import InputError, TcupError
from tcup.execution import capacity
from tcup.execution.capacity import Node, Nodes, Requests
from tcup.spec.options import Resources
from tcup.spec.spec import Spec
from tcup.storage import outages
from tcup.storage.locations import open_store
from tcup.storage.stores import Store

_RECOUNT_SECONDS = 2
_ANSWER_SECONDS = 5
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
        self._nodes = live_nodes()
        self._recount_at = self._remind_at = 0.0
        context = ray.get_runtime_context()
        self._here = context.get_node_id()
        host, _, port = context.gcs_address.rpartition(":")
        self._lifelines = [Lifeline("GCS server", host.strip("[]"), int(port))] + [
            Lifeline("raylet", node["NodeManagerAddress"], node["NodeManagerPort"])
            for node in self._nodes
            if node["NodeID"] == self._here
        ]

    def close(self) -> None:
        for lifeline in self._lifelines:
            lifeline.close()

    def check(self) -> None:
        """Raise RayDied if it has. This is cheap, and belongs before whatever calls Ray."""
        self._check_lifelines()
        if time.monotonic() >= self._recount_at:
            self.recount()

    def _check_lifelines(self) -> None:
        for lifeline in self._lifelines:
            lifeline.check()

    def recount(self) -> None:
        self._check_lifelines()
        try:
            self._nodes = live_nodes(_ANSWER_SECONDS)
        except ray.exceptions.RpcError:  # The GCS has died, or is only slow and the last count stands.
            self._check_lifelines()
        self._recount_at = time.monotonic() + _RECOUNT_SECONDS
        if not any(node["NodeID"] == self._here for node in self._nodes):
            raise RayDied("Ray's raylet on this machine has died")
        if not any(HEAD_RESOURCE in node["Resources"] for node in self._nodes):
            raise RayDied("Ray's head node has died")

    def say_if_waiting(self) -> None:
        """Now and then, while the present nodes cannot hold a stage: at the start, or after some are lost."""
        self.check()
        present = _sizes(self._nodes)
        misfits = [
            stage for stage, each in self.requests.items() if not capacity.stages_at_once(each, present)
        ]
        if misfits and time.monotonic() >= self._remind_at:
            self._remind_at = time.monotonic() + _REMIND_SECONDS
            source = "the autoscaler" if self._limits else "an autoscaler, or `ray start` on another machine,"
            self._say(
                f"Waiting for {source} to add nodes: stage {misfits[0]!r} needs "
                f"{capacity.describe(self.requests[misfits[0]])}, and the cluster has "
                f"{capacity.describe_nodes(present)}."
            )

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
        self.check()
        return _sizes(self._nodes) | (self._limits or Counter())

    def admit(self, store: Store, stopping: Callable[[], bool] = lambda: False) -> None:
        """Return once every stage fits and every node can use the store, or `stopping()` says so."""
        if self.embedded:
            return
        self._refuse_impossible()
        for request in self.requests.values():
            self._wait_for_room(request, stopping)
        if not stopping():
            self._check_storage(store)

    def _refuse_impossible(self) -> None:
        nodes = self._nodes
        if self._limits is not None:
            most = _sizes(nodes) | self._limits
            offer = f"the autoscaler can provide at most {capacity.describe_nodes(most)}"
            capacity.refuse_misfits(self.requests, most, offer)
        elif len(nodes) > 1 and not _is_kuberay(nodes):
            # Started by hand: more nodes like these may join, but none of another kind.
            sizes = _sizes(nodes)
            offer = f"no worker of that size fits the cluster's {capacity.describe_nodes(sizes)}"
            capacity.refuse_misfits(self.requests, Counter(dict.fromkeys(sizes, 1 << 20)), offer)

    def _wait_for_room(self, request: Resources, stopping: Callable[[], bool]) -> None:
        if capacity.stages_at_once(request, _sizes(self._nodes)):
            return
        # An autoscaler starts nodes only for a demand that it can see.
        demand = ray.util.placement_group([worker_bundle(request)] * request.workers)
        while not capacity.stages_at_once(request, _sizes(self._nodes)) and not stopping():
            time.sleep(0.5)
            self.say_if_waiting()
        ray.util.remove_placement_group(demand)

    def _check_storage(self, store: Store) -> None:
        """Each node that may get work reads a file that the driver wrote, and writes an answer back."""
        nodes = [
            node
            for node in self._nodes
            if node["NodeID"] != self._here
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
                while not ray.wait([call], timeout=0.5)[0]:
                    self.check()
                try:
                    ray.get(call)
                except ray.exceptions.RayTaskError as error:
                    raise _unusable(store.location, node, error.cause) from None
                except ray.exceptions.RayError as error:  # no matter, if the node has just been lost
                    self.recount()
                    if node["NodeID"] in {other["NodeID"] for other in self._nodes}:
                        raise _unusable(store.location, node, error) from None
        finally:
            store.delete(name)


def check_present_nodes(spec: Spec) -> None:
    """For a Ray that the caller is connected to. Only an autoscaler is trusted to add to it."""
    nodes = live_nodes()
    if nodes and autoscaler_limits() is None and not _is_kuberay(nodes):
        sizes = _sizes(nodes)
        offer = (
            f"the Ray that this process is connected to has {capacity.describe_nodes(sizes)}; "
            "ask for less, or pass address='auto' to wait for more nodes"
        )
        capacity.refuse_misfits(
            spec.placed(lambda: any(n.gpus for n in sizes)).stage_resources(), sizes, offer
        )


def _is_kuberay(nodes: list[dict[str, Any]]) -> bool:
    """Its groups are labelled, and may hold kinds of node that have no pod yet."""
    return any("ray.io/node-group" in node.get("Labels", {}) for node in nodes)


def _unusable(folder: str, node: dict[str, Any], cause: BaseException) -> InputError:
    where = f"the node {node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
    if isinstance(cause, OSError | TcupError):
        return InputError(
            f"--out {folder}: {where} cannot use this folder ({cause}); a sweep on several nodes needs "
            "a file system that they all mount at the same path, or an s3:// URI that they can all write to"
        )
    return InputError(f"{where} cannot run tcup; is it installed there? ({cause})")


def _answer(location: str, folder: str, name: str) -> None:
    outages.expect(location)
    store = open_store(location)
    if store.read(f"{folder}/driver") is None:
        raise FileNotFoundError("it does not see a file that the driver has just written")
    store.write(f"{folder}/{name}", b"Yes.")


def _sizes(nodes: list[dict[str, Any]]) -> Nodes:
    return Counter(Node.from_ray(node["Resources"]) for node in nodes)

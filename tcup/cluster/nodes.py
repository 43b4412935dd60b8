"""The nodes of the Ray that a sweep runs on: what fits on them, and whether Ray is still alive."""

import logging
import socket
import time
from collections import Counter
from typing import Any

import ray

from tcup.cluster.launcher_config import autoscaler_limits
from tcup.execution import capacity
from tcup.execution.capacity import Node, Nodes, Requests
from tcup.spec.spec import Spec

logger = logging.getLogger(__name__)

_RECOUNT_SECONDS = 2
_REMIND_SECONDS = 60
_CONNECT_SECONDS = 20


class RayDied(BaseException):
    """It is no Exception, because Tune answers one by tidying up, for which it would wait on the dead Ray."""


class HealthCheck:
    """An idle connection to one of Ray's servers, which tells when that has died.

    Ray itself cannot be asked: without its raylet it waits for ever, and without its GCS a call blocks for a
    minute and then ends the caller's process.
    """

    def __init__(self, name: str, host: str, port: int) -> None:
        self._name, self._address = name, (host, port)
        self._socket: socket.socket | None = None

    def check(self) -> None:
        try:
            while self._socket and self._socket.recv(4096):  # gRPC sends a greeting
                pass
        except BlockingIOError:
            return
        except OSError:
            pass
        self.close()  # A live server also hangs up on an idle caller, after two minutes.
        try:
            self._socket = socket.create_connection(self._address, _CONNECT_SECONDS)
        except OSError:
            raise RayDied(f"Ray's {self._name} on {self._address[0]} has died") from None
        self._socket.setblocking(False)

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None


class Cluster:
    def __init__(self, is_private: bool) -> None:
        self._is_private = is_private
        self._limits = None if is_private else autoscaler_limits()
        self._nodes = _live_nodes()
        self._recount_at = self._remind_at = 0.0
        context = ray.get_runtime_context()
        here = self._nodes[context.get_node_id()]
        self.driver_resource = f"node:{here['NodeManagerAddress']}"
        """Only the driver's node has it."""
        host, _, port = context.gcs_address.rpartition(":")
        self._checks = [
            HealthCheck("GCS server", host.strip("[]"), int(port)),
            HealthCheck("raylet", here["NodeManagerAddress"], here["NodeManagerPort"]),
        ]

    def close(self) -> None:
        for each in self._checks:
            each.close()

    def check(self) -> None:
        """Raise RayDied if it has. This is cheap, and belongs before whatever calls Ray."""
        for each in self._checks:
            each.check()
        if not self._is_private and time.monotonic() >= self._recount_at:
            before, self._nodes = self._nodes, _live_nodes()
            self._recount_at = time.monotonic() + _RECOUNT_SECONDS
            for gone in before.keys() - self._nodes.keys():
                name, left = before[gone]["NodeManagerHostname"], capacity.describe_nodes(_sizes(self._nodes))
                logger.info("The node %s has left the cluster, which now has %s.", name, left)

    def largest(self) -> Nodes:
        """The nodes that it has now, or all that its autoscaler may add."""
        return _sizes(self._nodes) | (self._limits or Counter())

    def requests(self, spec: Spec) -> Requests:
        """`gpus: auto` takes cards as soon as every stage would fit with them."""
        on_cards = spec.placed(lambda: True).stage_resources()
        if all(capacity.stages_at_once(request, self.largest()) for request in on_cards.values()):
            return on_cards
        return spec.placed(lambda: False).stage_resources()

    def refuse_impossible(self, requests: Requests) -> None:
        sizes = _sizes(self._nodes)
        if self._limits is not None:
            offer = f"the autoscaler can provide at most {capacity.describe_nodes(self.largest())}"
            capacity.refuse_misfits(requests, self.largest(), offer)
        elif len(self._nodes) > 1 and not _is_kuberay(self._nodes):
            # Started by hand: more nodes like these may join, but none of another kind.
            offer = f"no worker of that size fits the cluster's {capacity.describe_nodes(sizes)}"
            capacity.refuse_misfits(requests, Counter(dict.fromkeys(sizes, 1 << 20)), offer)

    def mention_waiting(self, requests: Requests) -> None:
        """Now and then, while the present nodes cannot hold a stage: at the start, or after some are lost."""
        present = _sizes(self._nodes)
        misfits = [stage for stage, each in requests.items() if not capacity.stages_at_once(each, present)]
        if misfits and time.monotonic() >= self._remind_at:
            self._remind_at = time.monotonic() + _REMIND_SECONDS
            # A warning, so that a wait does not pass for a hang in a program that shows no other messages.
            logger.warning(
                "waiting for %s to add nodes: stage %r needs %s, and the cluster has %s",
                "the autoscaler" if self._limits else "an autoscaler, or `ray start` on another machine,",
                misfits[0],
                capacity.describe(requests[misfits[0]]),
                capacity.describe_nodes(present),
            )


def check_present_nodes(spec: Spec) -> None:
    """For a Ray that the caller is connected to. Only an autoscaler is trusted to add to it."""
    nodes = _live_nodes()
    if autoscaler_limits() is None and not _is_kuberay(nodes):
        sizes = _sizes(nodes)
        offer = (
            f"the Ray that this process is connected to has {capacity.describe_nodes(sizes)}; "
            "ask for less, or pass address='auto' to wait for more nodes"
        )
        requests = spec.placed(lambda: any(node.gpus for node in sizes)).stage_resources()
        capacity.refuse_misfits(requests, sizes, offer)


def _live_nodes() -> dict[str, dict[str, Any]]:
    return {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}


def _is_kuberay(nodes: dict[str, dict[str, Any]]) -> bool:
    """Its groups are labelled, and may hold kinds of node that have no pod yet."""
    return any("ray.io/node-group" in node.get("Labels", {}) for node in nodes.values())


def _sizes(nodes: dict[str, dict[str, Any]]) -> Nodes:
    return Counter(Node.from_ray(node["Resources"]) for node in nodes.values())

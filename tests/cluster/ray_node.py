"""Runs one Ray node on loopback: `ray_node.py PORT` for a worker, `ray_node.py PORT JOB_PORT` for the head.

`ray start` would look up the machine's outside address, and its dashboard has a dozen processes of which
a job needs two. A head whose JOB_PORT is 0 has no dashboard, and does work. NODE_ADDRESS and HEAD_ADDRESS
replace loopback.
"""

import os
import signal
import sys

from ray._private import services, utils
from ray._private.node import Node
from ray._private.parameter import RayParams

from tcup.cluster.ray_internals import PATIENCE

start_process = services.start_ray_process


def start_with_jobs_only(command, kind, **options):
    return start_process(
        [*command, *(["--modules-to-load=JobHead,NodeHead"] if kind == "dashboard" else [])], kind, **options
    )


port, *job_port = map(int, sys.argv[1:])
here, head = (os.environ.get(f"{name}_ADDRESS", "127.0.0.1") for name in ("NODE", "HEAD"))
if job_port == [0]:
    Node.start_api_server = lambda *_, **__: None
    utils.get_dashboard_dependency_error = ImportError
    role = {"num_cpus": 1, "gcs_server_port": port, "_system_config": dict(PATIENCE)}
elif job_port:
    services.start_ray_process = start_with_jobs_only
    role = {"num_cpus": 0, "gcs_server_port": port, "dashboard_port": job_port[0], "include_dashboard": True}
    role["_system_config"] = dict(PATIENCE)
else:
    utils.get_dashboard_dependency_error = ImportError  # for the small agent
    role = {"num_cpus": 1, "num_gpus": 1, "gcs_address": f"{head}:{port}"}
shared = {"node_ip_address": here, "dashboard_host": "127.0.0.1"}
node = Node(RayParams(**role, **shared, object_store_memory=10**8, no_monitor=True), head=bool(job_port))
# Without this file a job joins whichever Ray it finds among the machine's processes.
utils.write_ray_address(node.gcs_address, None)
print("The node is up.", flush=True)
signal.pause()

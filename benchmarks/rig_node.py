"""One more Ray node on 127.0.0.1, made as `ray.cluster_utils` makes them, in a process of its own.

`ray start --address` joins only a cluster whose nodes listen on the machine's network address.
"""

import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

address, cpus, folder = sys.argv[1:]
parameters = RayParams(
    gcs_address=address,
    node_ip_address="127.0.0.1",
    num_cpus=int(cpus),
    num_gpus=0,
    temp_dir=folder,
    object_store_memory=200_000_000,
    min_worker_port=0,
    max_worker_port=0,
    dashboard_agent_listen_port=0,
)
node = Node(parameters, head=False)
print("Ray runtime started", flush=True)
signal.pause()

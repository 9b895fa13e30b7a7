"""This module finds which machines train together, and which of them is the local one."""

import json
import os
import socket
from collections.abc import Sequence
from typing import NamedTuple

from captions.errors import InputError

_ROLES = ("chief", "master", "worker")  # in TF_CONFIG's order of rank


class Members(NamedTuple):
    addresses: list[str]  # the chief first
    place: int  # this machine's index in `addresses`

    def as_tf_config(self) -> str:
        task = {"type": "worker", "index": self.place}
        return json.dumps({"cluster": {"worker": self.addresses}, "task": task})


def find(machines: Sequence[str]) -> Members | None:
    if len(machines) > 1:
        ours = [n for n, address in enumerate(machines) if _is_here(address.rpartition(":")[0])]
        if len(ours) != 1:
            raise InputError(
                f"The `machines` setting lists this machine ({socket.gethostname()}) {len(ours)} "
                "times, but must list it once. For several processes on one machine, use "
                "TF_CONFIG."
            )
        return Members(list(machines), ours[0])
    try:
        given = {} if machines else json.loads(os.environ.get("TF_CONFIG") or "{}")
        cluster = given.get("cluster", {})
        tasks = [(role, n) for role in _ROLES for n in range(len(cluster.get(role, ())))]
        if len(tasks) < 2:
            return None
        place = tasks.index((given["task"]["type"], int(given["task"]["index"])))
        return Members([cluster[role][n] for role, n in tasks], place)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"TF_CONFIG does not name this task as a chief or worker of its cluster: {error}."
        ) from None


def _is_here(host: str) -> bool:
    if host.partition(".")[0] == socket.gethostname().partition(".")[0]:
        return True  # a pod's name reaches DNS only some time after it starts
    try:
        with socket.socket() as probe:
            probe.bind((host, 0))
    except OSError:
        return False
    return True

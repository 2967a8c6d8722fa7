"""Reading offline W&B runs back. A run file is a LevelDB log of protobuf records."""

import json
import struct
from dataclasses import dataclass

from wandb.proto.wandb_internal_pb2 import Record

BLOCK, HEADER = 32768, 7
ENDS_A_RECORD = (1, 4)  # a whole record, or the last of its fragments


@dataclass
class Run:
    id: str
    name: str
    group: str
    config: dict
    history: list
    summary: dict
    exit_code: int


def _records(data):
    fragments = []
    for start in range(0, len(data), BLOCK):
        block = data[start : start + BLOCK][HEADER if start == 0 else 0 :]
        while len(block) >= HEADER:
            _, size, kind = struct.unpack_from("<IHB", block)
            fragments.append(block[HEADER : HEADER + size])
            block = block[HEADER + size :]
            if kind in ENDS_A_RECORD:
                yield Record.FromString(b"".join(fragments))
                fragments = []


def _values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def runs_in(folder):
    runs = []
    for file in sorted(folder.glob("wandb/offline-run-*/run-*.wandb")):
        kinds = {}
        for record in _records(file.read_bytes()):
            kind = record.WhichOneof("record_type")
            kinds.setdefault(kind, []).append(getattr(record, kind))
        run = Run(
            id=kinds["run"][0].run_id,
            name=kinds["run"][0].display_name,
            group=kinds["run"][0].run_group,
            config=_values(kinds["run"][0].config.update),
            history=[_values(row.item) for row in kinds.get("history", [])],
            summary=_values(item for part in kinds.get("summary", []) for item in part.update),
            exit_code=kinds["exit"][-1].exit_code,
        )
        runs.append(run)
    return runs

"""Deciding what a run has to do, from listings alone wherever they are enough."""

import gzip
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from pipelines import storage
from pipelines.catalog import records
from pipelines.catalog.manifest import ManifestRow
from pipelines.catalog.records import Order, Record
from pipelines.errors import one_line
from pipelines.storage.stamps import Stamps
from pipelines.utils.threads import map_in_threads

# Copies of the records in one file, to save reading each. Records never change, so it is never wrong.
_INDEX = "index.gz"


@dataclass(frozen=True)
class CatalogPlan:
    """Each is by id."""

    todo: dict[str, str]
    """Why."""
    done: dict[str, Record]
    failed: dict[str, str]
    to_read: set[str]
    """Rows whose inputs must be read: to see if they changed, or because version 1 kept no digests."""

    def give_up(self, id: str, error: str) -> None:
        del self.todo[id]
        self.to_read.discard(id)
        self.failed[id] = error


def make_plan(
    items: Sequence[ManifestRow],
    folder: str,
    model: str,
    redo_stale: bool,
    run: float,
    time_limit: float | None = None,
) -> CatalogPlan:
    # Outputs are listed before records, which are written before them.
    locations = (records.output_location(folder, item.id) for item in items)
    outputs = Stamps(locations, trust_listings=True, time_limit=time_limit)
    known = _known_records(folder, {item.id for item in items})
    inputs = (location for item in items for location in item.inputs if not item.problem)
    stamps = Stamps(inputs, time_limit=time_limit)
    plan = CatalogPlan({}, {}, {}, set())

    def decide(item: ManifestRow, present: list[Record]) -> None:
        order = Order(item, stamps, model, redo_stale, run)
        if record := order.met_by(present):
            plan.done[item.id] = replace(record, strip="")
            if not record.contents:
                plan.to_read.add(item.id)
        elif present and (conflict := order.conflict(present[0])):
            plan.failed[item.id] = conflict
        elif records.PERHAPS_TOUCHED in map(order.objection, present):
            plan.todo[item.id] = records.PERHAPS_TOUCHED
            plan.to_read.add(item.id)
        elif present:
            plan.todo[item.id] = str(order.objection(present[0]))
        else:
            plan.todo[item.id] = "its output is gone" if item.id in known else "new"

    def look_closer(item: ManifestRow) -> None:
        try:
            decide(item, records.records_of_output(folder, item.id))
        except Exception as error:  # each storage client has errors of its own
            plan.failed[item.id] = one_line(error)

    unclear = []
    for item in items:
        stamp = outputs.get(records.output_location(folder, item.id))
        if problem := item.problem or stamps.problem(item.inputs):
            plan.failed[item.id] = problem
        elif not stamp:
            decide(item, [])
        elif present := records.by_size(known.get(item.id, []), stamp):
            decide(item, present)
        else:
            unclear.append(item)
    map_in_threads(look_closer, unclear)
    return plan


def write_index(folder: str, current: Iterable[Record]) -> None:
    lines = (json.dumps([record.name, records.to_json(record)]) for record in current)
    content = gzip.compress("\n".join(lines).encode(), compresslevel=1)
    storage.write_bytes(storage.join(folder, records.FOLDER, _INDEX), content)


def _known_records(folder: str, ids: set[str]) -> dict[str, list[Record]]:
    listed = storage.list_files(storage.join(folder, records.FOLDER))
    unread = {name for name in listed if name.endswith(".json") and records.id_of(name) in ids}
    known: dict[str, list[Record]] = defaultdict(list)
    with suppress(Exception):  # missing or damaged, it only costs time
        index = gzip.decompress(storage.read_bytes(storage.join(folder, records.FOLDER, _INDEX)))
        for name, text in map(json.loads, index.splitlines()):
            if name in unread:
                known[records.id_of(name)] += records.from_json(text, name)
                unread.remove(name)

    def read(name: str) -> list[Record]:
        with suppress(Exception):  # the closer look at its row will say what is wrong
            return [replace(record, strip="") for record in records.read_records(folder, name)]
        return []

    for found in map_in_threads(read, list(unread)):
        for record in found:
            known[records.id_of(record.name)].append(record)
    return known

"""Saves simulated and augmented items with the stage records that the measurement stages would have written."""

from collections.abc import Mapping

from foodscan.dataset.layout import StageName
from foodscan.dataset.records import Record, StageRecord
from foodscan.dataset.status import derive_status
from foodscan.dataset.writer import DatasetWriter
from foodscan.geometry.mesh import Mesh
from foodscan.io.files import encode_ply
from foodscan.pipeline.cache import hash_contents
from foodscan.pipeline.context import RunContext


def save_generated_item(writer: DatasetWriter, record: Record, meshes: Mapping[str, Mesh], fingerprint: str) -> Record:
    """Write `meshes`, and then `record`. Return the record as saved.

    Args:
        meshes: The watertight meshes, by file name.
        fingerprint: A hash of the inputs from which they were generated.
    """
    contents = {file_name: encode_ply(mesh) for file_name, mesh in meshes.items()}
    stages = {
        StageName.DENOISE: writer.write_files(record, StageRecord(fingerprint=hash_contents(contents)), contents),
        StageName.MEASURE: StageRecord(fingerprint=fingerprint),
    }
    record = derive_status(record.model_copy(update={"stages": stages}))
    writer.save_record(record)
    return record


def is_generated_item_current(context: RunContext, record: Record | None, fingerprint: str) -> bool:
    """Return whether `record` was generated from the inputs with `fingerprint`, and its meshes are intact."""
    if record is None or not context.is_stage_current(record, StageName.MEASURE, fingerprint):
        return False
    return context.writer.has_intact_files(record, record.stages[StageName.DENOISE].files)

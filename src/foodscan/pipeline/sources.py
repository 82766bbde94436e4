"""sources.json: the scan directories that have fed a dataset, and what each provides to the others.

A run reads only its own directory, so the others may be moved or unmounted.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from pydantic import BaseModel

from foodscan.calibration.selection import CalibrationSet, ScaleCorrection
from foodscan.dataset.layout import SOURCES_FILE, StageName, get_plate_name
from foodscan.dataset.records import Record
from foodscan.dataset.writer import DatasetWriter
from foodscan.errors import DatasetError
from foodscan.identifiers import normalise_id
from foodscan.ingest.manifest import ManifestRow
from foodscan.io.files import read_model, write_model
from foodscan.pipeline.cache import compute_fingerprint
from foodscan.pipeline.jobs import PlateSummary
from foodscan.pipeline.provenance import Batch


class Source(BaseModel):
    """One scan directory, as of the last run that read it."""

    directory: str | None
    """The `Origin.directory` of its records."""
    is_indexed: bool = False
    """Whether a run has stored `calibrations` and `plate_rows`. Earlier releases stored neither."""
    calibrations: dict[str, ScaleCorrection] = {}
    """The results of its calibration/, by the fingerprint of their inputs."""
    plate_rows: dict[str, ManifestRow] = {}
    """The scans.csv rows of its plates, by id."""
    calibration_fingerprint: str | None = None
    """A hash of the calibrations, including inherited ones, with which its scans were last processed."""


class SourceIndex(BaseModel):
    """The content of sources.json. The order is that of the first runs, and no entry is ever removed."""

    sources: list[Source] = []

    def find_index(self, directory: str | None) -> int | None:
        """Return the index of the source with `directory`, or None if there is none."""
        return next((index for index, source in enumerate(self.sources) if source.directory == directory), None)

    def get_source(self, directory: str | None) -> Source:
        """Return the source with `directory`, appending it if it is new."""
        if (index := self.find_index(directory)) is not None:
            return self.sources[index]
        self.sources.append(Source(directory=directory))
        return self.sources[-1]

    def register_batch(self, batch: Batch, records: Iterable[Record]) -> None:
        """Add the directories of `records` and then that of `batch`, which inherits the position of a moved one."""
        for record in sorted(records, key=lambda record: record.scan_gone):
            if record.origin.kind == "scan":
                self.get_source(record.origin.directory)
        for source in self.sources:
            if source.directory in batch.previous_directories:
                if self.find_index(batch.directory) is None:
                    source.directory = batch.directory
                else:
                    source.calibrations, source.is_indexed = {}, True
        self.get_source(batch.directory)

    def select_calibrations(self, directory: str | None, requested_id: str | None = None) -> CalibrationSet:
        """Return the calibrations that the scans in `directory` may use.

        A directory inherits the calibrations of earlier ones, unless it has its own for that scanner. Of several with
        one id, the latest applies. Those of later directories apply only on request, so they change no earlier volume.

        Args:
            directory: The `Origin.directory` of the scans.
            requested_id: A scan's value in the `calibration` column, with or without a file extension.
        """
        own, earlier, later = self._partition_sources(directory)
        corrections_by_id: dict[str, ScaleCorrection] = {}
        for source in [own, *earlier, *(later if requested_id else [])]:
            has_newer_correction = bool(corrections_by_id)
            for correction in source.calibrations.values():
                is_superseded = (has_newer_correction and correction.failure is not None) or any(
                    own_correction.is_compatible_with(correction.device or "", correction.serial)
                    for own_correction in own.calibrations.values()
                )
                if source is own or requested_id or not is_superseded:
                    corrections_by_id.setdefault(normalise_id(str(correction.id)), correction)
        selected_ids = set(corrections_by_id)
        if requested_id:
            selected_ids &= {normalise_id(requested_id), normalise_id(requested_id).rpartition(".")[0]}
        return CalibrationSet(tuple(corrections_by_id[name] for name in sorted(selected_ids)))

    def compute_calibration_fingerprint(self, directory: str | None) -> str:
        """Return the current value of `Source.calibration_fingerprint`."""
        return compute_fingerprint(self.select_calibrations(directory))

    def get_plate_row(self, record: Record) -> ManifestRow:
        """Return the scans.csv row of a plate, or of the plate of which it is a recalibrated version."""
        if record.origin.parents:
            rows = (source.plate_rows.get(record.origin.parents[0]) for source in self.sources)
            return next(filter(None, rows), ManifestRow())
        return self.get_source(record.origin.directory).plate_rows.get(record.id, ManifestRow())

    def select_plates(self, directory: str, plate_records: Iterable[Record]) -> tuple[PlateSummary, ...]:
        """Return the plates that the dishes in `directory` may be matched to.

        Of the scans of one plate, those are the directory's own, or else the earlier ones, or else the later ones.
        Among those, calibrated scans are preferred if the directory has or inherits a calibration.
        """
        own, earlier, _ = self._partition_sources(directory)
        ranks = {source.directory: 1 for source in earlier} | {own.directory: 0}
        is_calibrated = bool(self.select_calibrations(directory).corrections)
        ranked_records = [
            (
                normalise_id(get_plate_name(record.id)),
                (ranks.get(record.origin.directory, 2), bool(record.calibration) != is_calibrated),
                record,
            )
            for record in plate_records
            if StageName.MEASURE in record.stages and record.status != "excluded"
        ]
        best_ranks: dict[str, tuple[int, bool]] = {}
        for name, rank, _ in ranked_records:
            best_ranks[name] = min(rank, best_ranks.get(name, rank))
        summaries = (_summarise_plate(record) for name, rank, record in ranked_records if rank == best_ranks[name])
        return tuple(sorted(summaries, key=lambda plate: plate.id))

    def _partition_sources(self, directory: str | None) -> tuple[Source, Sequence[Source], Sequence[Source]]:
        """Return the source with `directory`, and the earlier and the later ones, each with the nearest first."""
        own = self.get_source(directory)
        index = self.sources.index(own)
        return own, self.sources[:index][::-1], self.sources[index + 1 :]


def read_source_index(writer: DatasetWriter) -> SourceIndex:
    """Read sources.json. If it is missing or corrupt, the next `process` run rebuilds it from the directories."""
    with suppress(FileNotFoundError, DatasetError):
        return read_model(writer.directory / SOURCES_FILE, SourceIndex)
    return SourceIndex()


def save_source_index(writer: DatasetWriter, source_index: SourceIndex) -> None:
    """Write sources.json."""
    write_model(writer.directory / SOURCES_FILE, source_index)


def _summarise_plate(record: Record) -> PlateSummary:
    fingerprint = record.stages[StageName.MEASURE].fingerprint
    return PlateSummary(record.id, fingerprint, record.rim_radius_mm or 0.0, tuple(record.doubts))

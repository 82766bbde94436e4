"""The state that all jobs of a run share, and whether an item's views and samples are up to date."""

from dataclasses import dataclass

from foodscan.dataset.layout import SCAN_GLB_FILE, STAGE_NAMES, StageName
from foodscan.dataset.records import INVALIDATED_FINGERPRINT, Record
from foodscan.dataset.writer import DatasetWriter
from foodscan.pipeline.cache import compute_stage_fingerprint
from foodscan.pipeline.options import PipelineOptions


@dataclass(frozen=True)
class RunContext:
    """The dataset and options of one run. A copy is sent to the workers with every job."""

    writer: DatasetWriter
    options: PipelineOptions
    until: StageName = StageName.SAMPLE
    """The last stage to run."""
    backgrounds_fingerprint: str = ""
    """A hash of the user's background photos."""
    thread_count: int = 1
    """The number of threads that one job may use."""

    def includes_stage(self, stage: StageName) -> bool:
        """Return whether `stage` is no later than `until`."""
        return STAGE_NAMES.index(stage) <= STAGE_NAMES.index(self.until)

    def is_stage_current(self, record: Record, stage: StageName, expected_fingerprint: str) -> bool:
        """Return whether `stage` completed with `expected_fingerprint`, and its files are intact."""
        stage_record = record.stages.get(stage)
        if stage_record is None or stage_record.fingerprint != expected_fingerprint:
            return False
        return self.writer.has_intact_files(record, stage_record.files)

    def get_seed_key(self, record: Record) -> tuple[int, str]:
        """Return the key that seeds the item's cameras, lights and samples."""
        return self.options.seed, record.group or record.id

    def compute_render_fingerprint(self, record: Record) -> str:
        """Views depend on the content of the meshes and of the texture, not on how they were computed."""
        mesh_hash = record.stages[StageName.DENOISE].fingerprint
        mesh_hash += "".join(stage.hashes.get(SCAN_GLB_FILE, "") for stage in record.stages.values())
        return compute_stage_fingerprint(
            StageName.RENDER, mesh_hash, self.options.render, self.backgrounds_fingerprint, *self.get_seed_key(record)
        )

    def compute_sample_fingerprint(self, record: Record) -> str:
        """Samples depend on the views, from which the partial clouds are back-projected."""
        return compute_stage_fingerprint(StageName.SAMPLE, self.compute_render_fingerprint(record), self.options.sample)

    def needs_views(self, record: Record) -> bool:
        """Return whether this run must render a measured item."""
        return self.includes_stage(StageName.RENDER) and not self.is_stage_current(
            record, StageName.RENDER, self.compute_render_fingerprint(record)
        )

    def needs_samples(self, record: Record) -> bool:
        """Return whether this run must sample a measured item."""
        return self.includes_stage(StageName.SAMPLE) and not self.is_stage_current(
            record, StageName.SAMPLE, self.compute_sample_fingerprint(record)
        )

    def has_complete_outputs(self, record: Record) -> bool:
        """Return whether the item has intact views and samples with this run's options, from any revision."""
        for name, options in ((StageName.RENDER, self.options.render), (StageName.SAMPLE, self.options.sample)):
            if not self.includes_stage(name):
                break
            stage, values = record.stages.get(name), options.model_dump(mode="json")
            if stage is None or stage.fingerprint == INVALIDATED_FINGERPRINT:
                return False
            # An earlier release lacks the options that were added since.
            if values | stage.options != values or not self.writer.has_intact_files(record, stage.files):
                return False
        return True

    def needs_render_job(self, record: Record) -> bool:
        """Return whether to render or sample a measured item. A failed job is retried even if its files are intact."""
        is_retry = record.failure is not None and self.includes_stage(StageName.SAMPLE)
        return is_retry or self.needs_views(record) or self.needs_samples(record)

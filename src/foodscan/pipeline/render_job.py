"""The worker's job for one measured item: the `render` and `sample` stages."""

from collections.abc import Sequence

from foodscan.dataset.layout import CLOUDS_FILE, DISH_GLB_FILE, FOOD_GLB_FILE, OCCUPANCY_FILE, SCAN_GLB_FILE, StageName
from foodscan.dataset.reader import View
from foodscan.dataset.records import Record, StageRecord
from foodscan.dataset.status import derive_status
from foodscan.geometry.mesh import Meal
from foodscan.io.files import encode_npz
from foodscan.pipeline.context import RunContext
from foodscan.rendering.glb import encode_glb
from foodscan.rendering.sampling import sample_clouds, sample_occupancy
from foodscan.rendering.scan_texture import read_scan_texture
from foodscan.rendering.texture_transfer import convert_to_part, transfer_texture
from foodscan.rendering.views import render_views


def render_item(context: RunContext, record: Record) -> Record:
    """Compute the item's missing or stale views and samples from its stored meshes. Return the saved record."""
    needs_views = context.needs_views(record)
    stale_stages = (StageName.RENDER, StageName.SAMPLE) if needs_views else (StageName.SAMPLE,)
    record = _discard_stages(context, record, stale_stages)
    item = context.writer.get_item(record)
    meal = item.meal()
    if needs_views:
        record, views = _run_render_stage(context, record, meal)
    else:
        views = list(item.views())
    if context.includes_stage(StageName.SAMPLE):
        record = _run_sample_stage(context, record, meal, views)
    return record


def _run_render_stage(context: RunContext, record: Record, meal: Meal) -> tuple[Record, Sequence[View]]:
    """Write the GLB and the views. Return the updated record, and the views with their depth quantised as on disk."""
    options, item = context.options.render, context.writer.get_item(record)
    textured_parts = None
    if item.has(SCAN_GLB_FILE):
        scan_parts = read_scan_texture(item.path(SCAN_GLB_FILE))
        textured_parts = transfer_texture(meal.dish, item.scan(), scan_parts, context.thread_count)
    rendered_views = render_views(meal, options, context.get_seed_key(record), context.thread_count, textured_parts)
    stage_record = StageRecord(
        fingerprint=context.compute_render_fingerprint(record), options=options.model_dump(mode="json")
    )
    stage_record, stored_views = context.writer.write_views(record, stage_record, rendered_views)
    glb_name = FOOD_GLB_FILE if record.kind == "food" else DISH_GLB_FILE
    glb_content = encode_glb(textured_parts or [convert_to_part(meal.dish)])
    stage_record = context.writer.write_files(record, stage_record, {glb_name: glb_content})
    return _save_stage(context, record, StageName.RENDER, stage_record), stored_views


def _run_sample_stage(context: RunContext, record: Record, meal: Meal, views: Sequence[View]) -> Record:
    options, seed_key = context.options.sample, context.get_seed_key(record)
    contents = {}
    if options.occupancy:
        contents[OCCUPANCY_FILE] = encode_npz(**vars(sample_occupancy(meal, options, seed_key)))
    if meal.food is not None:
        contents[CLOUDS_FILE] = encode_npz(**vars(sample_clouds(meal.food, views, options, seed_key)))
    stage_record = StageRecord(fingerprint=context.compute_sample_fingerprint(record), options=options.model_dump())
    stage_record = context.writer.write_files(record, stage_record, contents)
    return _save_stage(context, record, StageName.SAMPLE, stage_record)


def _discard_stages(context: RunContext, record: Record, stale_stages: Sequence[StageName]) -> Record:
    """Save the record without `stale_stages` or a failure, and then delete the files of those stages."""
    stages = {name: stage for name, stage in record.stages.items() if name not in stale_stages}
    record = derive_status(record.replace_failure(None).model_copy(update={"stages": stages}))
    context.writer.save_record(record)
    context.writer.remove_stale_files(record)
    return record


def _save_stage(context: RunContext, record: Record, stage: StageName, stage_record: StageRecord) -> Record:
    record = record.model_copy(update={"stages": {**record.stages, stage: stage_record}})
    context.writer.save_record(record)
    return record

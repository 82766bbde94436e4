"""Meshing and review of an interpolated point cloud."""

import numpy as np
import pytest

from foodscan.dataset.records import Origin, Record
from foodscan.dataset.writer import DatasetWriter
from foodscan.diagnostics.augmentation import AugmentationReason
from foodscan.pipeline.augmentation_job import InterpolationJob, run_interpolation_job

RADIUS_M = 0.03
SPHERE_CM3 = 4 / 3 * np.pi * 3**3


@pytest.mark.parametrize(
    ("expected_cm3", "status", "reason_codes"),
    [(SPHERE_CM3, "ok", []), (3 * SPHERE_CM3, "review", [AugmentationReason.IMPLAUSIBLE_INTERPOLATED_VOLUME])],
)
def test_volume_far_from_parents_requires_review(tmp_path, expected_cm3, status, reason_codes):
    directions = np.random.default_rng(0).normal(size=(1024, 3))
    points = RADIUS_M * directions / np.linalg.norm(directions, axis=1, keepdims=True) + [0, 0, RADIUS_M]
    record = Record(id="blend_00000", kind="food", origin=Origin(kind="augmented"))

    record = run_interpolation_job(InterpolationJob(DatasetWriter(tmp_path), record, points, expected_cm3, "hash"))

    assert record.food_volume_cm3 == pytest.approx(SPHERE_CM3, rel=0.03)
    assert (record.status, record.reason_codes) == (status, reason_codes)

"""The cache of ingested scans."""

import numpy as np

from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.fusion import FusionReason
from foodscan.diagnostics.scan import ScanReason
from foodscan.ingest.scan import Scan
from foodscan.pipeline.checkpoints import load_scan, save_scan
from support.analytic_meshes import make_plate


def test_cached_scan_keeps_metadata_and_diagnostics(tmp_path):
    diagnostics = (
        Diagnostic(ScanReason.TEXTURE_MISSING, file_name="plate.jpg"),
        Diagnostic(FusionReason.INCOMPLETE_COVERAGE, coverage_deg=120.5, min_turn_deg=270),
    )
    scan = Scan(make_plate(), "realsense", "123", 0.001, up=np.array([0.0, 1.0, 0.0]), diagnostics=diagnostics)
    save_scan(tmp_path / "scan.npz", scan, "fingerprint")

    cached_scan = load_scan(tmp_path / "scan.npz", "fingerprint")

    assert (cached_scan.device, cached_scan.serial, cached_scan.metres_per_unit) == ("realsense", "123", 0.001)
    assert cached_scan.diagnostics == diagnostics
    assert all(diagnostic.requires_review for diagnostic in cached_scan.diagnostics[1:])
    np.testing.assert_array_equal(cached_scan.up, scan.up)
    np.testing.assert_array_equal(cached_scan.mesh.vertices, scan.mesh.vertices)
    assert load_scan(tmp_path / "scan.npz", "another fingerprint") is None

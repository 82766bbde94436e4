"""Instance segmentation and its metrics, against known masks."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from torch import nn
from torchvision.models.detection.roi_heads import project_masks_on_boxes
from torchvision.ops import masks_to_boxes

from foodscan.learn.mask_metrics import score_view, summarise_view_scores
from foodscan.learn.models.mask_rcnn import MASK_SIZE, FoodMaskRCNN
from foodscan.learn.options import SegmentOptions
from foodscan.learn.registry import get_network_spec
from foodscan.learn.segmenting import FoodDetection, find_foods

OVERRIDES = {"categories": ("unnamed", "red", "green"), "backbone_weights": "random"}


class OracleDetector(nn.Linear):
    """Detects the red and green channels exactly, twice each. Its masks are cropped like training targets."""

    options = SegmentOptions(**OVERRIDES)

    def detect_instances(self, image, min_score):
        labels = torch.tensor([label for label in (2, 3, 2, 3) if (image[label - 2] > 0.5).any()], dtype=int)
        masks = image[labels - 2]
        boxes = masks_to_boxes(masks > 0.5) + torch.tensor([-3.3, -2.1, 2.6, 3.8])
        cropped_masks = project_masks_on_boxes(masks, boxes, torch.arange(len(boxes)), MASK_SIZE)
        return boxes + 0.5, labels, 0.8 + labels / 20, cropped_masks


def create_disc_masks(width, height, radius):
    rows, columns = np.mgrid[:height, :width]
    return [np.hypot(columns - 0.6 * width + offset * radius, rows - 0.4 * height) < radius for offset in (0, 2.2)]


def create_image(red_mask, green_mask):
    return np.dstack([red_mask, green_mask, np.zeros_like(red_mask)]).astype(np.uint8) * 255


@pytest.mark.parametrize(("width", "height", "radius"), [(640, 480, 15), (640, 480, 110), (97, 301, 9), (900, 70, 20)])
def test_masks_align_with_image_of_any_size(width, height, radius):
    red_mask, green_mask = create_disc_masks(width, height, radius)

    detections = find_foods(OracleDetector(1, 1), create_image(red_mask, green_mask))

    assert [detection.category for detection in detections] == ["green", "red"]
    # The precision of a large mask is limited by `MASK_SIZE`.
    tolerance_px = max(0.25, 2 * radius / MASK_SIZE / 20)
    for detection, expected_mask in zip(detections, (green_mask, red_mask), strict=True):
        assert (detection.mask & expected_mask).sum() / (detection.mask | expected_mask).sum() > 0.96
        expected_centroid = ndimage.center_of_mass(expected_mask)
        assert ndimage.center_of_mass(detection.mask) == pytest.approx(expected_centroid, abs=tolerance_px)


def test_fine_pass_scale_is_limited_by_largest_instance():
    pizza_widths_px = []

    class ToppingsDetector(OracleDetector):
        def detect_instances(self, image, min_score):
            outputs = super().detect_instances(image, min_score)
            pizza_widths_px.append(int((image[0] > 0.5).any(dim=0).sum()))
            return [output[[0] + [1] * 12] for output in outputs]

    pizza_mask, topping_mask = create_disc_masks(640, 480, 150)[0], create_disc_masks(640, 480, 12)[0]
    find_foods(ToppingsDetector(1, 1), create_image(pizza_mask, topping_mask))

    assert pizza_widths_px[0] < pizza_widths_px[1] < 1.2 * OracleDetector.options.image_px


@pytest.mark.parametrize("preset", ["cpu", "paper"])
def test_image_without_food_has_finite_gradients_and_no_detections(preset):
    overrides = OVERRIDES | {"backbone": "resnet18", "width": 8, "image_px": 64, "proposals": 8, "least_score": 0.999}
    model = FoodMaskRCNN(get_network_spec("segment").resolve_options(overrides, preset))
    empty_maps = torch.zeros(2, 64, 64)

    loss = sum(model({"image": torch.rand(2, 3, 64, 64), "pieces": empty_maps, "labels": empty_maps}).values())
    loss.backward()

    assert all(parameter.grad.isfinite().all() for parameter in model.parameters() if parameter.requires_grad)
    for shape in ((1, 1, 3), (48, 700, 3)):
        assert find_foods(model.eval(), np.zeros(shape, np.uint8)) == []


def test_missed_instance_scores_zero_and_low_iou_mask_is_false_positive():
    def create_detection(start, stop, category):
        return FoodDetection(np.isin(np.arange(40), range(start, stop))[None], category, 1.0)

    mask = np.repeat([[1, 2, 3, 4]], 10, axis=1).astype(np.uint8)
    detections = [
        create_detection(10, 18, "rice"),
        create_detection(20, 30, "rice"),
        create_detection(30, 34, "peas"),
        create_detection(0, 10, "soup"),
    ]

    score = score_view(detections, mask, {2: "rice", 3: "mash", 4: "peas", 5: "occluded"})
    result = summarise_view_scores([score], ["rice"])

    categories = result.pop("categories")
    expected = {"mask_iou": (0.8 + 1 + 0) / 3, "recall": 200 / 3, "naming_accuracy": 100 / 3, "food_iou": 22 / 40}
    assert result == pytest.approx(expected | {"views": 1, "pieces": 3, "false_finds": 2})
    assert categories["mash"] == {"pieces": 1, "mask_iou": 1, "recall": 100, "naming_accuracy": 0, "seen": False}

"""torchvision's Mask R-CNN, configured by `SegmentOptions` and adapted to the trainer's interface."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torchvision import ops
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.mask_rcnn import MaskRCNN, MaskRCNNHeads, MaskRCNNPredictor
from torchvision.models.detection.roi_heads import fastrcnn_loss, maskrcnn_loss
from torchvision.models.detection.rpn import AnchorGenerator
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from foodscan.learn.models.backbone import build_resnet, load_resnet_weights, normalise_images
from foodscan.learn.options import SegmentOptions

BOX_POOL_SIZE = 7
# The mask predictor upsamples its RoI features by a factor of 2.
MASK_SIZE = 28
RGB_SKIP_CHANNELS = 3 * 2 * 2
# A class is a candidate for a box if its probability is at least this fraction of the top class's.
MIN_RELATIVE_CLASS_PROBABILITY = 0.02
CLASS_SPECIFIC_LAYERS = ("cls_score", "box_predictor.bbox_pred", "mask_fcn_logits")
LIGHT_ANCHOR_SIZES_PX = ((12, 20, 32), (48, 72, 108))
STANDARD_ANCHOR_SIZES_PX = ((32,), (64,), (128,), (256,), (512,))
ANCHOR_ASPECT_RATIOS = (0.5, 1.0, 2.0)
PYRAMID_LEVELS = ["0", "1", "2", "3"]


class ResNetFPN(nn.Module):
    """A ResNet with a feature pyramid. Its outputs are keyed by level, where "0" has a stride of 4."""

    def __init__(self, options: SegmentOptions) -> None:
        super().__init__()
        self.resnet, channel_counts = build_resnet(options, 3 if options.light else 4)
        extra_blocks, norm_layer = (None, nn.BatchNorm2d) if options.light else (LastLevelMaxPool(), None)
        self.fpn = FeaturePyramidNetwork(channel_counts, options.width, extra_blocks, norm_layer)
        self.out_channels = options.width

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Return float32 feature maps: boxes inherit their dtype, and bfloat16 is inexact for integers above 256."""
        feature_maps = self.fpn({str(level): stage_map for level, stage_map in enumerate(self.resnet(images))})
        return {level: feature_map.float() for level, feature_map in feature_maps.items()}


class FoodMaskRCNN(MaskRCNN):
    """Calls the Mask R-CNN components directly, so that masks can extend past boxes and eval mode returns losses."""

    def __init__(self, options: SegmentOptions) -> None:
        width, is_light = options.width, options.light
        class_count = len(options.categories) + 1
        anchor_sizes_px = LIGHT_ANCHOR_SIZES_PX if is_light else STANDARD_ANCHOR_SIZES_PX
        sampling_ratio = 1 if is_light else 2
        super().__init__(
            ResNetFPN(options),
            rpn_anchor_generator=AnchorGenerator(anchor_sizes_px, (ANCHOR_ASPECT_RATIOS,) * len(anchor_sizes_px)),
            rpn_pre_nms_top_n_train=max(options.proposals, 200),
            rpn_post_nms_top_n_test=min(2 * options.proposals, 1000),
            rpn_post_nms_top_n_train=options.proposals,
            box_roi_pool=MultiScaleRoIAlign(["1"] if is_light else PYRAMID_LEVELS, BOX_POOL_SIZE, sampling_ratio),
            box_head=TwoMLPHead(width * BOX_POOL_SIZE**2, 4 * width),
            box_predictor=FastRCNNPredictor(4 * width, class_count),
            box_batch_size_per_image=options.regions,
            box_positive_fraction=0.5 if is_light else 0.25,
            mask_roi_pool=MultiScaleRoIAlign(["0"] if is_light else PYRAMID_LEVELS, MASK_SIZE // 2, sampling_ratio),
            mask_head=MaskRCNNHeads(
                width + RGB_SKIP_CHANNELS if is_light else width, [width] * 4, 1, nn.BatchNorm2d if is_light else None
            ),
            mask_predictor=MaskRCNNPredictor(width, width // 2 if is_light else width, class_count),
        )
        self.options = options
        # torchvision's default initialisation saturates the mask logits.
        nn.init.normal_(self.roi_heads.mask_predictor.mask_fcn_logits.weight, std=0.02)

    def load_backbone_weights(self) -> None:
        """Initialise the ResNet from `options.backbone_weights`."""
        load_resnet_weights(self.backbone.resnet, self.options)

    def extend_class_weights(self, state_dict: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return `state_dict`, trained on a prefix of `options.categories`, with this model's rows for the rest."""
        return dict(state_dict) | {
            name: torch.cat([state_dict[name], initial_tensor[len(state_dict[name]) :]])
            for name, initial_tensor in self.state_dict().items()
            if any(layer in name for layer in CLASS_SPECIFIC_LAYERS)
            and state_dict[name].shape[1:] == initial_tensor.shape[1:]
        }

    def forward(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the weighted loss terms of `batch`."""
        images = normalise_images(batch["image"])
        targets = list(map(_build_target, batch["pieces"], batch["labels"], strict=True))
        feature_maps = self.backbone(images)
        proposals, losses = self._propose_regions(images, feature_maps, targets)
        proposals, instance_indices, labels, target_deltas = self.roi_heads.select_training_samples(proposals, targets)
        class_logits, box_deltas = self._predict_boxes(images, feature_maps, proposals)
        losses["naming"], losses["boxes"] = fastrcnn_loss(class_logits, box_deltas, labels, target_deltas)

        mask_boxes, mask_instance_indices = [], []
        for image_proposals, image_instances, image_labels in zip(proposals, instance_indices, labels, strict=True):
            selected = _sample_positive_regions(image_instances, image_labels, self.options.mask_regions)
            mask_boxes.append(self._expand_boxes(image_proposals[selected]))
            mask_instance_indices.append(image_instances[selected])
        losses["masks"] = self.options.mask_weight * maskrcnn_loss(
            self._predict_mask_logits(images, feature_maps, mask_boxes),
            mask_boxes,
            [target["masks"] for target in targets],
            [target["labels"] for target in targets],
            mask_instance_indices,
        )
        return losses

    @torch.no_grad()
    def detect_instances(self, image: Tensor, min_score: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the (N, 4) boxes, labels, scores and (N, 28, 28) masks in `image`, by descending class probability.

        A score is the class-agnostic food probability, so that a piece of uncertain class is still detected, times the
        mean probability inside its mask. One box may be returned under several classes, because a sauce can share the
        box of the food on top of it. The caller resolves those by their masks.

        Args:
            image: (3, H, W) RGB values in [0, 1].
            min_score: Minimum class-agnostic food probability of a region.
        """
        images = normalise_images(image[None])
        feature_maps = self.backbone(images)
        (proposals,), _ = self._propose_regions(images, feature_maps, None)
        class_logits, box_deltas = self._predict_boxes(images, feature_maps, [proposals])
        probabilities = class_logits.softmax(dim=1)[:, 1:]
        food_scores = probabilities.sum(dim=1)
        is_candidate = probabilities >= MIN_RELATIVE_CLASS_PROBABILITY * probabilities.amax(dim=1, keepdim=True)
        region_indices, class_indices = (is_candidate & (food_scores >= min_score)[:, None]).nonzero().T
        boxes = self.roi_heads.box_coder.decode(box_deltas, [proposals])[region_indices, class_indices + 1]
        boxes = ops.clip_boxes_to_image(boxes, image.shape[1:])

        class_scores = probabilities[region_indices, class_indices]
        retained = ops.batched_nms(boxes, class_scores, class_indices, self.roi_heads.nms_thresh)
        has_area = (boxes[retained, 2:] > boxes[retained, :2]).all(dim=1)
        retained = retained[has_area][: self.roi_heads.detections_per_img]
        boxes, labels = self._expand_boxes(boxes[retained]), class_indices[retained] + 1

        masks = self._predict_mask_logits(images, feature_maps, [boxes])[torch.arange(len(labels)), labels].sigmoid()
        foreground = masks > 0.5
        mask_scores = (masks * foreground).sum(dim=(1, 2)) / foreground.sum(dim=(1, 2)).clamp(min=1)
        # torchvision crops mask targets with `aligned=False`, which offsets them by half a pixel.
        return boxes + 0.5, labels, food_scores[region_indices[retained]] * mask_scores, masks

    def _propose_regions(
        self, images: Tensor, feature_maps: dict[str, Tensor], targets: list[dict[str, Tensor]] | None
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        """Return each image's proposals and, if there are `targets`, the RPN loss."""
        # The RPN's mode only selects the proposal count and whether it computes losses.
        self.rpn.train(targets is not None)
        coarsest_maps = dict(list(feature_maps.items())[-len(self.rpn.anchor_generator.sizes) :])
        with torch.autocast(images.device.type, enabled=False):
            proposals, losses = self.rpn(ImageList(images, _get_image_sizes(images)), coarsest_maps, targets)
        return proposals, {"proposals": losses["loss_objectness"] + losses["loss_rpn_box_reg"]} if losses else {}

    def _predict_boxes(
        self, images: Tensor, feature_maps: dict[str, Tensor], proposals: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return the (N, C) class logits and (N, 4C) box regression deltas of `proposals`."""
        features = self.roi_heads.box_roi_pool(feature_maps, proposals, _get_image_sizes(images))
        class_logits, box_deltas = self.roi_heads.box_predictor(self.roi_heads.box_head(features))
        return class_logits.float(), self._add_class_agnostic_output(box_deltas.unflatten(1, (-1, 4))).flatten(1)

    def _predict_mask_logits(self, images: Tensor, feature_maps: dict[str, Tensor], boxes: list[Tensor]) -> Tensor:
        features = self.roi_heads.mask_roi_pool(feature_maps, boxes, _get_image_sizes(images))
        if self.options.light:
            # An RGB skip connection localises edges more precisely than features with a stride of 4.
            colours = ops.roi_align(images, boxes, MASK_SIZE, sampling_ratio=2)
            # Space-to-depth by slicing, because `pixel_unshuffle` returns an empty batch with its shape unchanged.
            features = torch.cat([features, *(colours[..., y::2, x::2] for y in (0, 1) for x in (0, 1))], dim=1)
        features = features.contiguous(memory_format=torch.channels_last)
        return self._add_class_agnostic_output(self.roi_heads.mask_predictor(self.roi_heads.mask_head(features)))

    def _add_class_agnostic_output(self, class_outputs: Tensor) -> Tensor:
        """Add the otherwise unused background channel to every class, so that rare classes learn from all samples."""
        return class_outputs.float() + class_outputs[:, :1] if self.options.light else class_outputs.float()

    def _expand_boxes(self, boxes: Tensor) -> Tensor:
        margins = self.options.mask_margin * (boxes[:, 2:] - boxes[:, :2])
        return boxes + torch.cat([-margins, margins], dim=1)


def _get_image_sizes(images: Tensor) -> list[tuple[int, int]]:
    return [(images.shape[2], images.shape[3])] * len(images)


def _sample_positive_regions(instance_indices: Tensor, labels: Tensor, max_count: int) -> Tensor:
    """Return the indices of up to `max_count` foreground regions, weighted so that all instances are equally likely."""
    positive_indices = labels.nonzero()[:, 0]
    regions_per_instance = instance_indices[positive_indices].bincount()[instance_indices[positive_indices]]
    # Efraimidis-Spirakis weighted sampling without replacement.
    keys = torch.rand(len(positive_indices), device=instance_indices.device) ** regions_per_instance
    return positive_indices[keys.argsort(descending=True)[:max_count]]


def _build_target(instance_map: Tensor, label_map: Tensor) -> dict[str, Tensor]:
    """Convert one image's (H, W) instance and label maps to torchvision's target format."""
    masks = instance_map == instance_map[instance_map > 0].unique()[:, None, None]
    boxes = ops.masks_to_boxes(masks) + instance_map.new_tensor([0, 0, 1, 1])
    return {"masks": masks, "boxes": boxes, "labels": (masks * label_map).flatten(1).amax(dim=1).long()}

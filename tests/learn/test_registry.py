"""The network registry."""

from pkgutil import resolve_name

import pytest

from foodscan.errors import UsageError
from foodscan.learn.options import NetworkName
from foodscan.learn.registry import PUBLIC_NETWORKS, get_network_spec


@pytest.mark.parametrize("network", NetworkName)
def test_spec_matches_its_entry_points(network):
    spec = get_network_spec(network)
    model_class = resolve_name(spec.model_entry_point)

    assert hasattr(model_class, "load_backbone_weights") == spec.has_backbone
    assert hasattr(model_class, "extend_class_weights") == spec.has_classifier
    assert callable(resolve_name(spec.plotter_entry_point))
    assert network not in PUBLIC_NETWORKS or callable(resolve_name(spec.evaluator_entry_point))


def test_overrides_take_precedence_over_preset():
    options = get_network_spec("hungry").resolve_options({"width": 8}, "Paper")
    assert (options.width, options.blocks, options.gravity) == (8, 5, False)


def test_unknown_preset_is_rejected():
    with pytest.raises(UsageError, match="Unknown preset “gpu”"):
        get_network_spec("hungry").resolve_options({}, "gpu")

"""Robust pose-graph optimisation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.linalg import spsolve

from foodscan.fusion.poses import PoseEstimate
from foodscan.geometry.arrays import FloatArray
from foodscan.geometry.transforms import make_transform_from_twist
from foodscan.geometry.twists import compute_twists

IRLS_ITERATION_COUNT = 4


@dataclass(frozen=True)
class PoseGraphEdge:
    """The pose of node `target_index`, estimated from the landmarks of node `reference_index`."""

    reference_index: int
    target_index: int
    estimate: PoseEstimate


def optimise_pose_graph(poses: FloatArray, edges: Sequence[PoseGraphEdge]) -> FloatArray:
    """Return the (N, 4, 4) poses that best satisfy `edges`, by iteratively reweighted least squares (Cauchy loss).

    The corrections are small, so the problem is linearised once. The first pose is held fixed.

    Args:
        poses: (N, 4, 4) odometry poses of the nodes.
        edges: Odometry and loop-closure constraints.
    """
    if not edges:
        return poses
    node_indices = np.array([[edge.reference_index, edge.target_index] for edge in edges])
    pose_errors = np.array([np.linalg.solve(edge.estimate.pose, poses[edge.target_index]) for edge in edges])
    error_twists = compute_twists(pose_errors)
    information = np.array([edge.estimate.information for edge in edges])
    variable_indices = 6 * node_indices[:, :, None] + np.arange(6)
    rows, columns = np.broadcast_arrays(variable_indices[:, :, None, :, None], variable_indices[:, None, :, None, :])
    # An edge's Jacobian is −I for its reference node and +I for its target node.
    signs = np.array([-1.0, 1.0])

    edge_weights = np.ones(len(edges))
    corrections = np.zeros((len(poses), 6))
    for _ in range(IRLS_ITERATION_COUNT):
        weighted_information = information * edge_weights[:, None, None]
        blocks = np.outer(signs, signs)[:, :, None, None] * weighted_information[:, None, None]
        hessian = coo_array((blocks.ravel(), (rows.ravel(), columns.ravel()))).tocsc()
        edge_gradients = np.einsum("e,lij,lj->lei", signs, weighted_information, error_twists)
        gradient = np.bincount(variable_indices.ravel(), edge_gradients.ravel())
        corrections[1:] = spsolve(hessian[6:, 6:], gradient[6:]).reshape(-1, 6)
        residuals = corrections[node_indices[:, 1]] - corrections[node_indices[:, 0]] - error_twists
        chi_squares = np.einsum("li,lij,lj->l", residuals, information, residuals)
        edge_weights = 1 / (1 + chi_squares / (9 * np.median(chi_squares) + 100))
    return poses @ np.linalg.inv([make_transform_from_twist(twist) for twist in corrections])

"""The division of an oriented scan into a meal, its support and its surroundings, and the alternatives to it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from foodscan.geometry.arrays import BoolArray
from foodscan.geometry.mesh import Mesh, concatenate_meshes
from foodscan.geometry.surfels import Surfels
from foodscan.geometry.transforms import make_translation
from foodscan.segmentation.orientation import OrientedScan, orient_scan
from foodscan.segmentation.support import MIN_LEVEL_AREA_M2, MIN_LEVEL_COSINE, Support, find_supports, remove_support
from foodscan.segmentation.table import find_ledge_normals
from foodscan.segmentation.top_view import Silhouette, TopView

# A longer object with a rim is a tray. A shorter one may be a plate under a tart or a pizza.
MAX_PLATE_LENGTH_M = 0.4
# Objects that touch are joined over less than one of these widths.
NECK_WIDTHS_M = (0.05, 0.1)
MAX_REMNANT_HEIGHT_M = 0.003
LEDGE_SAMPLE_COUNT = 2000


@dataclass(frozen=True, eq=False)
class Scene:
    """One interpretation of a scan, in which `scan.mesh` is the meal."""

    scan: OrientedScan
    with_support: Scene | None = None
    """The scene from which this one was derived by removing a support."""

    @cached_property
    def silhouettes(self) -> list[Silhouette]:
        """The separate objects of the meal, largest first."""
        mesh, surroundings = self.scan.mesh, self.scan.surroundings
        # An apple occludes its contact with a board, so the two can be separate objects, one above the other.
        (lower, upper), centroids = mesh.bounds, surroundings.centroids
        is_above = ((centroids > lower) & (centroids < upper))[:, :2].all(axis=1) & (centroids[:, 2] > upper[2])
        if surroundings.areas_m2[is_above].sum() > MIN_LEVEL_AREA_M2:
            mesh = concatenate_meshes([mesh, surroundings.select_faces(is_above)])
        return TopView.from_mesh(mesh).find_silhouettes(MIN_LEVEL_AREA_M2)

    @cached_property
    def supports(self) -> list[Support]:
        """The level surfaces of all `silhouettes`."""
        return [
            support
            for silhouette in self.silhouettes
            for support in find_supports(silhouette, is_table_observed=self.scan.is_table_observed)
        ]

    @property
    def plate_support(self) -> Support | None:
        """The first of `supports` that carries an object of the size of a plate."""
        return next((support for support in self.supports if support.plate_sized_loads), None)

    def find_board(self) -> Support | None:
        """Return the first of `supports` that may be a board, a mat or a tray under food."""
        return next((support for support in self.supports if support.is_board_shaped), None)

    def orient_on_board(self) -> Scene:
        """Return the scene with another up axis, if the present one is only assumed and hides a board or a table."""
        if not self.scan.is_up_assumed or self.find_board() is not None:
            return self
        mesh = concatenate_meshes([self.scan.mesh, self.scan.surroundings])
        for normal in find_ledge_normals(Surfels.from_samples(mesh, LEDGE_SAMPLE_COUNT)):
            if normal[2] < MIN_LEVEL_COSINE:
                scan = orient_scan(mesh, has_plate=False, up=normal)
                scene = Scene(replace(scan, scan_to_oriented=scan.scan_to_oriented @ self.scan.scan_to_oriented))
                if (board := scene.find_board()) is not None and board.loads:
                    return scene
        return self

    def remove_support(self, support: Support, *, has_plate: bool) -> Scene:
        """Return the scene in which `support` is the table."""
        return Scene(remove_support(self.scan, support, has_plate=has_plate), self)

    def remove_plate_supports(self, *, is_empty: bool) -> Scene:
        """Remove every mat, board and tray that visibly carries a plate.

        Args:
            is_empty: Whether the scan is of an empty plate. Otherwise, a small tray may be the plate itself.
        """
        if (support := self.plate_support) is not None:
            is_plate_sized = support.has_rim and support.silhouette.size_m[0] < MAX_PLATE_LENGTH_M
            if support.has_plate and (is_empty or not (is_plate_sized or support.has_crusted_load)):
                return self.remove_support(support, has_plate=True).remove_plate_supports(is_empty=is_empty)
        return self

    def iterate_plate_hypotheses(self) -> Iterator[Scene]:
        """Yield the scenes whose meal may be one plate with its food, most probable first."""
        support = self.plate_support
        is_plate_on_support = support is not None and support.has_plate and not support.has_crusted_load
        if support is not None and is_plate_on_support:
            yield from self.remove_support(support, has_plate=True).iterate_plate_hypotheses()
        yield self
        for neck_width_m in NECK_WIDTHS_M if self.silhouettes else ():
            if (part := self.silhouettes[0].find_widest_part(neck_width_m)) is not None:
                yield self.select_meal(part.contains_points(self.scan.mesh.centroids))
        # A heap can hide the shape of a bowl on a mat, and a plate can be brown.
        if support is not None and not is_plate_on_support:
            yield from self.remove_support(support, has_plate=True).iterate_plate_hypotheses()

    def iterate_enclosing_scenes(self) -> Iterator[Scene]:
        """Yield the scenes before each support was removed, innermost first. A slate or a board can be the plate."""
        if self.with_support is not None:
            yield self.with_support
            yield from self.with_support.iterate_enclosing_scenes()

    def remove_covered_table(self, mesh: Mesh) -> Mesh:
        """Return `mesh`, which is in this scene's frame, without the remnants of the table beneath the plate.

        The table is noisy where it is observed only at grazing angles, so some of it exceeds the tolerance.
        """
        if not self.scan.is_table_observed or not self.silhouettes:
            return mesh
        view, heights_m = self.silhouettes[0].view, mesh.vertices[:, 2]
        is_remnant = heights_m < MAX_REMNANT_HEIGHT_M
        is_remnant[is_remnant] = view.heights_m[view.find_cells(mesh.vertices[is_remnant])] > 2 * MAX_REMNANT_HEIGHT_M
        return mesh.select_faces(~is_remnant[mesh.faces].any(axis=1)) if is_remnant.any() else mesh

    def select_meal(self, face_mask: BoolArray) -> Scene:
        """Return the scene that is centred on the meal's faces in `face_mask`. The others join the surroundings."""
        mesh = self.scan.mesh.select_faces(face_mask)
        surroundings = concatenate_meshes([self.scan.mesh.select_faces(~face_mask), self.scan.surroundings])
        scan = replace(self.scan, mesh=mesh, surroundings=surroundings)
        return replace(self, scan=scan.apply_transform(make_translation([*-mesh.bounds.mean(axis=0)[:2], 0])))

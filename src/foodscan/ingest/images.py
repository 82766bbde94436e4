"""Decodes depth and colour images. The size in each header is checked before any pixel is decompressed."""

import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from foodscan.errors import ScanError
from foodscan.geometry.arrays import UInt8Array
from foodscan.ingest.intrinsics import ImageSize
from foodscan.ingest.limits import check_frame_size, make_frame_size_error

# The networks' input resolutions are far lower than this.
MAX_PHOTO_SIDE_PX = 1280
_PILLOW_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP")
_MAX_CHANNEL_COUNT = 4
# In order of preference.
_EXR_DEPTH_CHANNELS = ("Z", r"(.*\.)?depth(\.[ZV])?", "[YV]", "[RGB]")
# The inverse of the transposition that displays an image, by EXIF orientation.
_INVERSE_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
# From a centimetre in metres, to 100 m in millimetres.
_PACKED_DEPTH_RANGE = (0.01, 1e5)


def read_depth_image(path: Path) -> np.ndarray:
    """Return the (height, width) integer or float values of a PNG, TIFF, EXR or NPY file, in stored pixel order."""
    decoders = {".npy": _decode_npy, ".exr": _decode_exr, ".tif": _decode_tiff, ".tiff": _decode_tiff}
    with _report_decoding_errors(path):
        depth = decoders.get(path.suffix.lower(), _decode_png)(path).squeeze()
    # Renderers repeat the depth in every colour channel.
    if depth.shape[2:] in ((3,), (4,)) and np.array_equal(depth[..., :2], depth[..., 1:3], equal_nan=True):
        depth = depth[..., 0]
    if depth.ndim != 2 or depth.itemsize == 1:
        raise ScanError(
            f"{path} is a false-colour or 8-bit visualisation of depth, and contains no distances. Use the recording, "
            "a 16-bit or float image, or the .raw file that the RealSense Viewer saves beside the image."
        )
    return depth


def read_colour_image(path: Path, depth_size: ImageSize) -> UInt8Array:
    """Return (height, width, 3) RGB at the file's resolution, in the pixel order of a depth image of `depth_size`.

    Depth is stored in sensor order, so the EXIF orientation applies only if the aspect ratio of the depth requires it.
    """
    with _report_decoding_errors(path), _open_frame_image(path) as image:
        colour = _decode_in_sensor_order(path, image)
        if not depth_size.has_aspect_ratio_of(ImageSize.from_image(colour)):
            displayed_colour = np.array(ImageOps.exif_transpose(image).convert("RGB"))
            if not depth_size.has_aspect_ratio_of(ImageSize.from_image(displayed_colour)):
                raise ScanError(
                    f"{path} is {ImageSize.from_image(colour)}, but its depth image is {depth_size}, which is another "
                    "aspect ratio. Export depth aligned to colour, with the intrinsics of the aligned frames."
                )
            return displayed_colour
    return colour


def read_photo(path: Path) -> UInt8Array:
    """Return a photo as (height, width, 3) RGB, downscaled and with its EXIF orientation applied."""
    with _report_decoding_errors(path), _open_image(path) as image:
        image.thumbnail((MAX_PHOTO_SIDE_PX, MAX_PHOTO_SIDE_PX))
        return np.array(ImageOps.exif_transpose(image).convert("RGB"))


@contextmanager
def _report_decoding_errors(path: Path) -> Iterator[None]:
    """Convert the exceptions of the decoders, which have no common base class, to `ScanError`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except ScanError, ImportError, PermissionError:
        raise
    except Image.DecompressionBombError as error:
        raise make_frame_size_error(str(path)) from error
    except Exception as error:
        raise ScanError(f"{path} is truncated or is not an image ({error}). Copy or export it again.") from error


def _open_image(path: Path) -> Image.Image:
    """Read the header of an image. The format is identified by content, since phones name HEIC files .jpg too."""
    with path.open("rb") as file:
        is_heif = file.read(8).endswith(b"ftyp")
    if not is_heif:
        return Image.open(path, formats=_PILLOW_FORMATS)
    from pillow_heif import register_heif_opener  # Slow to import.

    register_heif_opener()
    return Image.open(path)


@contextmanager
def _open_frame_image(path: Path) -> Iterator[Image.Image]:
    with _open_image(path) as image:
        check_frame_size(*image.size, path)
        yield image


def _check_array_shape(shape: tuple[int, ...], path: Path) -> None:
    """Raise `ScanError` unless `shape` is that of one frame within the pixel limit."""
    *channel_counts, short_side_px, long_side_px = sorted((1, 1, *shape))
    if math.prod(channel_counts) > _MAX_CHANNEL_COUNT or not math.prod(shape):
        raise ScanError(f"{path} contains an array of shape {shape}, not one image. Save each frame in its own file.")
    check_frame_size(long_side_px, short_side_px, path)


def _decode_in_sensor_order(path: Path, image: Image.Image) -> UInt8Array:
    if image.format not in ("HEIF", "TIFF"):  # OpenCV is faster than Pillow.
        return _decode_with_opencv(path, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
    # The decoders of these two formats always apply the orientation.
    orientation = image.info.get("original_orientation") or image.getexif().get(ExifTags.Base.Orientation, 1)
    rgb_image = image.convert("RGB")
    if orientation in _INVERSE_TRANSPOSITIONS:
        rgb_image = rgb_image.transpose(_INVERSE_TRANSPOSITIONS[orientation])
    return np.array(rgb_image)


def _decode_with_opencv(path: Path, imread_flags: int) -> np.ndarray:
    image = cv2.imdecode(np.fromfile(path, np.uint8), imread_flags)
    if image is None:
        raise ValueError("the pixel data cannot be decoded")
    return image


def _decode_png(path: Path) -> np.ndarray:
    with _open_frame_image(path):
        pixels = _decode_with_opencv(path, cv2.IMREAD_UNCHANGED)
    return _unpack_float_pixels(pixels) if pixels.dtype == np.uint8 and pixels.shape[2:] == (4,) else pixels


def _unpack_float_pixels(bgra: UInt8Array) -> np.ndarray:
    """Return the little-endian float32 that each pixel's four bytes encode, or `bgra` if they are not distances.

    PNG has no float type. The bytes are in BGRA order if OpenCV wrote them and otherwise in RGBA order. The wrong order
    swaps the high and low bytes of the mantissa, which gives a much noisier image.
    """
    candidates = [
        np.nan_to_num(np.ascontiguousarray(pixels).view("<f4")[..., 0], posinf=0, neginf=0)
        for pixels in (bgra, bgra[..., [2, 1, 0, 3]])
    ]
    # An opaque alpha channel decodes to negative values or NaN, and a transparent one to values near zero.
    candidates = [
        depth
        for depth in candidates
        if depth.any() and _PACKED_DEPTH_RANGE[0] < np.median(depth[depth != 0]) < _PACKED_DEPTH_RANGE[1]
    ]
    return min(candidates, key=lambda depth: np.abs(np.diff(depth, 2).clip(-1e5, 1e5)).mean(), default=bgra)


def _decode_npy(path: Path) -> np.ndarray:
    array = np.lib.format.open_memmap(path, mode="r")  # This reads only the header, and never unpickles.
    _check_array_shape(array.shape, path)
    if array.dtype.kind not in "uif":
        raise ValueError(f"its dtype is {array.dtype}, not an integer or float type")
    return np.array(array, array.dtype.newbyteorder("="))


def _decode_tiff(path: Path) -> np.ndarray:
    import tifffile  # Slow to import.

    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        _check_array_shape(page.shape, path)
        _check_array_shape(page.chunks, path)  # A tile may be larger than its image.
        return page.asarray(maxworkers=1)


def _decode_exr(path: Path) -> np.ndarray:
    import OpenEXR

    with path.open("rb") as file:
        parts = OpenEXR.File(file, header_only=True).parts
        header = parts[0].header
        if len(parts) > 1 or header["type"] not in (OpenEXR.scanlineimage, OpenEXR.tiledimage):
            raise ScanError(f"{path} is a multi-part or deep EXR file. Export the depth as a single flat image.")
        (left, top), (right, bottom) = np.array(header["dataWindow"]).tolist()
        check_frame_size(right - left + 1, bottom - top + 1, path)
        # The library decodes every channel, so those beyond RGBA count towards the limit.
        layer_count = math.ceil(len(header["channels"]) / _MAX_CHANNEL_COUNT)
        check_frame_size(right - left + 1, (bottom - top + 1) * layer_count, path)
        file.seek(0)
        channels = OpenEXR.File(file, separate_channels=True).channels()
    return _select_depth_channel({name: channel.pixels for name, channel in channels.items()}, path)


def _select_depth_channel(channels: dict[str, np.ndarray], path: Path) -> np.ndarray:
    """Return the EXR channel with the depth, or the RGB channels if any of them may be the depth."""
    if len(channels) == 1:
        return next(iter(channels.values()))
    for pattern in _EXR_DEPTH_CHANNELS:
        if names := [name for name in channels if re.fullmatch(pattern, name, re.IGNORECASE)]:
            return np.dstack([channels[name] for name in names if channels[name].any()] or [channels[names[0]]])
    raise ScanError(f"{path} has the channels {', '.join(channels)}. Export the depth as a channel named Z.")

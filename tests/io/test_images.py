import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from jhough import JhoughError, read_image
from jhough.io import fingerprint, read_picture
from jhough.io.images import list_images
from jhough.io.tiff import count_pages
from tests.drawn import damaged, write, write_image


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)


@pytest.mark.parametrize("suffix", [".png", ".bmp", ".webp", ".ppm", ".tif"])
def test_colour_comes_in_rgb_order(tmp_path, suffix):
    pixels, path = noise(5, 7, 3), tmp_path / f"a{suffix}"
    Image.fromarray(pixels).save(path, lossless=True)
    np.testing.assert_array_equal(read_image(path), pixels, strict=True)


def test_png_keeps_sixteen_bits(tmp_path):
    pixels = noise(5, 7, dtype=np.uint16)
    path = write_image(tmp_path / "a.png", pixels)
    np.testing.assert_array_equal(read_image(path), pixels, strict=True)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
def test_exif_rotation_is_undone_as_a_viewer_does(tmp_path, suffix, orientation):
    path, exif = tmp_path / f"a{suffix}", Image.Exif()
    exif[274] = orientation
    stored = Image.fromarray(noise(8, 16, 3 if suffix == ".jpg" else 4))
    stored.save(path, exif=exif, lossless=True, exact=True, quality=100, subsampling=0)
    stored.getexif()[274] = orientation
    shown = np.asarray(ImageOps.exif_transpose(stored)).astype(int)
    pixels, alpha = read_picture(path)
    np.testing.assert_allclose(pixels, shown[..., :3], atol=6)
    np.testing.assert_array_equal(read_image(path), pixels)
    if suffix != ".jpg":
        np.testing.assert_allclose(alpha, shown[..., 3] / shown[..., 3].max(), atol=1e-6)


def test_opaque_picture_has_no_alpha(tmp_path):
    path = write_image(tmp_path / "a.png", np.full((4, 6, 4), 255, np.uint8))
    assert read_picture(path)[1] is None


@pytest.mark.parametrize("planar", ["contig", "separate"])
@pytest.mark.parametrize("channels", [2, 3, 4, 5])
def test_tiff_keeps_every_channel_at_full_depth(tmp_path, channels, planar):
    pixels, path = noise(6, 9, channels, dtype=np.uint16), tmp_path / "a.tif"
    stored = np.moveaxis(pixels, 2, 0) if planar == "separate" else pixels
    tifffile.imwrite(path, stored, photometric="minisblack", planarconfig=planar)
    np.testing.assert_array_equal(read_image(path), pixels, strict=True)


def test_tiff_stack_is_never_read_as_its_first_page(tmp_path):
    stack, path = noise(5, 6, 9), tmp_path / "stack.tif"
    tifffile.imwrite(path, stack)
    assert count_pages(path) == 5
    np.testing.assert_array_equal(read_image(path, page=3), stack[3])
    for page in (None, 5, -1):
        with pytest.raises(JhoughError, match=r"stack of 5 images.*page="):
            read_image(path, page=page)


def test_tiff_pages_of_different_sizes_are_separate_images(tmp_path):
    pages, path = [noise(6, 9), noise(4, 5, 3)], tmp_path / "a.tif"
    for page in pages:
        tifffile.imwrite(path, page, append=True)
    assert count_pages(path) == 2
    np.testing.assert_array_equal(read_image(path, page=1), pages[1])


@pytest.mark.parametrize("truncate", [False, True])
def test_microscope_channels_stay_together_in_each_page(tmp_path, truncate):
    stack, path = noise(3, 2, 6, 9, dtype=np.uint16), tmp_path / "a.tif"
    tifffile.imwrite(path, stack, imagej=True, metadata={"axes": "TCYX"}, truncate=truncate)
    assert count_pages(path) == 3
    np.testing.assert_array_equal(read_image(path, page=2), np.moveaxis(stack[2], 0, 2))


@pytest.mark.parametrize("mode", ["1", "P", "CMYK"])
def test_tiff_colours_are_those_that_a_viewer_shows(tmp_path, mode):
    picture, path = Image.fromarray(noise(6, 9, 3)).convert(mode), tmp_path / "a.tif"
    picture.save(path)
    pixels, shown = read_image(path), np.asarray(picture.convert("L" if mode == "1" else "RGB"))
    np.testing.assert_allclose(pixels / pixels.max(), shown / shown.max(), atol=0.01)


def test_tiff_in_which_zero_is_white_is_inverted(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise(6, 9), photometric="miniswhite")
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), 255 - noise(6, 9))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".bmp", ".webp", ".ppm"])
def test_half_a_file_is_refused_by_name(tmp_path, suffix):
    whole = cv2.imencode(suffix, noise(64, 96, 3))[1].tobytes()
    with pytest.raises(JhoughError, match=f"half{suffix}"):
        read_image(write(tmp_path / f"half{suffix}", whole[: len(whole) // 2]))


def test_jpeg_ends_at_its_own_marker_not_at_a_thumbnails_or_the_files_end(tmp_path):
    thumbnail = cv2.imencode(".jpg", noise(8, 8))[1].tobytes()
    Image.fromarray(noise(64, 96)).save(path := tmp_path / "a.jpg", comment=thumbnail)
    whole = path.read_bytes()
    assert read_image(write(path, whole + b"\xff\xda a phone's clip")).shape == (64, 96)
    with pytest.raises(JhoughError, match="cut off"):
        read_image(write(path, whole[:-500]))


@pytest.mark.parametrize("pages", [1, 6])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metadata": None},
        {"imagej": True, "metadata": {"axes": "ZYX"}},
        {"compression": "lzw"},
        {"compression": "jpeg"},
    ],
)
def test_half_a_tiff_is_not_taken_for_a_whole_one(tmp_path, pages, options):
    tifffile.imwrite(path := tmp_path / "a.tif", noise(pages, 64, 96), **options)
    assert count_pages(path) == pages
    write(path, path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(JhoughError, match="cut-off"):
        read_image(path)


@pytest.mark.parametrize(("content", "cause"), [("", "empty"), ("hello", "not a PNG")])
def test_file_that_is_no_image_is_refused_by_name(tmp_path, content, cause):
    with pytest.raises(JhoughError, match=f"a.png is.*{cause}"):
        read_image(write(tmp_path / "a.png", content))


def test_missing_file_and_folder_are_refused_by_name(tmp_path):
    for path in (tmp_path / "gone.png", tmp_path):
        with pytest.raises(JhoughError, match=path.name):
            read_image(path)


def test_png_past_the_pixel_limit_is_refused_from_its_header(tmp_path):
    png = bytearray(cv2.imencode(".png", noise(4, 4))[1])
    png[16:24] = struct.pack(">II", 100_000, 100_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    with pytest.raises(JhoughError, match="limit"):
        read_image(write(tmp_path / "a.png", bytes(png)))


def test_tiff_past_the_pixel_limit_is_refused_from_its_header(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise(5, 6), metadata=None, compression="zlib")
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        for name in ("ImageWidth", "ImageLength"):
            tiff.pages[0].tags[name].overwrite(100_000)
    with pytest.raises(JhoughError, match="limit"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("apart", ["time points", "positions"])
def test_each_plane_of_a_series_of_ome_files_is_read_once(tmp_path, apart):
    planes = noise(3, 2, 6, 9)

    def image(files):
        blocks = "".join(
            f'<TiffData FirstT="{t}" FirstC="{c}" IFD="{c}" PlaneCount="1">'
            f'<UUID FileName="{file}.ome.tif">urn:uuid:{file}</UUID></TiffData>'
            for t, file in enumerate(files)
            for c in range(2)
        )
        return (
            '<Image><Pixels DimensionOrder="XYCZT" Type="uint8" SizeX="9" SizeY="6" SizeZ="1" '
            f'SizeC="2" SizeT="{len(files)}"><Channel/><Channel/>{blocks}</Pixels></Image>'
        )

    images = image([0, 1, 2]) if apart == "time points" else image([0]) + image([1]) + image([2])
    for file, own in enumerate(planes):
        xml = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{file}">{images}</OME>'
        )
        tifffile.imwrite(tmp_path / f"{file}.ome.tif", own, description=xml, metadata=None)
    with tifffile.TiffFile(tmp_path / "1.ome.tif") as tiff:
        assert sum(series.size for series in tiff.series) == planes.size
    read = list(map(read_image, list_images(tmp_path)))
    np.testing.assert_array_equal(read, np.moveaxis(planes, 1, 3))


def test_tiff_mask_page_masks_its_image(tmp_path):
    valid = noise(6, 9) > 50
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as tiff:
        tiff.write(noise(6, 9, 3), metadata=None)
        tiff.write(valid, photometric="mask", subfiletype=4, metadata=None)
    assert count_pages(path) == 1
    np.testing.assert_array_equal(read_image(path).data, noise(6, 9, 3))
    np.testing.assert_array_equal(read_image(path, channels=1).mask, ~valid)


@pytest.mark.parametrize(("dtype", "nodata"), [("int16", -9999), ("float32", -3.4028234e38)])
def test_tiff_no_data_pixels_are_masked(tmp_path, dtype, nodata):
    pixels = noise(6, 9).astype(dtype)
    pixels[1, 2] = nodata
    tifffile.imwrite(tmp_path / "a.tif", pixels, extratags=[(42113, "s", 0, str(nodata))])
    image = read_image(tmp_path / "a.tif")
    assert (image.dtype, np.argwhere(image.mask).tolist()) == (dtype, [[1, 2]])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_fourth_channel_of_a_saved_array_is_alpha_only_if_it_looks_so(tmp_path, dtype):
    pixels, path = noise(6, 9, 4, dtype=dtype), tmp_path / "a.tif"
    tifffile.imwrite(path, pixels, photometric="rgb")
    np.testing.assert_array_equal(read_image(path), pixels, strict=True)
    pixels[:3, :, 3], pixels[3:, :, 3] = 0, np.iinfo(dtype).max
    tifffile.imwrite(path, pixels, photometric="rgb")
    assert [part.shape for part in read_picture(path)] == [(6, 9, 3), (6, 9)]


def test_projection_joins_the_planes_of_each_time_point(tmp_path):
    stack, path = noise(2, 5, 3, 6, 9, dtype=np.uint16), tmp_path / "a.tif"
    tifffile.imwrite(path, stack, imagej=True, metadata={"axes": "TZCYX"})
    assert (count_pages(path), count_pages(path, "max")) == (10, 2)
    brightest = read_image(path, page=1, project="max", channels=2)
    np.testing.assert_array_equal(brightest, stack[1, :, 2].max(axis=0), strict=True)
    mean = read_image(path, page=0, project="mean", channels=[2, 0])
    np.testing.assert_allclose(mean, np.moveaxis(stack[0].mean(axis=0)[[2, 0]], 0, 2))
    for options, cause in (({"channels": 3}, "has 3 channels"), ({"project": "sum"}, "max or")):
        with pytest.raises(JhoughError, match=cause):
            read_image(path, page=0, **options)


def test_projection_of_unnamed_axes_joins_all_pages_of_one_size(tmp_path):
    stack, path = noise(5, 6, 9), tmp_path / "a.tif"
    for page in stack:
        tifffile.imwrite(path, page, append=True)
    np.testing.assert_array_equal(read_image(path, project="max"), stack.max(axis=0))
    tifffile.imwrite(path, noise(1, 9), append=True)
    with pytest.raises(JhoughError, match="differ in size"):
        read_image(path, project="max")


def test_jfif_and_gif_are_listed_and_read(tmp_path):
    Image.fromarray(noise(6, 9)).save(tmp_path / "a.gif")
    Image.fromarray(noise(6, 9)).save(tmp_path / "b.jfif", "jpeg")
    gif, jfif = map(read_image, list_images(tmp_path))
    np.testing.assert_array_equal(gif[..., 0], noise(6, 9))
    assert jfif.shape == (6, 9)


def test_fingerprint_follows_the_picture_and_not_its_type():
    image = noise(6, 9)
    assert fingerprint(image) == fingerprint(image[..., None] / 255) != fingerprint(image[::-1])


def test_folder_lists_any_script_and_letter_case_but_no_hidden_file(tmp_path):
    names = ["a b.JPG", "été.png", "画像.png"]
    for name in [*names, "._a b.JPG", ".hidden.png"]:
        write_image(tmp_path / name)
    write(tmp_path / "notes.txt", "")
    assert [path.name for path in list_images(tmp_path)] == names
    assert all(read_image(path).shape == (100, 200) for path in list_images(tmp_path))


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
@given(data=st.data())
def test_damaged_image_gives_only_the_librarys_error(tmp_path_factory, suffix, data):
    content = data.draw(damaged(cv2.imencode(suffix, noise(8, 8, 3))[1].tobytes()))
    path = write(tmp_path_factory.getbasetemp() / f"damaged{suffix}", content)
    try:
        assert read_image(path).ndim in (2, 3)
    except JhoughError as error:
        assert path.name in str(error)


def test_public_portraits_are_all_upright(public_data):
    first, *others = map(read_image, list_images(public_data / "formats/exif"))
    assert len(others) == 7
    assert all(cv2.absdiff(first, other).mean() < 4 for other in others)


def test_public_png_suite_agrees_with_pillow(public_data):
    for path in list_images(public_data / "formats/png"):
        pixels = np.atleast_3d(read_image(path))
        with Image.open(path) as picture:
            if picture.mode.startswith("I"):
                np.testing.assert_array_equal(pixels[..., 0], picture)
                continue
            shown = np.asarray(ImageOps.exif_transpose(picture).convert("RGBA"))[..., :3]
        assert (pixels.dtype == np.uint16) == path.stem.endswith("16"), path
        pixels = pixels >> 8 if pixels.dtype == np.uint16 else pixels
        np.testing.assert_array_equal(np.broadcast_to(pixels, shown.shape), shown, path.name)


def test_public_tiffs_are_read_at_full_depth(public_data):
    images = {path.stem: read_image(path) for path in list_images(public_data / "formats/tiff")}
    assert images["poppies"].shape == (1008, 756, 3)
    assert images.pop("shapes_hyper").shape == (72, 128, 7)
    assert images["shapes_lzw_12bps"].max() == 4095
    assert images["earthlab"].dtype == np.int16
    for name in (name for name in images if name.startswith("shapes")):
        difference = images[name] / images[name].max() - images["shapes_uncompressed"] / 255
        assert np.abs(difference).mean() < 0.02, name

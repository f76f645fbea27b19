from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import apply_color_lut

import imgcompress as ic
from imgcompress.exceptions import InputError
from tests.helpers.instrument_files import (
    create_dataset,
    create_volume,
    read_physical_values,
    write_dataset,
    write_dicom,
)

pytestmark = pytest.mark.filterwarnings("error")


def restore_file(run_cli, options=""):
    """Compress and restore a.dcm, and return the codec."""
    (row,) = run_cli(f"compress a.dcm --json {options}").json_rows
    assert run_cli("decompress compressed/a.dcm.lrk").exit_code == 0
    return row["codec"]


def assert_same_bytes():
    assert Path("restored/a.dcm").read_bytes() == Path("a.dcm").read_bytes()


def create_item(**attributes):
    item = pydicom.Dataset()
    item.update(attributes)
    return item


@pytest.mark.parametrize("options", ["", "--max-error 2"])
@pytest.mark.parametrize(("unused_bits", "is_encoded"), [(None, True), (0, True), (0x4000, False)])
def test_unused_bits_are_ignored_and_restored(run_cli, unused_bits, is_encoded, options):
    samples = create_volume() - 1000
    words = samples if unused_bits is None else samples & 0x0FFF | unused_bits
    write_dataset("a.dcm", create_dataset(words, BitsStored=12, HighBit=11))

    assert (restore_file(run_cli, options) != "deflate") == is_encoded
    np.testing.assert_allclose(ic.decompress("compressed/a.dcm.lrk"), samples, atol=2 if options else 0, rtol=0)
    np.testing.assert_array_equal(pydicom.dcmread("restored/a.dcm").pixel_array, ic.decompress("compressed/a.dcm.lrk"))
    if not options:
        assert_same_bytes()


@pytest.mark.parametrize("shape", [(3, 40, 48), (2, 3, 40, 48)])
def test_planar_color_is_interleaved(run_cli, shape):
    planes = create_volume(shape, "uint8", amplitude=100)
    samples = np.moveaxis(planes, -3, -1)
    write_dataset("a.dcm", create_dataset(samples, "RGB", PlanarConfiguration=1, PixelData=planes.tobytes()))

    assert restore_file(run_cli) != "deflate"
    assert_same_bytes()
    np.testing.assert_array_equal(ic.decompress("compressed/a.dcm.lrk"), samples)


def test_lossy_file_declares_its_derivation(run_cli):
    samples = create_volume()
    samples[:, :5] = -2000
    dataset = create_dataset(samples, RescaleSlope=1, RescaleIntercept=-1024, DataSetTrailingPadding=bytes(8))
    dataset.add_new("PixelPaddingValue", "SS", -2000)
    write_dataset("a.dcm", dataset)
    restore_file(run_cli, "--max-error 3")

    restored = pydicom.dcmread("restored/a.dcm")
    assert np.abs(restored.pixel_array - samples).max() == 3
    np.testing.assert_array_equal(restored.pixel_array == -2000, samples == -2000)
    assert restored.LossyImageCompression == "01"
    assert restored.LossyImageCompressionRatio > 2
    assert restored.ImageType == ["DERIVED", "PRIMARY", "AXIAL"]
    assert restored.SOPInstanceUID == restored.file_meta.MediaStorageSOPInstanceUID != dataset.SOPInstanceUID
    assert restored.SOPInstanceUID.is_valid
    assert restored.SourceImageSequence[0].ReferencedSOPInstanceUID == dataset.SOPInstanceUID
    changed_keywords = {element.keyword for element in dataset if restored[element.tag] != element}
    assert changed_keywords == {"ImageType", "SOPInstanceUID", "PixelData"}


def test_each_lossy_step_has_a_reproducible_uid_and_a_ratio(run_cli):
    write_dicom("0.dcm", create_volume())
    for index in range(2):
        Path("a.lrk").write_bytes(ic.compress(f"{index}.dcm", max_error=index + 1))
        run_cli(f"decompress a.lrk -o {index + 1}.dcm")

    datasets = [pydicom.dcmread(f"{index}.dcm") for index in range(3)]
    assert len({dataset.SOPInstanceUID for dataset in datasets}) == 3
    assert len(datasets[2].LossyImageCompressionRatio) == len(datasets[2].LossyImageCompressionMethod) == 2
    assert ic.compress("1.dcm", max_error=2) == Path("a.lrk").read_bytes()


def test_each_frame_has_its_rescale(run_cli):
    samples = create_volume((4, 40, 48))
    slopes = [1, 0.5, 0.5, 2]
    frame_groups = [
        create_item(PixelValueTransformationSequence=[create_item(RescaleSlope=slope, RescaleIntercept=0)])
        for slope in slopes
    ]
    write_dataset("a.dcm", create_dataset(samples, PerFrameFunctionalGroupsSequence=frame_groups))
    restore_file(run_cli, "--max-error 4")

    scales = np.reshape(slopes, (4, 1, 1))
    restored_values = pydicom.dcmread("restored/a.dcm").pixel_array * scales
    assert np.abs(restored_values - samples * scales).max() == 4
    np.testing.assert_array_equal(ic.decompress("compressed/a.dcm.lrk"), restored_values)
    np.testing.assert_array_equal(ic.decompress("compressed/a.dcm.lrk", frames=slice(2, 4)), restored_values[2:])


@pytest.mark.parametrize(
    ("transfer_syntax", "encode_frame"),
    [
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.JPEG2000Lossless, lambda frame: imagecodecs.jpeg2k_encode(frame, codecformat="j2k")),
        (uid.JPEGLosslessSV1, lambda frame: imagecodecs.jpeg8_encode(frame, lossless=True, bitspersample=16)),
    ],
)
def test_encapsulated_file_is_embedded_and_decoded(run_cli, transfer_syntax, encode_frame):
    samples = create_volume(dtype="uint16")
    dataset = create_dataset(samples, PixelData=encapsulate([bytes(encode_frame(frame)) for frame in samples]))
    dataset.file_meta.TransferSyntaxUID = transfer_syntax
    write_dataset("a.dcm", dataset)
    restore_file(run_cli, "--max-error 5")

    assert_same_bytes()
    np.testing.assert_array_equal(ic.decompress("compressed/a.dcm.lrk"), samples)
    with pytest.raises(InputError, match="truncated"):
        ic.compress(Path("a.dcm").read_bytes()[:-500])


def test_palette_indices_stay_exact_and_show_their_colors(run_cli):
    dataset = create_dataset(create_volume((40, 48), "uint8", amplitude=100), "PALETTE COLOR")
    for index, color in enumerate(("Red", "Green", "Blue")):
        dataset.add_new(f"{color}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        dataset.add_new(f"{color}PaletteColorLookupTableData", "OW", (np.arange(256, dtype="<u2") << index).tobytes())
    write_dataset("a.dcm", dataset)
    restore_file(run_cli, "--max-error 5")
    run_cli("decompress compressed/a.dcm.lrk -o a.tif")

    assert_same_bytes()
    colors = apply_color_lut(dataset.pixel_array, dataset)
    with tifffile.TiffFile("a.tif") as tiff:
        np.testing.assert_array_equal(tiff.pages.first.colormap.T[tiff.asarray()], colors)
    run_cli("compress a.dcm --strip -o stripped.lrk")
    np.testing.assert_array_equal(ic.decompress("stripped.lrk"), colors)


def test_series_is_a_stack_in_slice_order(run_cli):
    Path("series").mkdir()
    samples = create_volume((5, 40, 48))
    names = ["c", "1.2.840.9", "IM2", "a.IMA", "b.dcm"]
    for index, name in enumerate(names):
        # The normal of this plane is the negative x axis.
        geometry = {"ImageOrientationPatient": [0, 1, 0, 0, 0, -1], "ImagePositionPatient": [-2 * index, 0, 0]}
        write_dicom(f"series/{name}", samples[index], scale=index + 1, offset=0, InstanceNumber=9 - index, **geometry)
    Path("series/README").write_text("not an image")

    assert run_cli("variance series --layout images").exit_code == 0
    (row,) = [row for row in run_cli("svd series --layout images -r 5 --json").json_rows if row["status"] == "ok"]

    values = [read_physical_values(f"series/{name}") for name in names]
    np.testing.assert_allclose(ic.decompress(row["lrk"]), values, atol=100)
    result = ic.approximate(sorted(f"series/{name}" for name in names), "svd", layout="images", rank=5)
    assert ic.info(result.data).names == names


def test_archive_restores_files_without_suffixes_or_pixels(run_cli):
    Path("study").mkdir()
    write_dicom("study/IM1", create_volume())
    report = create_dataset(create_volume())
    del report.PixelData
    write_dataset("study/SR1", report)
    write_dataset("study/DICOMDIR", report)
    Image.new("L", (4, 4)).save("study/preview", "png")
    run_cli("compress study --copy-others -o archive")
    run_cli("decompress archive/study")

    assert {path.name for path in Path("archive/study").glob("[!.i]*")} == {"IM1.lrk", "SR1.lrk", "DICOMDIR", "preview"}
    for path in Path("study").iterdir():
        assert ("restored" / path).read_bytes() == path.read_bytes()
    assert run_cli("verify study archive").exit_code == 0


def test_huge_frame_count_is_refused(working_directory):
    write_dicom("a.dcm", create_volume(), NumberOfFrames=2 * 10**9)

    with pytest.raises(InputError, match="pixel data has 19,200 bytes; expected 7,680,000,000,000"):
        ic.compress("a.dcm")

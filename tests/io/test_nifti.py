from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile

import imgcompress as ic
from imgcompress.exceptions import InputError
from tests.helpers.instrument_files import create_volume, read_physical_values, write_nifti


@pytest.mark.parametrize("image_class", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize(("byte_order", "dtype"), [("<", "float32"), (">", "int16")])
def test_lossy_file_has_the_same_header(run_cli, image_class, byte_order, dtype):
    write_nifti("a.nii", create_volume((3, 4, 20, 24), dtype), -0.3, 7, image_class, byte_order)
    run_cli("compress a.nii --max-error 2")
    run_cli("decompress compressed/a.nii.lrk")

    image = nibabel.load("a.nii")
    restored_image = nibabel.load("restored/a.nii")
    assert restored_image.header == image.header
    assert restored_image.header.extensions == image.header.extensions
    assert 1 < np.abs(restored_image.get_fdata() - image.get_fdata()).max() <= 2


def test_each_volume_is_one_row(run_cli):
    write_nifti("fmri.nii.gz", create_volume((7, 5, 20, 24)))

    (row,) = run_cli("nmf fmri.nii.gz --layout images -r 5 --json").json_rows

    assert row["frames"] == 7
    errors = tifffile.imread(row["image"]) - read_physical_values("fmri.nii.gz")
    assert row["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-3)


def test_frames_selects_volumes(working_directory):
    write_nifti("a.nii", create_volume((7, 5, 20, 24)))

    volumes = ic.decompress(ic.compress("a.nii"), frames=slice(2, 4))

    np.testing.assert_allclose(volumes, read_physical_values("a.nii")[2:4], rtol=1e-6)


def test_each_subject_is_one_row(run_cli):
    Path("subjects").mkdir()
    for seed in range(3):
        write_nifti(f"subjects/{seed}.nii.gz", create_volume(seed=seed))

    (row,) = run_cli("pca subjects --layout images --axes CYX -r 2 --json").json_rows

    assert (row["frames"], row["channels"]) == (3, 5)


def test_gray_keeps_the_slices(working_directory):
    write_nifti("a.nii", create_volume((7, 5, 20, 24)))

    assert ic.decompress(ic.compress("a.nii", gray=True)).shape == (7, 5, 20, 24)


def test_rgb_voxels_are_bands(working_directory):
    samples = np.moveaxis(create_volume((3, 4, 20, 24), "uint8", amplitude=100), 0, -1).copy()
    voxels = samples.view([(name, "u1") for name in "RGB"])[..., 0]
    nibabel.Nifti1Image(voxels.T, np.eye(4)).to_filename("a.nii")

    np.testing.assert_array_equal(ic.decompress(ic.compress("a.nii")), samples)


@pytest.mark.parametrize(("dtype", "intent"), [("complex64", "none"), ("int16", "label")])
def test_complex_samples_and_labels_stay_exact(run_cli, dtype, intent):
    image = nibabel.Nifti1Image(create_volume(dtype=dtype), np.eye(4))
    image.header.set_intent(intent)
    image.to_filename("a.nii")
    run_cli("compress a.nii --max-error 5")
    run_cli("decompress compressed/a.nii.lrk")

    assert Path("restored/a.nii").read_bytes() == Path("a.nii").read_bytes()


def test_huge_shape_is_refused():
    header = nibabel.Nifti2Header()
    header.set_data_shape((10**6, 10**6, 10**6))

    with pytest.raises(InputError, match="truncated: its size is 1,540 bytes"):
        ic.compress(header.binaryblock + bytes(1000))

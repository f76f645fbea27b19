"""FITS, DICOM and NIfTI files, written and read with their own libraries."""

from pathlib import Path

import nibabel
import numpy as np
import pydicom
from astropy.io import fits
from pydicom import uid
from pydicom.pixels import apply_modality_lut

PATIENT_NAME = "Private^Person"


def create_volume(shape=(5, 40, 48), dtype="int16", seed=0, amplitude=900):
    """Return smooth, noisy, positive samples that compress better than their embedded file."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[: shape[-2], : shape[-1]]
    pattern = 1.1 + np.sin(x / 7) * np.cos(y / 9)
    gains = rng.uniform(0.5, 1, (*shape[:-2], 1, 1))
    return (amplitude * (pattern * gains + rng.uniform(0, 0.02, shape))).astype(dtype)


def create_scaled_hdu(samples, scale, offset, hdu_class=fits.ImageHDU, **cards):
    """Return an HDU that stores `samples` unchanged."""
    hdu = hdu_class(samples.copy(), do_not_scale_image_data=True)
    hdu.header.update(BSCALE=scale, BZERO=offset, **cards)
    return hdu


def write_fits(path, samples, scale=0.1, offset=50.0, **cards):
    create_scaled_hdu(samples, scale, offset, fits.PrimaryHDU, OBSERVER=PATIENT_NAME, **cards).writeto(
        path, checksum=True
    )
    return Path(path)


def write_nifti(path, samples, scale=0.1, offset=50.0, image_class=nibabel.Nifti1Image, byte_order="<"):
    """Write `samples`, whose last axis is x."""
    header = image_class.header_class(endianness=byte_order)
    header.set_data_dtype(samples.dtype)
    image = image_class(samples.T, np.diag([2.0, 3.0, 4.0, 1.0]), header)
    image.header.set_slope_inter(scale, offset)
    image.header["descrip"] = PATIENT_NAME
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"an extension"))
    image.to_filename(path)
    return Path(path)


def create_dataset(samples, photometric="MONOCHROME2", **attributes):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = uid.CTImageStorage
    dataset.SOPInstanceUID = "1.2.3.4"
    dataset.SeriesInstanceUID = "1.2.3"
    dataset.ImageType = ["ORIGINAL", "PRIMARY", "AXIAL"]
    dataset.PatientName = PATIENT_NAME
    dataset.set_pixel_data(samples, photometric, 8 * samples.itemsize, generate_instance_uid=False)
    dataset.update(attributes)
    return dataset


def write_dataset(path, dataset):
    dataset.save_as(path, enforce_file_format=True)
    return Path(path)


def write_dicom(path, samples, scale=0.1, offset=50.0, **attributes):
    return write_dataset(path, create_dataset(samples, RescaleSlope=scale, RescaleIntercept=offset, **attributes))


def read_physical_values(path):
    """Return the values that the library of the format reads, as float64 with x as the last axis."""
    name = Path(path).name
    if ".fits" in name:
        with fits.open(path, checksum=True) as hdus:
            return hdus[0].data.astype(float)
    if ".nii" in name:
        return nibabel.load(path).get_fdata().T
    dataset = pydicom.dcmread(path)
    return apply_modality_lut(dataset.pixel_array, dataset).astype(float)


WRITERS_BY_NAME = {
    "a.fits": write_fits,
    "a.fits.gz": write_fits,
    "a.nii": write_nifti,
    "a.nii.gz": write_nifti,
    "IM0001": write_dicom,
}

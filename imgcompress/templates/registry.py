"""The formats that have a template. A file in any other format is embedded by a lossless target."""

from importlib import import_module

from imgcompress.templates.base import FileTemplate

# The keys are format names of `io.registry`, and are part of the format. A module is imported on first use.
TEMPLATE_CLASSES = {
    "png": "imgcompress.templates.png:PngTemplate",
    "tiff": "imgcompress.templates.tiff.template:TiffTemplate",
    "jpeg": "imgcompress.templates.jpeg:JpegTemplate",
    "npy": "imgcompress.templates.npy:NpyTemplate",
    "pnm": "imgcompress.templates.pnm:PnmTemplate",
    "bmp": "imgcompress.templates.bmp:BmpTemplate",
    "fits": "imgcompress.templates.fits:FitsTemplate",
    "dicom": "imgcompress.templates.dicom:DicomTemplate",
    "nifti": "imgcompress.templates.raw:RawTemplate",
}


def load_template_class(format_name: str) -> type[FileTemplate]:
    """Import and return the template class of a format in TEMPLATE_CLASSES."""
    module_name, class_name = TEMPLATE_CLASSES[format_name].split(":")
    return getattr(import_module(module_name), class_name)

"""Tests of the metadata chunks."""

import numpy as np
import pytest
import tifffile


@pytest.mark.parametrize("command", ["compress", "svd"])
def test_color_map_round_trips(run_cli, camera, command):
    color_map = np.arange(3 * 65536, dtype=np.uint16).reshape(3, -1)[:, ::-1]
    tifffile.imwrite("counts.tif", camera * np.uint16(9), photometric="palette", colormap=color_map)

    encode_result = run_cli(f"{command} counts.tif -o out.lrk")
    assert encode_result.exit_code == 0
    decompress_result = run_cli("decompress out.lrk")
    assert decompress_result.exit_code == 0

    with tifffile.TiffFile("restored/out.tif") as restored_file:
        np.testing.assert_array_equal(restored_file.pages[0].colormap, color_map)

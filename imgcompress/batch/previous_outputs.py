"""Detection of files that a previous command wrote. A matching name alone is not sufficient evidence."""

import os
from collections import defaultdict
from collections.abc import Iterable

from imgcompress.batch.filesystem import has_matching_mtime
from imgcompress.batch.output_names import LRK_SUFFIX, parse_method_output_name, remove_gray_tag
from imgcompress.io.registry import infer_input_format


class PreviousOutputDetector:
    """Recognizes an output by its name and by the modification time that it inherited from one of `input_paths`."""

    def __init__(self, input_paths: Iterable[str] = ()) -> None:
        self._input_paths_by_name: dict[str, list[str]] = defaultdict(list)
        for path in input_paths:
            self._input_paths_by_name[os.path.basename(path)].append(path)

    def is_encoder_output(self, path: str) -> bool:
        """Return whether `path` is a .lrk file, or an image or factors file that an encoding command wrote."""
        if path.endswith(LRK_SUFFIX):
            return True
        lrk_path = os.path.splitext(path)[0] + LRK_SUFFIX
        parsed_name = parse_method_output_name(os.path.basename(path))
        if parsed_name is not None:
            return os.path.exists(lrk_path) or self._has_input_mtime(path, parsed_name.input_name)
        return self.has_output_name(path) and has_matching_mtime(path, lrk_path)

    def has_output_name(self, path: str) -> bool:
        """Return whether `path` matches the output name pattern of an input, and has no .lrk file."""
        if os.path.exists(path + LRK_SUFFIX):
            return False
        parsed_name = parse_method_output_name(os.path.basename(path))
        if parsed_name is not None:
            return parsed_name.input_name in self._input_paths_by_name or parsed_name.has_images_layout
        # `compress --format png` writes a.jpg.png and a.jpg.lrk.
        stem = os.path.splitext(path)[0]
        return bool(infer_input_format(remove_gray_tag(stem))) and os.path.exists(stem + LRK_SUFFIX)

    def is_decoded_image(self, path: str) -> bool:
        """Return whether `path` was restored from one of the input .lrk files, or is an output of an encoder."""
        file_name = os.path.basename(path)
        stems = (file_name, os.path.splitext(file_name)[0])
        if any(self._has_input_mtime(path, stem + LRK_SUFFIX) for stem in stems):
            return True
        return not path.endswith(LRK_SUFFIX) and self.is_encoder_output(path)

    def _has_input_mtime(self, path: str, input_name: str) -> bool:
        input_paths = self._input_paths_by_name.get(input_name, ())
        return any(has_matching_mtime(path, input_path) for input_path in input_paths)

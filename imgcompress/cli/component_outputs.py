"""The optional outputs of svd, pca, nmf and vq for one image or collection: plots, components and the model."""

import io
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from imgcompress.cli.options import combine_decorators, create_plot_option, create_report_option
from imgcompress.exceptions import UsageError
from imgcompress.options.types import EncodeOptions

if TYPE_CHECKING:
    from imgcompress.cli.execution import BatchOutcome
    from imgcompress.cli.planning import BatchPlan
    from imgcompress.pipeline.results import EncodingResult

component_output_options = combine_decorators(
    create_plot_option("Plot the original and each reconstruction"),
    create_report_option("--basis", "Plot the labeled components: .png, .svg or .pdf.", (".png", ".svg", ".pdf")),
    create_report_option(
        "--component-images", "Write the eigenimages or score maps: .tif or .npy.", (".tif", ".tiff", ".npy")
    ),
    create_report_option("--component-table", "Write one row per image, frame or band: .csv.", (".csv",)),
    create_report_option("--save-model", "Write the basis alone, for --using: .lrk.", (".lrk",)),
)


class ComponentOutputs(NamedTuple):
    """The paths of `component_output_options`. The fields have the names of Click's parameters."""

    plot: Path | None
    basis: Path | None
    component_images: Path | None
    component_table: Path | None
    save_model: Path | None

    @classmethod
    def from_parameters(cls, parameters: dict[str, Any]) -> "ComponentOutputs":
        """Create the paths from Click's parameters."""
        return cls._make(parameters[name] for name in cls._fields)

    @property
    def requires_factors(self) -> bool:
        """Whether an output is computed from the unquantized factors."""
        return bool(self.basis or self.component_images or self.component_table)

    def check_layout(self, options: EncodeOptions) -> None:
        """Raise UsageError if the layout has no component images."""
        assert options.factorization is not None
        if (self.component_images or self.component_table) and options.factorization.layout == "planes":
            option_name = "--component-images" if self.component_images else "--component-table"
            raise UsageError(
                f"{option_name} requires --layout images (for a collection or a movie), pixels (for the bands of an "
                "image) or patches, not planes"
            )

    def check_job_count(self, job_count: int) -> None:
        """Raise UsageError if there is an output and more than one job."""
        for name, path in self._asdict().items():
            if path and job_count > 1:
                raise UsageError(f"--{name.replace('_', '-')} takes one image or collection, not {job_count:,} inputs")

    def write_files(self, plan: "BatchPlan", outcome: "BatchOutcome", options: EncodeOptions) -> None:
        """Write the outputs. Except for the plot, they describe the result with the highest rank."""
        from imgcompress.cli.execution import write_plot, write_report

        original_image = outcome.job_results[0].original_image
        if original_image is None:  # The job failed, was a dry run, or has no such outputs.
            return
        assert options.factorization is not None
        name = plan.jobs[0].relative_path
        results = [result.encoding_result for result in outcome.job_results if result.encoding_result]
        largest_result = max(results, key=lambda result: result.metrics.values_stored or 0)
        if self.save_model:
            from imgcompress.pipeline.basis import serialize_model

            write_report(plan, self.save_model, serialize_model(largest_result.data, options.read_options.max_pixels))
        if self.component_images or self.component_table:
            self._write_components(plan, largest_result, options.factorization.patch_size)
        if self.plot:
            from imgcompress.report.result_plots import plot_results

            write_plot(plan, self.plot, plot_results(name, original_image, results))
        if self.basis:
            from imgcompress.report.result_plots import plot_basis

            figure = plot_basis(name, largest_result.create_placeholder(), options.factorization, largest_result)
            write_plot(plan, self.basis, figure)

    def _write_components(self, plan: "BatchPlan", result: "EncodingResult", patch_size: int) -> None:
        import numpy as np

        from imgcompress.cli.execution import write_report
        from imgcompress.pipeline.components import get_component_images, get_component_table, write_component_tiff
        from imgcompress.report.export import serialize_numeric_csv
        from imgcompress.report.signature import GENERATOR_NAME

        if self.component_images:
            buffer = io.BytesIO()
            if self.component_images.suffix.lower() == ".npy":
                np.save(buffer, get_component_images(result, patch_size))
            else:
                write_component_tiff(result, patch_size, GENERATOR_NAME, buffer)
            write_report(plan, self.component_images, buffer.getvalue())
        if self.component_table:
            table = get_component_table(result, patch_size)
            write_report(plan, self.component_table, serialize_numeric_csv(table.columns, table.names, table.values))

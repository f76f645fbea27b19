"""The help text of a command, with its options in groups."""

from collections import defaultdict

import click

# The long option names under each heading. Within a group, options keep their order of declaration.
_OPTION_GROUPS = {
    "Target": "--rank --energy --variance --quality --photo-quality --psnr --size --ratio --max-error --lossless",
    "Factorization": "--method --layout --patch --seed --loss --max-iter --tol --standardize --using",
    "Input": "--gray --axes --array --nodata --resize --frames --max-pixels",
    "Output": "--output --format --strip --copy-others --no-image --no-lrk --max-size"
    " --skip-existing --skip-if-larger --dry-run --force",
    "Components": "--factors --basis --component-images --component-table --save-model",
    "Reports": "--json --csv --plot --html --quiet",
    "Server": "--port --no-browser",
    "Resources": "--jobs --scheduler --max-memory",
}
_DEFAULT_HEADING = "Other options"
_HEADINGS_BY_OPTION_NAME = {name: heading for heading, names in _OPTION_GROUPS.items() for name in names.split()}

_LAYOUT_DESCRIPTIONS = {
    "planes": "Each channel of each frame is a matrix. For one photo.",
    "patches": "Each square patch is a row. For textures and patch bases.",
    "pixels": "Each pixel is a row of its bands. For spectra and palettes.",
    "images": "Each image or frame is a row. For eigenfaces and movies.",
}


class GroupedHelpCommand(click.Command):
    """A command whose help text lists the options under headings, and explains the layouts if it has `--layout`."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records_by_heading = defaultdict(list)
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                long_name = max(parameter.opts, key=len)
                records_by_heading[_HEADINGS_BY_OPTION_NAME.get(long_name, _DEFAULT_HEADING)].append(record)
        for heading in (*_OPTION_GROUPS, _DEFAULT_HEADING):
            if heading not in records_by_heading:
                continue
            with formatter.section(heading):
                formatter.write_dl(records_by_heading[heading])
            if heading == _HEADINGS_BY_OPTION_NAME["--layout"]:
                with formatter.section("Layouts"):
                    formatter.write_dl(list(_LAYOUT_DESCRIPTIONS.items()))

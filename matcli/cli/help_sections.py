"""A command whose `--help` lists its options under headings."""

from typing import Any

import click

COMMON = "Options"


class SectionedCommand(click.Command):
    """Options without a heading come first. `closing_lists` are further lists of (term, explanation), by title."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.headings: dict[str | None, str] = {}  # By the option's name.
        self.closing_lists: dict[str, list[tuple[str, str]]] = {}

    def add_to_section(self, heading: str, option: click.Option) -> None:
        """Add an option to the command, under a heading."""
        self.params.append(option)
        self.headings[option.name] = heading

    def set_section(self, heading: str, *names: str) -> None:
        """Put options that the command already has under a heading."""
        self.headings |= dict.fromkeys(names, heading)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the sections in the order in which their headings were first used."""
        sections: dict[str, list[tuple[str, str]]] = {heading: [] for heading in (COMMON, *self.headings.values())}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections[self.headings.get(parameter.name, COMMON)].append(record)
        for heading, records in (sections | self.closing_lists).items():
            with formatter.section(heading):
                formatter.write_dl(records)

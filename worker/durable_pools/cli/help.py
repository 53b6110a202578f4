"""A verb's --help, in groups. Typer's own table clips the longer flags on a usual terminal."""

from collections import defaultdict
from typing import Any

from typer.core import TyperCommand

from durable_pools.settings import Group

_HEADINGS = ("Arguments", "Options", *Group)


class GroupedHelp(TyperCommand):
    """Puts each flag under the heading that its `rich_help_panel` names, or else under Options."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        rows: dict[str, list[tuple[str, str]]] = defaultdict(list)
        parameters: list[Any] = self.get_params(ctx)
        for each in parameters:
            if each.param_type_name == "argument":
                rows["Arguments"].append((each.name.upper(), each.help or ""))
            else:
                rows[getattr(each, "rich_help_panel", None) or "Options"].append(_row(each))
        self.format_usage(ctx, formatter)
        self.format_help_text(ctx, formatter)
        if rows.keys() & set(Group):
            formatter.write_paragraph()
            formatter.write_text("Each setting is also a variable, such as DURABLE_REDIS_URL.")
        for heading in sorted(rows, key=_HEADINGS.index):
            with formatter.section(heading):
                formatter.write_dl(rows[heading])


def _row(option: Any) -> tuple[str, str]:
    if option.is_flag:
        return option.opts[0], option.help
    default = option.show_default if isinstance(option.show_default, str) else option.default
    ending = " Required." if option.required else f" Default: {default}." if default else ""
    return f"{option.opts[0]} {option.metavar or 'TEXT'}", f"{option.help}{ending}"

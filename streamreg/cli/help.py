"""`--help`, with the flags in their groups. Typer's own would show each one's Python type."""

from typing import Any

from typer.core import TyperArgument, TyperCommand


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [str(parameter.metavar) for parameter in self.params if isinstance(parameter, TyperArgument)]
        return [*arguments, "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        parameters: list[Any] = self.params
        for parameter in parameters:
            if isinstance(parameter, TyperArgument):
                group, label = "Arguments", str(parameter.metavar)
            else:
                group, label = parameter.rich_help_panel, f"{', '.join(parameter.opts)} {parameter.metavar or ''}"
            groups.setdefault(group, []).append((label.strip(), parameter.help or ""))
        for group, entries in groups.items():
            with formatter.section(group):
                formatter.write_dl(entries)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        """A line for each example, which is not wrapped, so that it can be copied."""
        with formatter.section("Examples"):
            for line in (self.epilog or "").splitlines():
                formatter.write(f"  {line}\n")

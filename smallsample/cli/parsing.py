"""Extensions to Typer: option groups, help panels and options with several values."""

import copy
import dataclasses
import inspect
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, get_args

from typer.core import TyperCommand, TyperOption

from smallsample.io.memory import LIBRARY_LOAD_BYTES, require_memory

# The metavar that makes an option accept several values after one flag, as in `--by a b`.
MULTI_VALUE_METAVAR = "COL..."


class OptionGroup:
    """Base class for a dataclass whose fields are the options of one help panel.

    Declare each field as a Typer parameter, `name: Annotated[type, Option(...)] = default`. A field
    whose type is another group adds that group's options to the same panel. Field names must be
    unique within a command. Validate combinations of options in `__post_init__`.
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
    help_panel: ClassVar[str]

    def get_input_paths(self) -> list[Path]:
        """Return the files that these options read, which no output may overwrite."""
        return []

    def get_output_paths(self) -> dict[str, Path | None]:
        """Return the files that these options write, by flag."""
        return {}

    def list_given_flags(self, *field_names: str) -> list[str]:
        """Return the flags of those `field_names` whose value is not None."""
        given_names = [name for name in field_names if getattr(self, name) is not None]
        return [f"--{name.replace('_', '-')}" for name in given_names]

    @classmethod
    def iter_parameters(cls, help_panel: str) -> Iterator[inspect.Parameter]:
        """Yield a Typer parameter for each option, assigned to `help_panel`."""
        for field in dataclasses.fields(cls):
            if group_type := _as_group_type(field.type):
                yield from group_type.iter_parameters(help_panel)
                continue
            value_type, parameter_info = get_args(field.type)
            parameter_info = copy.copy(parameter_info)  # commands share declarations
            parameter_info.rich_help_panel = help_panel
            has_default = field.default is not dataclasses.MISSING
            yield inspect.Parameter(
                field.name,
                inspect.Parameter.KEYWORD_ONLY,
                default=field.default if has_default else inspect.Parameter.empty,
                annotation=Annotated[value_type, parameter_info],
            )

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Build the group from the parsed `arguments` of the whole command."""
        field_types = {field.name: field.type for field in dataclasses.fields(cls)}
        return cls(**_collect_arguments(field_types, arguments))


def _as_group_type(annotation: object) -> type[OptionGroup] | None:
    if isinstance(annotation, type) and issubclass(annotation, OptionGroup):
        return annotation
    return None


def _collect_arguments(
    annotations: Mapping[str, object], arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """Return a value for each name in `annotations`, building groups from the flat `arguments`."""
    return {
        name: group_type.from_arguments(arguments)
        if (group_type := _as_group_type(annotation))
        else arguments[name]
        for name, annotation in annotations.items()
    }


def expand_option_groups(function: Callable[..., None]) -> Callable[..., None]:
    """Let a command function take `OptionGroup` parameters beside ordinary Typer parameters.

    Typer sees a flat signature with one parameter per option, and `function` receives the groups.
    """
    declared_parameters = inspect.signature(function).parameters
    annotations = {name: parameter.annotation for name, parameter in declared_parameters.items()}
    flat_parameters: list[inspect.Parameter] = []
    for parameter in declared_parameters.values():
        if group_type := _as_group_type(parameter.annotation):
            flat_parameters += group_type.iter_parameters(group_type.help_panel)
        else:
            flat_parameters.append(parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY))

    def invoke_command(**arguments: Any) -> None:
        function(**_collect_arguments(annotations, arguments))

    invoke_command.__doc__ = function.__doc__
    invoke_command.__signature__ = inspect.Signature(flat_parameters)  # type: ignore[attr-defined]
    return invoke_command


class Command(TyperCommand):
    """A Typer command with multi-value options, plain-text help panels and a memory check."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse `args`. Reject a repeated single-value option, of which Typer keeps the last."""
        value_options = [
            option
            for option in self.params
            if isinstance(option, TyperOption) and not option.is_flag
        ]
        metavars = {flag: option.metavar for option in value_options for flag in option.opts}
        multi_value_flags = [flag for flag in metavars if metavars[flag] == MULTI_VALUE_METAVAR]
        args = expand_multi_value_options(args, metavars, multi_value_flags)
        remaining_args = super().parse_args(ctx, list(args))
        _, _, given_parameters = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given_parameters).items():
            if count > 1 and option in value_options and not option.multiple:
                ctx.fail(f"{' / '.join(option.opts)} is given {count} times; give it once.")
        return remaining_args

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Write a help section per panel. Typer does so only through Rich, a slow import."""
        panels: dict[str, list[tuple[str, str]]] = {"Arguments": []}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                is_option = isinstance(parameter, TyperOption)
                title = getattr(parameter, "rich_help_panel", None) or "Options"
                panels.setdefault(title if is_option else "Arguments", []).append(record)
        for title, records in panels.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)

    def invoke(self, ctx: Any) -> Any:
        """Run the command, if the memory limit allows the numerical libraries to load."""
        require_memory(LIBRARY_LOAD_BYTES)
        return super().invoke(ctx)


def expand_multi_value_options(
    arguments: list[str],
    value_flags: Collection[str],
    multi_value_flags: Collection[str] = ("--by", "--within"),
) -> list[str]:
    """Repeat a multi-value flag before each of its extra values, the form that Typer parses.

    `value_flags` are all flags that take a value, and `multi_value_flags` those that take several.
    If `arguments` has no other positional argument, the input file is the last extra value that is
    an existing file, or else the last extra value.

    >>> expand_multi_value_options("--by a b data.csv".split(), ["--by"])
    ['--by', 'a', '--by', 'b', 'data.csv']
    """
    flag_by_index: dict[int, str] = {}
    flag, expects_value, has_positional = "", False, False
    for index, argument in enumerate(arguments):
        if expects_value:
            expects_value = False
        elif argument == "--":
            has_positional = True
            break
        elif argument.startswith("-") and argument != "-":
            flag, expects_value = argument.partition("=")[0], argument in value_flags
        elif flag in multi_value_flags:
            flag_by_index[index] = flag
        else:
            has_positional = True
    if flag_by_index and not has_positional:
        file_indices = [
            index
            for index in flag_by_index
            if arguments[index] == "-" or Path(arguments[index]).is_file()
        ]
        del flag_by_index[max(file_indices or flag_by_index)]
    expanded: list[str] = []
    for index, argument in enumerate(arguments):
        expanded += [flag_by_index[index], argument] if index in flag_by_index else [argument]
    return expanded

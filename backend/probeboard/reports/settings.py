"""The settings that differ between two runs, as lines of text."""

from collections.abc import Iterator, Sequence

from probeboard.analysis.settings import Setting

_MOST_LINES = 12


def describe_settings(settings: Sequence[Setting]) -> Iterator[str]:
    if settings:
        yield "Settings that differ, target against golden (! is known to move numerics):"
    for setting in settings[:_MOST_LINES]:
        sides = ("not set" if one is None else one for one in (setting.target, setting.golden))
        mark = "!" if setting.moves_numerics else " "
        error = "" if setting.error is None else f" ({setting.error:.2%} apart)"
        yield f" {mark} {setting.name}: {' against '.join(sides)}{error}"
    if len(settings) > _MOST_LINES:
        yield f"   and {len(settings) - _MOST_LINES:,} more, which --json lists."

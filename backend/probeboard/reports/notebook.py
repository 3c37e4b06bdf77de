"""A result as a piece of HTML for a notebook cell.

Styles are inline and colours translucent, so it suits any theme and touches nothing else.
"""

from collections.abc import Sequence

from jinja2 import Template

from probeboard.analysis.results import Result, Verdict

_TEMPLATE: Template = Template(
    """
{%- set cell = "text-align:left;vertical-align:top;padding:.4em .8em .4em 0" -%}
<div style="border-left:4px solid rgb({{ colour }});padding:.2em .9em;line-height:1.45">
<p style="margin:.4em 0"><strong style="background:rgba({{ colour }},.2);padding:.15em .6em;
border-radius:1em">{{ result.verdict.value }}</strong> {{ result.headline.template() }}</p>
{% if result.suspects %}<table style="border-collapse:collapse;margin:0;table-layout:auto">
{% for suspect in result.suspects %}<tr style="border-top:1px solid rgba(128,128,128,.3)">
<td style="{{ cell }}">{{ loop.index }}</td>
<td style="{{ cell }}"><strong><code>{{ suspect.title }}</code></strong>
({{ suspect.kind.value }}
{%- if suspect.confirmed is not none %}; {{ "" if suspect.confirmed else "not " }}confirmed
{%- elif suspect.confidence %}; {{ suspect.confidence.value }} confidence{% endif %})
<br>{{ suspect.reason }}
<br><span style="opacity:.7">{{ suspect.call }}, step {{ suspect.step }}, rank {{ suspect.rank }}
{%- if suspect.source %}, {{ suspect.source.file }}:{{ suspect.source.line }}{% endif %}</span>
{% if suspect.next_step %}<br>Next: {{ suspect.next_step.text }}{% endif %}</td></tr>
{% endfor %}</table>{% endif %}
{% if notes %}<pre style="white-space:pre-wrap;margin:.4em 0;opacity:.8">{{ notes }}</pre>
{% endif %}</div>""",
    autoescape=True,
)
_RED, _AMBER, _GREEN = "220,38,38", "217,119,6", "22,163,74"


def as_html(result: Result, notes: Sequence[str]) -> str:
    is_open = result.verdict is Verdict.INCONCLUSIVE
    colour = _AMBER if is_open else _RED if result.suspects else _GREEN
    return _TEMPLATE.render(result=result, colour=colour, notes="\n".join(notes).strip("\n"))

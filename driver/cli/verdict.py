"""What `ab` says of its difference on the real machine."""

from collections.abc import Mapping
from typing import Any

from tilewright.cli.terminal import say

LISTED_SOURCES = 3

_SOURCES = {
    "work": "the work of {law} ({basis})",
    "launch": "the launch of {law} ({basis})",
    "saving": "the saving of launches by fusion (assumed)",
    "sync": "the time of a sync",
    "transfer": "the time of transfers",
    "schedule": "the schedules of the moves that differ",
}


def show_interval(diff: Mapping[str, Any]) -> None:
    if diff["delta_interval"] is None:
        say("The machine's file states no fidelity, so it is not known how small a difference can be trusted.")
        return
    low, high = diff["delta_interval"]
    if low == high == 0:
        return
    verdict = "Too close to call" if diff["too_close_to_call"] else "Large enough to call"
    say(f"{verdict}: on the real machine, B - A lies between {low:+,} and {high:+,} cycles.", "bold")
    if doubts := diff["rests_on"]:
        widest = [f"{_name(d)}, {abs(d['cycles']) * d['error']:,.0f} cycles" for d in doubts[:LISTED_SOURCES]]
        say(f"Most in doubt: {'; '.join(widest)}.")
    if turning := [doubt for doubt in doubts if doubt["turning_error"]]:
        doubt = min(turning, key=lambda doubt: abs(doubt["turning_error"]) / doubt["error"])
        change = _change(doubt["turning_error"])
        say(f"The order turns if {_name(doubt)} is {change}; it is known to {doubt['error']:.0%}.")
    elif diff["delta_cycles"]:
        say("No one law on the critical paths can turn the order by itself.")
    if not diff["retimed"]:
        say("These runs are too long to time again with other laws, so their critical paths were taken to stay.")


def _change(share: float) -> str:
    if share < -1:
        return "a loss instead"
    if share >= 1:
        return f"{1 + share:,.1f} times what is simulated"
    return f"{abs(share):.1%} {'more' if share > 0 else 'less'} than simulated"


def _name(doubt: Mapping[str, Any]) -> str:
    return _SOURCES[doubt["source"]].format_map(doubt)

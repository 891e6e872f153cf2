"""From the rows that a search chose to the steps of the plan, under the graph's own names."""

from collections.abc import Mapping, Sequence

from tilewright.base.errors import InvalidProgram
from tilewright.frontend.graph.ir import Value
from tilewright.mid.cost.schedule import whole_run, with_sends_overlapped
from tilewright.mid.emit.choices import Answers, Chooser
from tilewright.mid.emit.draft import Placed
from tilewright.mid.emit.link_overlap import with_early_meetings, with_late_waits
from tilewright.mid.emit.names import Names
from tilewright.mid.ir.steps import Plan, Repeat, Statement
from tilewright.mid.planner.drafting import Drafted, draft_site
from tilewright.mid.planner.search import Search
from tilewright.mid.planner.tables import Row


def own_keys(search: Search, index: int) -> dict[str, str]:
    """A site's keys, by those of its table."""
    return dict(zip(search.tables[index].keys, search.keys.by_site[index], strict=True))


def draft_all(search: Search, changes: Mapping[int, Row] = {}) -> list[Drafted]:
    drafts, placed, names = [], dict[Value, Placed](), Names()
    for index, (site, table) in enumerate(zip(search.graph.sites, search.tables, strict=True)):
        row, own = changes.get(index, search.plan.rows[index]), own_keys(search, index)
        constraints = {own[key]: constraint for key, constraint in table.constraints.items()}
        answers = Answers({own[key]: value for key, value in row.picks.items()}, search.plan.tariff)
        inputs = {value: placed[value] for value in site.inputs if value in placed}
        drafts.append(draft_site(site, search.machine, inputs, Chooser(constraints, answers, {}), names))
        placed |= drafts[-1].draft.placed
        if drafts[-1].cycles != row.cycles:
            raise InvalidProgram("the planner's tables and its plan disagree on the estimate")
    return drafts


def assemble(search: Search, drafts: Sequence[Drafted]) -> Plan:
    blocks: list[list[Statement]] = [[]]
    outputs, machine = {}, search.machine
    for draft, output in ((each.draft, each.output) for each in drafts):
        blocks[-1] += draft.steps
        if draft.site.kind == "enter":
            blocks.append([])
        elif draft.site.kind == "leave" and (body := draft.site.nodes[0].body):
            steps = tuple(blocks.pop())
            blocks[-1].append(Repeat(body.index.name, body.count, steps))
        elif output:
            outputs[draft.site.labels.output] = output
    loads = tuple(load for each in drafts for load in each.draft.loads)
    idioms = tuple(idiom for each in drafts for idiom in each.draft.idioms)
    cycles = whole_run(machine, sum(each.cycles for each in drafts)) if drafts else 0
    whole = with_late_waits(with_early_meetings(blocks[0], machine)) if machine.chip_count > 1 else blocks[0]
    return Plan(
        search.graph.facts.graph, machine, loads, with_sends_overlapped(whole, machine), outputs, cycles, idioms
    )

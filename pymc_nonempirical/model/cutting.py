"""Cutting a graph into steps, between which expensive values are passed on."""

from collections.abc import Collection, Sequence

from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.random.type import RandomType

from pymc_nonempirical.model.costs import cost_of, runs_in_python

Step = tuple[Apply | None, list[Variable], list[Variable]]


def cut_into_steps(
    wanted: Sequence[Sequence[Variable]], shared: Collection[Variable]
) -> list[list[Step]]:
    """Plan the steps (Python node or None, inputs, results) for each group of wanted variables."""
    known: set[Variable] = set()
    plans: list[list[Step]] = []
    # The segment that computes each value that is passed on.
    makers: dict[Variable, Step] = {}

    def use(variables: Sequence[Variable]) -> None:
        for variable in variables:
            if variable in makers and variable not in makers[variable][2]:
                makers[variable][2].append(variable)

    def compute(variables: Sequence[Variable]) -> None:
        missing = [v for v in dict.fromkeys(variables) if v.owner and v not in known]
        reached = list(ancestors(missing, blockers=known))
        inputs = [v for v in reached if v in known or not (v.owner or isinstance(v, Constant))]
        use([*variables, *inputs])
        if missing:
            step: Step = (None, inputs, missing)
            plans[-1].append(step)
            for variable in reached:
                is_kept = variable.owner and (variable in shared or cost_of(variable.owner))
                if is_kept and variable not in known and not isinstance(variable.type, RandomType):
                    makers[variable] = step
            known.update(makers, missing)

    for variables in wanted:
        plans.append([])
        for node in list(toposort(variables, blockers=set(known))):
            if runs_in_python(node):
                compute(node.inputs)
                plans[-1].append((node, list(node.inputs), list(node.outputs)))
                known.update(node.outputs)
        compute(variables)
    return plans

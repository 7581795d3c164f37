"""The command that repeats a case, and reading the case back from it."""

import ast
import reprlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from layoutkit.cases.case import Case
from layoutkit.cases.table import row_of
from layoutkit.plan import Request
from layoutkit.problems import Problem, Reorder


def repeating(request: Request[Problem], options: Sequence[Any], seed: int) -> str:
    """The line of a report that repeats a call, whose options are in the order that its problem takes them."""
    problem, inputs, first = request.problem, request.inputs, request.targets[0]
    named = dict(zip(row_of(problem.name).defaults, options, strict=True))
    if isinstance(problem, Reorder):
        named["dtype"] = problem.dtype.name
    shapes, layouts = (
        [x.shape if x else None for x in inputs],
        [x.layout.name if x and len(x.shape) > 1 else None for x in inputs],
    )
    case = Case(problem.name, shapes, named, layouts, None, request.input(0).dtype.name)
    if first and first.placement.layout != case.result_layouts[0]:
        case = replace(case, result_layout=first.placement.layout.name)
    reqs = ["null" if target is None else "add" if target.add else "write" for target in request.targets]
    flags = (f" --req {','.join(reqs)}" if set(reqs) != {"write"} else "") + (f" --seed {seed}" if seed else "")
    # A case holds only checked tags, numbers and fixed words, so none of it means anything to a shell.
    return f'to repeat it on seeded data: layoutkit check "{case!r}"{flags}'


def read_case(text: str) -> Case:
    """The case of which this is the `repr`. Only literals are read; nothing is evaluated."""
    try:
        match ast.parse(text.strip(), mode="eval").body:
            case ast.Call(ast.Name("Case"), positional, keywords):
                named = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in keywords}
                return Case(*map(ast.literal_eval, positional), **named)
        raise ValueError("it is not one call of Case")
    except (SyntaxError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise ValueError(
            f"cannot read {reprlib.repr(text)}; paste a Case(...) as a report prints it: {error}"
        ) from None

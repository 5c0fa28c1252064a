"""An analysis in plain words."""

import textwrap
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from valuefn.exact.analysis import Analysis

ERRORS = {
    "value_error": "value error",
    "bellman_error": "Bellman",
    "projected_error": "projected",
    "td_error": "TD error",
}


def paragraphs(found: "Analysis") -> list[str]:
    """The verdict: whether TD converges, how good its answer is, and what to do."""
    name, td, best = (
        f"TD({found.lam:g})",
        found.solutions["td"].value_error,
        found.solutions["mc"].value_error,
    )
    if not found.stable:
        remedies = "; ".join(f"{remedy.change} ({remedy.flags})" for remedy in found.remedies)
        return [
            f"{name} is unstable here: however small the step size, its weights do not settle. The states "
            "are not updated as often as the policy visits them, and the update has an eigenvalue whose real "
            f"part is {found.eigenvalues.real.min():.4g}.",
            f"Each of these was checked on this problem, and is enough: {remedies}.",
            *_caution(found),
        ]
    quality = (
        f"It ends with a value error of {td:.4g}, and the least that these features allow is {best:.4g}."
    )
    if td <= 1e-9 * abs(found.values).max():
        quality = "It ends at the true values."
    elif found.bound is not None:
        quality += f" On-policy, it cannot exceed {found.bound:.4g}."
    doubt = (
        f" Some values of λ below {found.min_stable_lam:.4g} are not stable." if found.min_stable_lam else ""
    )
    steps = f"Start from --alpha {found.recommended_alpha:g}."
    if found.max_alpha is not None:
        steps = (
            f"The expected update is stable for step sizes below {found.max_alpha:.4g}. Sampled updates are "
            f"noisy, and can blow up well below that. {steps}"
        )
    return [f"{name} is stable here. {quality}{doubt}", steps]


def _caution(found: "Analysis") -> list[str]:
    noisy = " and ".join(remedy.flags for remedy in found.remedies if remedy.noisy)
    text = "stable only in expectation. Importance ratios give the sampled updates unbounded variance"
    return [f"Take care with {noisy}: {text}, so they need a very small step size."] if noisy else []


def summary(found: "Analysis") -> str:
    best = (
        "unbounded" if found.optimal_start_value is None else f"{tidy(found.optimal_start_value, found):.6g}"
    )
    worth = tidy(found.start_value, found)
    start = f"With γ = {found.gamma:g}, the start is worth {worth:.6g}, and at best {best}."
    verdict = paragraphs(found) if found.stable else paragraphs(found)[:1]
    lines = [textwrap.fill(text, 100) + "\n" for text in (start, *verdict)]
    if found.remedies:
        lines.append(f"{'Each of these is enough':<60}value error")
        lines += [f"  {r.change:<39}{r.flags:<19}{tidy(r.value_error, found):>11.4g}" for r in found.remedies]
        lines += ["", *(textwrap.fill(text, 100) + "\n" for text in _caution(found))]
    lines.append(f"{'Fixed point of':<20}" + "".join(f"{label:>13}" for label in ERRORS.values()))
    for name, solution in found.solutions.items():
        errors = (tidy(getattr(solution, error), found) for error in ERRORS)
        lines.append(f"  {name:<18}" + "".join(f"{error:>13.4g}" for error in errors))
    return "\n".join(lines)


def tidy(number: float, found: "Analysis") -> float:
    """A number, or 0 if it is only rounding."""
    return (
        number
        if abs(number) > 1e-10 * max(abs(found.values).max(), abs(found.td_weights).max(), 1e-3)
        else 0.0
    )

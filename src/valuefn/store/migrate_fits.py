"""Format 1 of the models that `fit` stored, turned into format 2."""

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.bundle import Bundle, under

_SCHEMA = ("columns", "variables", "ends", "reading", "ranges")
_SCALER = ("numbers", "middle", "spread", "flagged", "levels")


def migrate_fit(old: Bundle) -> Bundle:
    """From a bundle of the kind `log`, `neural-log` or `policy`."""
    data, least = old.data, 0.0 if old.data["columns"].get("time_to_go") else -np.inf
    about = {
        "kind": "log",
        "schema": {key: data[key] for key in _SCHEMA if key in data},
        "gamma": data["gamma"],
    }
    new = Bundle(about, {"bounds": old.arrays.get("bounds", np.array([least, np.inf]))})
    if data["kind"] != "policy":
        return new.joined(function=_values(old) if data["kind"] == "log" else _ensemble(old.part("encoder")))
    (q, evidence), (critic, seen) = _action_values(old.part("rater")), _action_values(old.part("critic"))
    q = _fitted_q(old.part("network"), old.part("scaler")) if "network" in data else q
    policy = Bundle(data["caution"], {name: old.arrays[name] for name in ("usual", "chosen_by")})
    decisions = Bundle({key: data[key] for key in ("actions", "continuous", "goal")})
    return new.joined(
        function=critic, decisions=decisions.joined(policy=policy.joined(q=q, evidence=evidence), seen=seen)
    )


def _values(old: Bundle) -> Bundle:
    encoder, weights, resampled = old.part("encoder"), old.arrays["weights"], old.arrays["resampled"]
    if encoder.data["kind"] != "table":
        return Bundle({"kind": "linear"}, {"weights": weights[:, None, None], "resampled": resampled}).joined(
            features=_features(encoder)
        )
    fallback, arrays = old.part("fallback"), {"resampled": resampled, "undetermined": old.arrays["lost"]}
    linear = Bundle({"kind": "linear"}, {"weights": fallback.arrays["weights"][:, None, None]})
    table = _table(encoder, np.append(weights, 0.0)[:, None, None])
    return Bundle(table.data, table.arrays | arrays).joined(
        fallback=linear.joined(features=_features(fallback)),
        counts=old.part("counts") if "counts/state" in old.arrays else None,
    )


def _action_values(old: Bundle) -> tuple[Bundle, Bundle]:
    """The values, and the evidence for them."""
    weights, spreads, variances = (old.arrays[name] for name in ("weights", "spreads", "variances"))
    if old.data["kind"] == "table":
        return _table(old, weights[..., None]), _table(old, np.stack([spreads, variances], axis=-1))
    features = _features(old)
    values = Bundle({"kind": "linear"}, {"weights": weights.reshape(len(spreads), -1).T[..., None]})
    evidence = Bundle({"kind": "support", "variance": variances.item()}, {"inverse_gram": spreads})
    return values.joined(features=features), evidence.joined(features=features)


def _table(old: Bundle, entries: Floats) -> Bundle:
    cells = Bundle({"kind": "table"}, {"states": old.arrays["states"]})
    return Bundle({"kind": "table"}, {"entries": entries}).joined(cells=cells)


def _features(old: Bundle) -> Bundle:
    kind, actions = old.data["kind"], old.arrays.get("actions", np.array(1))
    if kind == "bumps":
        basis = Bundle(old.data | {"kind": "rbf"}, old.arrays).joined(scaler=_standard(old))
    elif kind == "chosen":
        levels = Bundle({"size": old.data.get("size")}, old.arrays) if "terms" in old.arrays else None
        basis = Bundle(old.data | {"kind": "named"}, old.arrays).joined(levels=levels)
    else:
        basis = old
    if actions.ndim:
        return Bundle({"actions": len(actions)}, {"coordinates": actions}).joined(basis=basis)
    return Bundle({"actions": int(actions)}).joined(basis=basis)


def _standard(old: Bundle) -> Bundle:
    names = ("numbers", "mean", "std", "flagged", "levels")
    return Bundle(
        {"kind": "standard"}, {new: old.arrays[name] for new, name in zip(names, _SCALER, strict=True)}
    )


def _ensemble(old: Bundle) -> Bundle:
    about = {"kind": "network", "actions": 1} | {key: old.data[key] for key in ("network", "centre", "unit")}
    scaler, names = Bundle({"kind": "quantile"}, under("coding", old.arrays)), range(old.data["members"])
    members = {
        f"member{k}": Bundle(about).joined(scaler=scaler, weights=old.part(f"member{k}")) for k in names
    }
    return Bundle({"kind": "ensemble", "members": len(members)}).joined(**members)


def _fitted_q(old: Bundle, scaler: Bundle) -> Bundle:
    layers = [*(f"hidden.{k}" for k in range(len(old.arrays) // 2 - 1)), "head"]
    names = [f"{layer}.{part}" for layer in layers for part in ("weight", "bias")]
    weights = Bundle({}, {name: old.arrays[str(place)] for place, name in enumerate(names)})
    about = {
        "network": old.data["spec"],
        "actions": old.data["shape"][1],
        "centre": 0.0,
        "unit": old.data["unit"],
    }
    return Bundle({"kind": "network"} | about).joined(scaler=_standard(scaler), weights=weights)

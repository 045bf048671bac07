"""Simulated data: the scenarios of Jaeger et al. (2019) and Schmid et al. (2020)."""

import numpy as np
import pandas as pd


def correlated_normals(rng, rows, columns):
    """Unit normals with correlation (1/3)^distance."""
    x = rng.standard_normal((rows, columns))
    for j in range(1, columns):
        x[:, j] = x[:, j - 1] / 3 + np.sqrt(8 / 9) * x[:, j]
    return x


def hazard_rate(x, scenario):
    x = x[:, :25]
    beta = np.linspace(-1, 1, 25) / 5
    log_risk = x @ beta
    if scenario != "A":
        log_risk += (x * np.roll(x, -1, axis=1)) @ beta
    baseline = 1 / 20
    if scenario == "C":
        quadrant = 2 * (x[:, :12].sum(1) > 0) + (x[:, 11:].sum(1) > 0)
        baseline = np.array([1 / 20, 1 / 100, 1 / 2, 1 / 10])[quadrant]
    return baseline * np.exp(log_risk)


def as_frame(x, time, event):
    features = pd.DataFrame(x, columns=[f"x{j + 1}" for j in range(x.shape[1])])
    return pd.concat([pd.DataFrame({"time": time, "event": event.astype(int)}), features], axis=1)


def scenario(name, rows, seed, columns=25, uniform_censoring=False):
    """Scenario A, B or C. Columns past the 25th are noise."""
    rng = np.random.default_rng(seed)
    x = correlated_normals(rng, rows, columns)
    failure = rng.exponential(1 / hazard_rate(x, name))
    end = rng.uniform(0, 20, rows) if uniform_censoring else np.full(rows, 10.0)
    return as_frame(x, np.minimum(failure, end), failure <= end)


def speed_data(rows, seed=1, columns=25):
    """Scenario B with uniform censoring, to six decimals."""
    data = scenario("B", rows, seed, columns, uniform_censoring=True).round(6)
    return data.assign(time=data.time.clip(1e-6))


def in_periods(data, periods):
    return data.assign(time=np.ceil(data.time / 20 * periods).astype(int))


def discrete_scenario(rows, periods, censoring, seed):
    """Section 3 of Schmid et al. Returns the data and the true survival in periods 1 to k - 1."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(rows, 50))
    signal = sum(x[:, rng.choice(25, 3, replace=False)].prod(1) for _ in range(10))
    log_odds = 2 * (signal - signal.mean())[:, None] / signal.std() + np.linspace(
        -1, -2, periods - 1
    )
    survival = np.cumprod(1 / (1 + np.exp(log_odds)), axis=1)
    failure = 1 + (rng.uniform(size=(rows, 1)) < survival).sum(1)
    wait = rng.exponential(size=rows)
    scales = np.geomspace(0.1, 100, 400)
    shares = [(1 + scale * wait < failure).sum() / (failure > 1).sum() for scale in scales]
    end = 1 + scales[np.abs(np.array(shares) - censoring).argmin()] * wait
    return as_frame(x, np.floor(np.minimum(failure, end)).astype(int), failure <= end), survival


def with_design(design, rows, seed):
    """Data under a study design, its roles, and each row's true risk by time 5."""
    rng = np.random.default_rng(seed)
    x = correlated_normals(rng, rows, 10)
    rate = np.exp(0.5 * x[:, 0] - 0.4 * x[:, 2]) / 8
    rival = np.exp(0.8 * x[:, 4]) / 8 if design == "competing" else np.full(rows, 1e-12)
    failure, other, end = (
        rng.exponential(1 / rate),
        rng.exponential(1 / rival),
        rng.uniform(2, 20, rows),
    )
    data = as_frame(
        x, np.minimum(np.minimum(failure, other), end), failure < np.minimum(other, end)
    )
    data["truth"] = rate / (rate + rival) * -np.expm1(-5 * (rate + rival))
    if design == "competing":
        data.loc[other < np.minimum(failure, end), "event"] = 2
        return data, {"event_value": 1, "competing": 2}
    if design == "weights":  # a case-cohort sample
        sampled = (data.event == 1) | (rng.random(rows) < 0.3)
        return data.assign(w=np.where(data.event, 1000, 1000 / 0.3))[sampled], {"weights": "w"}
    return data.assign(entry=rng.uniform(-1, 6, rows).clip(0)).query("entry < time"), {
        "entry": "entry"
    }


def time_varying(subjects, seed):
    """Start-stop rows in which x1 drifts every 2 units. The truth is over 2 units from now."""
    rng = np.random.default_rng(seed)
    x, alive, spans = correlated_normals(rng, subjects, 10), np.arange(subjects), []
    for start in range(0, 10, 2):
        rate = np.exp(0.9 * x[alive, 0] - 0.4 * x[alive, 2]) / 10
        wait = rng.exponential(1 / rate)
        span = as_frame(x[alive], start + np.minimum(wait, 2), wait < 2)
        spans.append(span.assign(id=alive, entry=start, truth=-np.expm1(-2 * rate)))
        alive = alive[wait >= 2]
        x[:, 0] = 0.5 * x[:, 0] + np.sqrt(0.75) * rng.standard_normal(subjects)
    return pd.concat(spans).sort_values(["id", "entry"], ignore_index=True)


def _table(x):
    return pd.DataFrame(x.round(4)).add_prefix("x")


def _paper(name):
    def draw(rng, rows):
        x = correlated_normals(rng, rows, 25)
        return _table(x), hazard_rate(x, name), 1.0

    return draw


def _rules(rng, rows):
    """Thresholds, a category of 40 levels, and hazards that cross."""
    x = rng.standard_normal((rows, 30))
    region, plan = rng.integers(40, size=rows), rng.integers(3, size=rows)
    effect = 1.2 * (x[:, 0] > 1) - 0.9 * (abs(x[:, 1]) < 0.4) + (x[:, 2] > 0) * (x[:, 3] < -0.3)
    effect += 0.5 * np.sin(3 * x[:, 4]) + 0.4 * x[:, 5] * (plan == 0)
    effect += np.random.default_rng(9).normal(0, 0.4, 40)[region]
    table = _table(x).assign(region=[f"r{i}" for i in region], plan=[f"p{i}" for i in plan])
    return table, np.exp(effect) / 25, np.array([0.6, 1, 1.8])[plan]


def _sparse(rng, rows):
    """Three columns of 200 matter."""
    x = rng.standard_normal((rows, 200))
    return _table(x), np.exp(0.9 * x[:, 0] - 0.6 * (x[:, 1] ** 2 - 1) + (x[:, 2] > 0.5)) / 20, 1.0


def _additive(rng, rows):
    x = rng.standard_normal((rows, 20))
    effect = 0.5 * x[:, 0] + 0.35 * (x[:, 1] ** 2 - 1) + 0.6 * np.tanh(2 * x[:, 2])
    return _table(x), np.exp(effect + 0.5 * abs(x[:, 3]) + 0.15 * x[:, 4:12].sum(1)) / 25, 1.0


# Each gives the features, and the rate and shape of every row's Weibull time.
RUGGED = {
    "B": _paper("B"),
    "C": _paper("C"),
    "rules": _rules,
    "sparse": _sparse,
    "additive": _additive,
}


def _levels(rng, rows, count, skew):
    """Numbers, and a category whose sizes fall off by Zipf's law. Each level has three traits."""
    traits = np.random.default_rng(count).standard_normal((count, 3))
    shares = np.random.default_rng(count).permutation(np.arange(1, count + 1) ** -skew)
    level, x = rng.choice(count, rows, p=shares / shares.sum()), rng.standard_normal((rows, 10))
    table = pd.DataFrame(x.round(4)).add_prefix("x").assign(level=[f"l{i}" for i in level])
    return table, x.T, level, traits[level].T


def slopes(rng, rows):
    """40 levels, each with its own slopes on two columns."""
    table, x, _, own = _levels(rng, rows, 40, 0.5)
    return table, np.exp(0.4 * own[0] + (0.3 + 0.6 * own[1]) * x[0] + 0.4 * own[2] * x[1]) / 20, 1.0


def plans(rng, rows):
    """300 levels stored as integers, which differ in one plan and in how their hazard ages."""
    table, x, level, own = _levels(rng, rows, 300, 0.7)
    plan = rng.integers(3, size=rows)
    table = table.drop(columns="level").assign(store_code=level, plan=[f"p{i}" for i in plan])
    effect = 0.4 * own[0] + 0.8 * own[1] * (plan == 0) + 0.5 * x[0] + 0.6 * (x[1] > 0.5)
    return table, np.exp(effect) / 20, np.exp(0.3 * own[2])


def parts(rng, rows):
    """5,000 levels, most of them rare, each with its own sensitivity to a threshold."""
    table, x, _, own = _levels(rng, rows, 5000, 1.0)
    effect = 0.5 * own[0] + (0.5 + own[1]) * (x[0] > 0.5) + 0.4 * x[1] + 0.3 * np.abs(x[2])
    return table, np.exp(effect) / 30, 1.0


LEVELS = {"slopes": slopes, "plans": plans, "parts": parts}

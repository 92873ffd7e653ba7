"""Results that need a model save to netCDF and Zarr, and reload equal."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_robust as pmr

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*Zarr", "ignore::pymc_robust.exceptions.UnreliableWarning"
)
QUIET = {"progressbar": False}
RESULTS = {
    "outliers": lambda t: pmr.outliers(t, **QUIET),
    "influence": lambda t: pmr.influence(t, **QUIET),
    "score": lambda t: pmr.efficient_score({"t": pm.StudentT.dist(4)}, [0, 1]),
    "prior sensitivity": lambda t: pmr.prior_sensitivity(t, "mu"),
    "prior class": lambda t: pmr.contaminated_prior(
        t, {"a": "mu", "b": lambda p: -p["mu"]}, eps=[0.1], **QUIET
    ),
    "swapped": lambda t: pmr.swap_prior(t, {"mu": pm.Normal.dist(0, 1)}),
    "tempered": lambda t: pmr.tempered_predictive(t, tempering=0.1, **QUIET),
    "sandwich": lambda t: pmr.sandwich(t, **QUIET),
    "refit": lambda t: pmr.refit_curve(t, "mu", kl_radius=[0, 0.01], **QUIET),
}


@pytest.mark.parametrize("name", RESULTS)
def test_results_reload_equal(name, tmp_path):
    trace = az.from_dict({"posterior": {"mu": np.random.default_rng(0).normal(0, 0.4, (2, 300))}})
    with pm.Model(coords={"site": list("abcdéfg")}):
        pm.StudentT(
            "y",
            nu=8,
            mu=pm.Normal("mu", 0, 2),
            sigma=1,
            observed=np.linspace(-1, 1, 7),
            dims="site",
        )
        result = RESULTS[name](trace)
    result.to_netcdf(tmp_path / "result.nc")
    result.to_zarr(tmp_path / "result.zarr")
    load = xr.load_datatree if isinstance(result, xr.DataTree) else xr.load_dataset
    for path in tmp_path.iterdir():
        xr.testing.assert_equal(load(path), result)

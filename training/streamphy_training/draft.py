"""A model in training: how it starts, from data or from another model, and how it is stored."""

import json
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np

from streamphy_ros.core.errors import StreamphyError, file_errors
from streamphy_ros.core.times import CALENDAR_FROM_S
from streamphy_ros.model.manifest import Manifest
from streamphy_ros.model.model import Model, StateSpaceModel

from .budget import Budget
from .data.batches import Batches
from .data.dataset import Dataset
from .export import export, restore
from .fitting import checkpoints, distributed, train_estimator
from .fitting.basis import BasisFitter, FilterSettings
from .networks.streamphy import StreamPhy
from .networks.tempo import Tempo
from .recipe import Recipe

STEP_TOLERANCE = 0.01  # relative, between the time steps of the data and of a model


@dataclass
class Draft:
    """The parts of a model. `filter_settings` is None unless this training chose the filter."""

    state_space: StateSpaceModel
    networks: StreamPhy
    manifest: Manifest
    tempo: Tempo | None = None
    filter_settings: FilterSettings | None = None

    @classmethod
    def from_data(
        cls, training: Dataset, batches: Batches, recipe: Recipe, budget: Budget
    ) -> "Draft":
        """The filter, fitted, and networks that add nothing to it yet."""
        manifest = Manifest(
            variables=training.variables,
            geographic=training.grid.geographic,
            step_s=training.step_s,
            noise=recipe.noise,
            memory=recipe.networks.memory,
        )
        if recipe.assimilate:
            fitter = BasisFitter(training, np.random.default_rng(recipe.seed))
            settings = _choose_or_resume(fitter, batches, recipe, budget)
            state_space = fitter.fit(settings)
            manifest.cycles_s = list(settings.cycles_s)
            manifest.choices = dict(vars(settings))
        else:
            settings = None
            state_space = train_estimator.without_assimilation(training)
        rank = len(state_space.dynamics)
        channels = len(training.variables)
        networks = StreamPhy(training.valid_mask.shape, channels, rank, recipe.networks)
        return cls(state_space, networks, manifest, filter_settings=settings)

    @classmethod
    def from_model(cls, base: Model, dataset: Dataset, forecast_only: bool) -> "Draft":
        """A stored model, to be fine-tuned on `dataset`."""
        same_shape = base.grid.shape == dataset.grid.shape
        if not same_shape or not np.array_equal(base.valid_mask, dataset.valid_mask):
            raise StreamphyError(
                f"the data is not on the grid of {base.folder}; drop --from or regrid"
            )
        if forecast_only and abs(dataset.step_s / base.manifest.step_s - 1) > STEP_TOLERANCE:
            raise StreamphyError(
                f"the data has a frame every {dataset.step_s:g} s and the model every "
                f"{base.manifest.step_s:g} s; set `step_s` in the recipe"
            )
        networks, tempo = restore(base)
        return cls(base.state_space, networks, base.manifest.model_copy(deep=True), tempo)

    def extend_trained_period(self, dataset: Dataset) -> None:
        if dataset.times.max() > CALENDAR_FROM_S:
            before_s = self.manifest.trained_period_s or ()
            times_s = [dataset.times.min(), dataset.times.max(), *before_s]
            self.manifest.trained_period_s = (float(min(times_s)), float(max(times_s)))

    def refitted(self, dataset: Dataset, rng: np.random.Generator) -> StateSpaceModel:
        """The chosen filter fitted to `dataset`, unless that would change its rank."""
        if self.filter_settings is None:
            return self.state_space
        refitted = BasisFitter(dataset, rng).fit(self.filter_settings)
        if refitted.dynamics.shape != self.state_space.dynamics.shape:
            return self.state_space
        return refitted

    def export(self, dataset: Dataset, recipe: Recipe, folder: Path) -> Model:
        """Write the graphs, and record the recipe that rebuilds these very networks."""
        manifest = self.manifest
        manifest.geographic = dataset.grid.geographic
        manifest.crs = dataset.projection.crs.to_wkt() if dataset.projection else None
        built = recipe.model_copy(update={"networks": self.networks.recipe})
        if self.tempo:
            built = built.model_copy(update={"forecast": self.tempo.flow.recipe})
            manifest.tempo = self.tempo.settings()
            manifest.choices["periodic"] = self.tempo.periodic
        manifest.recipe = built.model_dump(exclude_none=True)
        export(folder, len(dataset.variables), self.networks, self.tempo)
        return Model(manifest, dataset.grid, dataset.valid_mask, self.state_space, folder)


def _choose_or_resume(
    fitter: BasisFitter, batches: Batches, recipe: Recipe, budget: Budget
) -> FilterSettings:
    assert budget.checkpoints is not None
    saved = budget.checkpoints / "choice.json"
    if distributed.broadcast(saved.exists()):
        with file_errors(saved, "JSON", checkpoints.FIX):
            rank, taper, ridge, cycles_s, shrink = json.loads(saved.read_text())
        return FilterSettings(rank, taper, ridge, tuple(cycles_s), shrink)
    settings = distributed.broadcast(train_estimator.choose_filter(fitter, batches, recipe, budget))
    if not distributed.rank():
        checkpoints.save(saved, json.dumps(astuple(settings)).encode())
    return settings

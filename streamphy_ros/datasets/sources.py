"""Which log holds which of the values to map."""

from collections.abc import Sequence

from ..core.config import Config, Source
from ..core.errors import StreamphyError
from ..model.model import Model
from .bag.log import BagLog
from .table.log import TableLog

Log = BagLog | TableLog


def assigned(
    logs: Sequence[Log],
    config: Config,
    model: Model | None,
    values: list[str],
    position: str | None,
) -> list[tuple[Log, list[Source]]]:
    """Each log's sources. A log with none is there for its track."""

    def belongs(name: str, log: Log) -> bool:
        """A name that no log has belongs to all, so that the first says what it has instead."""
        return log.has(name) or not any(other.has(name) for other in logs)

    first = [v.name for v in (model.manifest.variables if model else config.variables)] or ["value"]
    inputs = []
    for log in logs:
        own = [value for value in values if belongs(value, log)]
        sources = _sources(log, config, model, own, position) if own or not values else []
        if isinstance(log, TableLog):
            sources = [log.completed(s) for s in sources if belongs(s.fields[0] or first[0], log)]
        inputs.append((log, sources))
    if not any(sources for _, sources in inputs):
        raise StreamphyError(
            f"say what to map from {logs[0].path} with --value; it has: {', '.join(logs[0].mappable())}"
        )
    return inputs


def _sources(
    log: Log, config: Config, model: Model | None, values: list[str], position: str | None
) -> list[Source]:
    """The configured sources, or those that `values` pick or describe."""
    own = [source for source in config.sources if bool(source.topic) == isinstance(log, BagLog)]
    if isinstance(log, BagLog):
        own = list(map(log.completed, own))
    if own and not values:
        return own
    if not values and model and isinstance(log, TableLog):
        values = [v.name for v in model.manifest.variables if v.name in log.mappable()]
    if not own:
        return log.sources(values, position)
    return [source for value in values for source in _picked(log, own, value, position)]


def _picked(log: Log, configured: list[Source], value: str, position: str | None) -> list[Source]:
    """The sources for one `--value`, with as much of the configuration as applies to it."""
    named = [
        s for s in configured if value in (s.topic, s.variable, s.field, f"{s.topic}.{s.field}")
    ]
    if named:
        return named
    if len(configured) > 1 or isinstance(log, BagLog):
        return log.sources([value], position)
    template = configured[0]  # a mooring or column names hold for any column of the table
    changes = {"field": value, "variable": None}
    if template.field:
        changes |= {"units": None, "sigma": None}
    return [template.model_copy(update=changes)]

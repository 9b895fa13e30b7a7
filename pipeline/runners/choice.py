"""Until `check` calls `resolve`."""

from pipeline.config.settings import Config
from pipeline.home.folder import Home
from pipeline.resolve import model
from trainer.family import DataSize


def choose(config: Config, home: Home, data: DataSize) -> model.Choice:
    return model.choose(config, home.served_card(), data)

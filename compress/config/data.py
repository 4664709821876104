"""The options that say how to read the data."""

from typing import Annotated

from pydantic import Field

from compress.config.fields import Count, Listed, Location, Options, option


class DataOptions(Options):
    """What the user can say of the data, where its files leave doubt."""

    label_column: str | None = option(
        None, "The table's column of classes: its header, or its number if there is no header."
    )
    class_names: Location | None = option(
        None, "A text, CSV or JSON file that gives the class name for each label in the data."
    )
    class_depth: Annotated[list[Count] | None, Field(min_length=1), Listed] = option(
        None, "The level of nested folders that names the classes. 1,2 joins two levels' names."
    )
    image_folder: Location | None = option(
        None, "The folder that holds a table's pictures. Default: they are sought beside the table."
    )
    data_config: str | None = option(
        None, "The configuration to read, in a Parquet repository that has several."
    )

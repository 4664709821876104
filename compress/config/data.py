"""The options that say how to read the data."""

from typing import Annotated

from pydantic import Field

from compress.config.fields import Count, Listed, Location, Options, option


class DataOptions(Options):
    """The options that say how to read data whose layout is ambiguous."""

    label_column: str | None = option(
        None, "The table column that holds the labels: its header, or its number if it has none."
    )
    class_names: Location | None = option(
        None, "A text, CSV or JSON file that gives the class name for each label in the data."
    )
    class_depth: Annotated[list[Count] | None, Field(min_length=1), Listed] = option(
        None,
        "The depth of the subfolders that name the classes. 1,2 joins the names of two levels.",
    )
    image_folder: Location | None = option(
        None, "The folder that holds the images that a table lists. Default: the table's folder."
    )
    data_config: str | None = option(None, "Which configuration of a Parquet repository to read.")

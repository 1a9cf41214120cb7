"""The flags. Each becomes the Python keyword of the same name."""

from typing import Annotated, Any

from typer import Argument, Option


def _group(panel: str) -> Any:
    def option(text: str, metavar: str | None = None, *flags: str) -> Any:
        return Option(*flags, help=text, metavar=metavar, rich_help_panel=panel, show_default=False)

    return option


_column, _model, _output, _feed, _read = map(_group, ("Columns", "Model", "Output", "Monitoring and feeds", "Reading"))
Text = str | None
Texts = list[str] | None

Sources = Annotated[
    list[str],
    Argument(
        metavar="SOURCE...",
        help="Files, folders, globs or URLs; - for standard input; or kafka://HOST:PORT/TOPIC.",
    ),
]
ModelFile = Annotated[str, Argument(metavar="MODEL", help="A file written by --out.")]
ModelFiles = Annotated[list[str], Argument(metavar="MODEL...", help="Files written by --out.")]

Target = Annotated[Text, _column("The column to predict.", "COLUMN", "--target", "-y")]
Features = Annotated[Texts, _column("A feature; repeat it. Default: all that can serve.", "COLUMN", "--feature", "-x")]
Categorical = Annotated[Texts, _column("Treat a column as levels; repeat it.", "COLUMN", "--categorical", "-c")]
Drop = Annotated[Texts, _column("Leave a column out; repeat it.", "COLUMN")]
Formula = Annotated[Text, _column("Such as 'y ~ log(x) + a:b + C(hour) + bs(z, df=6)'.", "TEXT")]
By = Annotated[Text, _column("Fit a model for each value of this column.", "COLUMN")]
Weight = Annotated[Text, _column("The column of sample weights.", "COLUMN")]
Offset = Annotated[Text, _column("A column added to the margin, under the log link.", "COLUMN")]
Exposure = Annotated[Text, _column("A column that multiplies the prediction, such as years insured.", "COLUMN")]
Missing = Annotated[Text, _column("indicate (default) gives missing values a term; drop skips their rows.", "HOW")]
Positive = Annotated[Text, _column("The positive class. Default: the later in sort order.", "LABEL")]

_FAMILIES = "huber, quantile, poisson, gamma, tweedie, logistic or softmax. Default: by the target."
FitModel = Annotated[Text, _model(f"lms, ridge, {_FAMILIES}", "NAME")]
SolveModel = Annotated[Text, _model(f"linear, {_FAMILIES}", "NAME")]
Power = Annotated[float | None, _model("Of tweedie, between 1 and 2. Default: 1.5.", "P")]
Quantile = Annotated[float | None, _model("The quantile to predict. Default: 0.5.", "Q")]
Rate = Annotated[Text, _model("auto (default), or a number for the textbook step.", "RATE")]
L1 = Annotated[Text, _model("The L1 penalty. solve also takes cv.", "N")]
L2 = Annotated[Text, _model("The L2 penalty (0.0001 for ridge). solve also takes cv.", "N")]
BatchSize = Annotated[int | None, _model("Rows between changes of the weights. Default: 1.", "ROWS")]
Epochs = Annotated[int | None, _model("Passes over the data, at most. Default: 1.", "N")]
Tol = Annotated[float | None, _model("Stop when an epoch changes the loss by less.", "N")]
HalfLife = Annotated[float | None, _model("Let the reference forget old rows.", "ROWS")]
NoIntercept = Annotated[bool, _model("Fit no intercept.", None, "--no-intercept")]
NoStandardize = Annotated[bool, _model("Penalise, and step on, the raw values.", None, "--no-standardize")]
NoReference = Annotated[bool, _model("Run the learner alone.", None, "--no-reference")]
BestSubset = Annotated[int | None, _model("The best fit with at most this many terms.", "K")]
RobustErrors = Annotated[bool, _model("HC1 standard errors, for unequal noise.", None, "--robust-errors")]
Cluster = Annotated[Text, _model("CR1 standard errors, for noise that is related within groups.", "COLUMN")]
Weights = Annotated[Text, _model("online or reference. Default: those that the summary names.", "WHICH")]
Against = Annotated[Texts, _model("Compare with this model on the same rows; repeat it.", "MODEL")]
Interval = Annotated[float | None, _model("Add prediction intervals at this level, such as 0.95.", "LEVEL")]

Out = Annotated[Text, _output("Write the model here.", "MODEL", "--out", "-o")]
MergeOut = Annotated[str, _output("Write the model here.", "MODEL", "--out", "-o")]
PredictOut = Annotated[str, _output("A .csv or .parquet file. Default: standard output.", "FILE", "--out", "-o")]
Overwrite = Annotated[bool, _output("Replace output files that exist.", None, "--overwrite")]
Init = Annotated[Text, _output("Start from this model's weights and settings.", "MODEL")]
Resume = Annotated[bool, _output("Go on from the checkpoint in --out, if any, with its settings.", None, "--resume")]
Overlap = Annotated[Text, _output("skip or learn rows that --resume cannot tell from learned ones.", "WHAT")]
CheckpointEvery = Annotated[float | None, _output("Between checkpoints. Default: 30.", "SECONDS")]
Predictions = Annotated[Text, _output("Write each row's prediction: .csv, .parquet or -.", "FILE")]
Keep = Annotated[Texts, _output("Copy a column to the output; repeat it.", "COLUMN")]
Json = Annotated[bool, _output("Print one JSON object instead of the summary.", None, "--json")]
Html = Annotated[Text, _output("Write the report as one HTML page.", "FILE")]
Sql = Annotated[bool, _output("As one SQL expression, for DuckDB or SQLite.", None, "--sql")]
All = Annotated[bool, _output("List every term.", None, "--all")]

Window = Annotated[Text, _feed("Of the rolling loss: rows (default 1000), or a duration such as 15min.", "SIZE")]
Time = Annotated[Text, _feed("The time column for a duration. Default: the one date column.", "COLUMN")]
Log = Annotated[Text, _feed("Write each report as a line of JSON.", "FILE")]
Serve = Annotated[Text, _feed("Serve the page, /metrics and /health, on 127.0.0.1 or HOST:PORT.", "PORT")]
Follow = Annotated[bool, _feed("Keep reading as the file grows, or the folder gains files.", None, "--follow")]
Id = Annotated[Text, _feed("Predict rows without a target, and learn them when it comes.", "COLUMN")]
Delay = Annotated[Text, _feed("Replay the labels this late: rows, or a duration such as 24h.", "SIZE")]
FitInterval = Annotated[float | None, _feed("Add bounds at this level, such as 0.9, to --predictions.", "LEVEL")]
Hold = Annotated[int | None, _feed("Rows that may wait for their targets. Default: 100000.", "ROWS")]
KafkaConfig = Annotated[Text, _feed("A properties file of Kafka client settings.", "FILE")]

ChunkRows = Annotated[int | None, _read("Rows read at a time. It does not change the answer.", "ROWS")]
Scheduler = Annotated[Text, _read("The Dask cluster to read on.", "ADDRESS")]
OnError = Annotated[Text, _read("stop or skip, at a bad row. Default: stop, but skip on a feed.", "WHAT")]
Na = Annotated[Texts, _read("Another spelling of missing; repeat it.", "TEXT")]
Real = Annotated[Texts, _read("A number such as -9999 that is no code for missing; repeat it.", "NUMBER")]
Format = Annotated[Text, _read("csv, parquet or jsonl. Default: found.", "NAME")]
Delimiter = Annotated[Text, _read("Default: found.", "CHAR")]
Decimal = Annotated[Text, _read(". or , Default: found for each column.", "CHAR")]
Encoding = Annotated[Text, _read("Default: found among UTF-8, UTF-16 and Windows-1252.", "NAME")]

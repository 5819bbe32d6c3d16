"""The metrics that `evaluate` writes as JSON and returns. Accuracies and other shares are fractions from 0 to 1."""

from typing import NotRequired, TypedDict

from matcli.io.metadata import Provenance


class ClassMetrics(TypedDict):
    """The figures of one class. A ratio is None where its denominator is 0.

    Attributes:
        n: The number of photos or pixels that are labelled as this class.
        accuracy: The share of those that are classified correctly, which is also called recall.
        precision: The share of the predictions of this class that are correct.
        f1: The harmonic mean of accuracy and precision.
    """

    n: int
    accuracy: float | None
    precision: float | None
    f1: float | None


class MapClassMetrics(ClassMetrics):
    """The figures of one class of a map.

    Attributes:
        iou: The intersection over union of the map and the truth, among the scored pixels.
        boundary_f1: The F-score of the class's boundaries. It is None if the class has none in the map or the truth,
            or if the truth covers interiors only.
        area_ratio: The class's area on the map divided by its true area, among the scored pixels.
        mapped_pixels: The number of pixels that the maps give this class, whether they are labelled or not.
        area: The area of those pixels in square metres, or None if a map has no CRS.
    """

    iou: float | None
    boundary_f1: float | None
    area_ratio: float | None
    mapped_pixels: int
    area: float | None


class PhotoRun(TypedDict):
    """The headline figures of one of several runs on photos."""

    file: str
    n: int
    accuracy: float
    mean_class_accuracy: float


class MapRun(TypedDict):
    """The headline figures of one of several runs on maps."""

    file: str
    n: int
    pixel_accuracy: float
    miou: float
    boundary_f1: float | None
    interiors_only: bool
    mean_class_accuracy: float


class ConfusionFigures[PerClass: ClassMetrics](TypedDict):
    """What follows from a confusion matrix, for photos and for maps alike.

    Attributes:
        n: The number of photos or pixels that were scored.
        accuracy: The share of those that are classified correctly.
        mean_class_accuracy: The mean accuracy of the classes that have labels.
        classes: The class names, in the order of `confusion`.
        per_class: Each class's figures, by its name.
        confusion: The counts, with a row for each true class and a column for each predicted one.
    """

    n: int
    accuracy: float
    mean_class_accuracy: float
    classes: list[str]
    per_class: dict[str, PerClass]
    confusion: list[list[int]]


class PhotoFigures(ConfusionFigures[ClassMetrics]):
    """How well photos were classified.

    With several runs, the two accuracies are means over the runs, each `_std` key has a sample standard deviation, and
    `runs` has each run's figures. The other figures pool the runs. `calibration_error` is None without probabilities.
    """

    calibration_error: float | None
    accuracy_std: NotRequired[float]
    mean_class_accuracy_std: NotRequired[float]
    runs: NotRequired[list[PhotoRun]]


class MapFigures(ConfusionFigures[MapClassMetrics]):
    """How well pixels were classified. Several runs are joined as in `PhotoFigures`.

    Attributes:
        pixel_accuracy: The same figure as `accuracy`, under its usual name in segmentation.
        miou: The mean IoU of the classes that the truth or the map has among the scored pixels.
        boundary_f1: The mean boundary F-score of the classes that have one, or None if `interiors_only`. With several
            runs it is the mean of those that have one, and has a deviation if at least two do.
        interiors_only: Whether the truth, of every run, holds almost no boundary between classes.
        unmapped: The share of the labelled pixels that have no class in the map. They are not scored.
    """

    pixel_accuracy: float
    miou: float
    boundary_f1: float | None
    interiors_only: bool
    unmapped: float
    pixel_accuracy_std: NotRequired[float]
    miou_std: NotRequired[float]
    boundary_f1_std: NotRequired[float]
    mean_class_accuracy_std: NotRequired[float]
    runs: NotRequired[list[MapRun]]


class PairedFigures(TypedDict):
    """How two models differ on the same photos: on all of them, or on those of one class.

    Attributes:
        n: The number of photos that were compared.
        groups: The number of independent groups that they form, such as samples.
        accuracy: The accuracy of the evaluated model on those photos.
        against_accuracy: That of the model that it is compared against.
        difference: The first accuracy minus the second.
        fixed: The number of photos that only the evaluated model gets right.
        broken: The number that only the other model gets right.
        p_value: That of an exact two-sided permutation test on the groups. A class's allows for the number of classes.
        significant: Whether `p_value` is below 0.05.
    """

    n: int
    groups: int
    accuracy: float
    against_accuracy: float
    difference: float
    fixed: int
    broken: int
    p_value: float
    significant: bool


class ComparisonMetrics(PairedFigures):
    """The comparison with the predictions that `--against` gives.

    Attributes:
        against_models: The names of the models that made those predictions, if they say.
        interval: The two ends of a 95% confidence interval for `difference`.
        disagreements: The number of compared photos for which the answers differ, even if both are wrong.
        trained_on: The number of photos that both answer for, but that one of the models was trained on.
        unpaired: The number of scored photos that the other predictions lack.
        against_unpaired: The number of held-out photos that only the other predictions have.
        relabelled: The number of compared photos that have another label there. That label is not used.
        per_class: The figures of each class that has compared photos, by its name.
    """

    against_models: list[str]
    interval: list[float]
    disagreements: int
    trained_on: int
    unpaired: int
    against_unpaired: int
    relabelled: int
    per_class: dict[str, PairedFigures]


class PhotoMetrics(PhotoFigures):
    """The figures for photos, with what a reader must know to judge them.

    Attributes:
        trained_on: The number of rows that are left out because the model was trained on them.
        colour_only: The number of scored rows that had no usable pair, and were classified from their colour view.
        unanswered: The number of scored rows without a prediction. They count as wrong, and are not in `confusion`.
        simulated: Whether any of the data is simulated.
        models: The names of the models that made the predictions, if they say.
        comparison: The comparison with another model, under `--against`. It changes none of the other figures.
    """

    trained_on: int
    colour_only: int
    unanswered: int
    simulated: bool
    models: list[str]
    comparison: NotRequired[ComparisonMetrics]


class MapMetrics(MapFigures):
    """The figures for maps, with what a reader must know to judge them.

    Attributes:
        trained_on: The number of labelled pixels that are left out because the model was trained on them.
        outside_legend: The number of the truth's pixels that are left out because the legend lacks their id or colour.
        simulated: Whether any of the data is simulated.
    """

    trained_on: int
    outside_legend: int
    simulated: bool


class MetricsHeader(Provenance):
    """The keys that a metrics file begins with. Its `kind` is `metrics`."""

    kind: str


class PhotoMetricsFile(MetricsHeader, PhotoMetrics):
    """The whole JSON of `evaluate` for photos."""


class MapMetricsFile(MetricsHeader, MapMetrics):
    """The whole JSON of `evaluate` for maps."""

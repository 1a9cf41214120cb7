"""Where each number lies in a learner's arrays. `weights.py` allocates them; the kernels index them."""

import numpy as np

from streamreg.core.jit import inline
from streamreg.core.simd import WIDTH, Pointer, shift
from streamreg.families.base import Key

BASE, AVERAGE, ITERATE, WATCH = range(4)  # the lanes that have a role; `lanes.py` describes all eight

# A mix (see `mixing.py`) has a matrix and two vectors with an entry for each lane, and then some scalars.
GRAM = 0
GAINS, SHARES = WIDTH * WIDTH, WIDTH * WIDTH + WIDTH
(
    UNIT,  # of the errors
    LEVEL,  # their mean square lately, in that unit
    SOLVED_AT,  # the value of ROWS
    JUDGED,  # sums that fade as the matrix does: of rows,
    ERROR_SQUARES,
    PAIRS,  # and of the pairs of rows between two solves, with their errors' products
    PAIR_PRODUCTS,
    NEW_JUDGED,  # sums since the last solve
    NEW_ERRORS,
    NEW_SQUARES,
    LOSS,  # lately, for a quantile
) = range(SHARES + WIDTH, SHARES + WIDTH + 11)
MIX = SHARES + 3 * WIDTH

# `head` starts with the mix for the predictions that are given, and the one for weights that must last.
TRACKING_MIX, LASTING_MIX = 0, MIX
# Then come vectors that hold one value for each lane,
(
    BIAS,
    BIAS_SERVED,  # "served" weights are those that predict while a mini-batch is open
    BIAS_SNAPSHOT,  # a snapshot is kept to see how weights fare on later rows
    RATE,  # of dense terms
    BIAS_RATE,
    SLOT_RATE,  # a sparse term's rate is SLOT_RATE + SLOT_BOOST / (times seen + SLOT_PRIOR)
    SLOT_BOOST,
    DAMPING,  # the mean factor by which implicit steps were shortened
    BLEND,  # the shares with which the step predicts
    BLEND_SERVED,
    LASTING,  # the shares of the lasting weights
    LASTING_SNAPSHOT,
    PENALTY,  # of the dense weights, at the last refresh
    IS_AVERAGE,  # 1 in that lane
    SPAN_SQUARES,  # since the last snapshot: its squared errors,
    RUN_ERRORS,  # their sum over a short run of rows,
    RUN_SQUARES,  # and the squares of those sums
    LANE_LOSS,  # lately, for a quantile
    PATIENCE,  # the largest error that a lane pulls with, in residual scales
) = range(2 * MIX, 2 * MIX + 19 * WIDTH, WIDTH)
# the settings,
SETTINGS = PATIENCE + WIDTH
FAMILY, PARAMETER, HAS_RESIDUALS, ROBUST_THRESHOLD, GAIN = range(SETTINGS, SETTINGS + 5)
LR, L1, L2, LOG_KEEP, BATCH, INTERCEPT, SCALED, RAW_PENALTY, HORIZON = range(SETTINGS + 5, SETTINGS + 14)
# (HORIZON is a delay that the user gave, or 0)
IS_LOG_LINK, LOSS_GAIN = range(SETTINGS + 14, SETTINGS + 16)  # the latter is 0 but for a quantile
IS_SPARING = SETTINGS + 16  # whether it refreshes less often while it is young, as each of many groups does
# and the running scalars.
RUNNING = SETTINGS + 17
(
    ROWS,
    AGE,  # of the base: its rows, or fewer once a lasting change has outdated them
    FRESH_SHARE,  # AGE over ROWS
    RESCALE_AT,  # the row at which the scales are checked after a restart, or 0
    BATCHES,
    IN_BATCH,
    REFRESHED,  # the value of ROWS at the last refresh
    NEXT_REFRESH,
    SNAPSHOT,  # and at the last snapshot
    NEXT_SNAPSHOT,
    SPAN_ROWS,  # that have judged it,
    SPAN_UNIT,  # and the unit of their errors
    NORM,  # mean squared norm of a row
    NORM_SUM,
    MEAN_WEIGHT,
    TARGET_SUM,  # for a loss whose curvature depends on the mean
    LARGEST_TARGET,
    SCALE,  # of the residuals
    ERROR_BOUND,
    CLIPPED_RUN,
    UNUSUAL_ERROR,  # the largest since the last refresh, on a row with a clipped or missing value
    RESIDUAL,
    CARRY,  # the share of the last residual that the next prediction keeps
    LAG,  # how many labels come between a prediction and its own, lately
    FIRST_TARGET,
    SECOND_TARGET,
    STRETCH,  # how many rows count as one in the rates, since each tells little
    STARTED,  # the value of ROWS from which predictions are worth judging
    POSITIVES,  # for the log link: the first targets above zero,
    EXPOSURE,  # and that of the rows until then
    CURVATURE,  # its mean lately, or 0 unless the targets have proved to be counts, amounts or proportions,
    NEW_CURVATURE,  # and sums since the last event
    NEW_WEIGHT,
    NOISE,  # the mean square of error over curvature
    LAST_LOSS,  # for a quantile: that of the base,
    SHIFT,  # and what is added to the last residual
    GATED,  # 0 once raw values need no check but that they are finite
) = range(RUNNING, RUNNING + 37)
HEAD = (GATED // WIDTH + 1) * WIDTH
RESTART_AGE = 256.0

# `columns` has these rows, with one value for each dense column: first what each row needs,
MEAN, INVERSE, GATE, SUM, SQUARES, Z = range(6)
# then the rest of its scale, the range of its first values, and its moments over the window under way.
SD, BOUND, EXCESS, WILD, COUNT, ABSENT, CENTRE, RECENT = range(6, 14)
TRIAL, LOW, HIGH = range(14, 17)
WINDOW_COUNT, WINDOW_MEAN, WINDOW_SQUARES = range(17, 20)
COLUMN_FIELDS = 20
MIN_BOUND = 5.0  # standardised values are clipped here, until larger ones recur

# `dense` has these planes, with the lanes of each column side by side. A weight is its VALUE moved towards
# zero by its THRESHOLD (the L1 penalty gathered so far), stopping at zero.
VALUE, THRESHOLD, WEIGHT_SNAPSHOT, KEEP, PULL, VALUE_SERVED, THRESHOLD_SERVED = range(7)
PLANES = 7

# A sparse term (a level, or a missing-value indicator) is one record: four counters, then its lanes' values and
# snapshots and, as far as the settings need them, their decay rates, thresholds and served copies.
SEEN, STAMP, SERVED_IN, SNAPSHOT_IN = range(4)
TERM_COUNTERS = 4
TERM_VALUE, TERM_SNAPSHOT, TERM_RATE, TERM_THRESHOLD, TERM_VALUE_SERVED, TERM_THRESHOLD_SERVED = range(6)
SLOT_PRIOR = 4.0

# A kernel's only argument is an int64 array of addresses and sizes, which keeps a call for one row cheap.
(
    AT_HEAD,
    AT_COLUMNS,
    AT_DENSE,
    AT_GAPS,
    AT_LEVELS,
    AT_TYPICAL,  # a record for each categorical column, with its average level; none if new levels start from zero
    AT_SCRATCH,
    WIDTH_OF,
    PADDED,
    RECORD,
    LEVEL_COUNT,
    TYPICAL_COUNT,
    ROW_COUNT,
    AT_ADDRESSES,
    STRIDE,
    AT_SLOTS,
    SLOT_COLUMNS,
    AT_STARTS,  # 0 unless there are sparse terms with values,
    AT_SPARSE_SLOTS,  # as `core/sparse.py` describes
    AT_VALUES,
    MOST_SLOTS,  # in a row, of both kinds
    AT_TARGET,
    AT_WEIGHTS,
    AT_OFFSETS,
    AT_OUT,
    AT_WATCHED,  # for the watch lane's predictions; 0 if they are not wanted
    AT_AHEAD,  # for the snapshot's predictions of the rows that judge it; likewise
    AT_FORECASTS,  # 0 unless labels may come late,
    AT_ORIGINS,  # as `core/forecasts.py` describes
    FIRST_ROW,  # the number of the call's first row among the forecasts
    DIVERGED_AT,
) = range(31)
CALL = 31
TILE = 32  # rows transposed from columns at a time


def planes_needed(head: np.ndarray) -> int:
    """The step touches no later plane under these settings."""
    if head[BATCH] > 1:
        return PLANES
    return PULL + 1 if head[L1] or head[L2] else WEIGHT_SNAPSHOT + 1


@inline
def family_of(head: Pointer) -> Key:
    return int(head[FAMILY]), head[PARAMETER]


@inline
def part(record: Pointer, which: int, lanes: int) -> Pointer:
    return shift(record, TERM_COUNTERS + which * lanes)

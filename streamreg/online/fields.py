"""Where each number lies in a learner's arrays. `weights.py` allocates them; the kernels index them."""

from streamreg.core.jit import inline
from streamreg.core.simd import WIDTH, Pointer, shift

# `head` starts with vectors that hold one value for each lane.
(
    BIAS,
    BIAS_SERVED,  # "served" weights are those that predict while a mini-batch is open
    RATE,  # of dense terms
    BIAS_RATE,
    SLOT_RATE,  # a sparse term's rate is SLOT_RATE + SLOT_BOOST / (times seen + SLOT_PRIOR)
    SLOT_BOOST,
    DAMPING,  # the mean factor by which implicit steps were shortened
    BLEND,
    BLEND_SERVED,
    REGRET,
    VARIATION,
    PRIOR,
    PENALTY,  # of the dense weights, at the last refresh
    AVERAGED,  # 1 in the lane that averages its neighbour
    PATIENCE,  # the largest error that a lane pulls with, in residual scales
) = range(0, 15 * WIDTH, WIDTH)
WATCH = 2  # the lane whose errors show drift: the blend adapts too fast to show it for long
# Then come the settings,
SETTINGS = 15 * WIDTH
FAMILY, HAS_RESIDUALS, ROBUST_THRESHOLD, GAIN = range(SETTINGS, SETTINGS + 4)
LR, L1, L2, LOG_KEEP, BATCH, INTERCEPT, SCALED, RAW_PENALTY = range(SETTINGS + 4, SETTINGS + 12)
# and the running scalars.
RUNNING = SETTINGS + 12
(
    ROWS,
    BATCHES,
    IN_BATCH,
    REFRESHED,  # the value of ROWS at the last refresh
    NEXT_REFRESH,
    NORM,  # mean squared norm of a row
    NORM_SUM,
    MEAN_WEIGHT,
    LARGEST_TARGET,
    SCALE,  # of the residuals
    ERROR_BOUND,
    CLIPPED_RUN,
    RESIDUAL,
    RESIDUAL_XY,
    RESIDUAL_XX,
    CARRY,  # the share of the last residual that the next prediction keeps
    FIRST_TARGET,
    SECOND_TARGET,
    GATED,  # 0 once raw values need no check but that they are finite
) = range(RUNNING, RUNNING + 19)
HEAD = 19 * WIDTH

# `columns` has these rows, with one value for each dense column.
MEAN, INVERSE, GATE, SUM, SQUARES, Z, SD, BOUND, COUNT, ABSENT, TRIAL, LOW, HIGH, CENTRE, RECENT = range(15)
COLUMN_FIELDS = 15
MIN_BOUND = 5.0  # standardised values are clipped here, until larger ones recur

# `dense` has these planes, with the lanes of each column side by side. A weight is its VALUE moved towards
# zero by its THRESHOLD (the L1 penalty gathered so far), stopping at zero.
VALUE, THRESHOLD, VALUE_SERVED, THRESHOLD_SERVED, KEEP, PULL = range(6)
PLANES = 6

# A sparse term (a level, or a missing-value indicator) is one record: three counters, then its lanes'
# values and, as far as the settings need them, their decay rates, thresholds and served copies.
SEEN, STAMP, SERVED_IN = range(3)
TERM_COUNTERS = 3
TERM_VALUE, TERM_RATE, TERM_THRESHOLD, TERM_VALUE_SERVED, TERM_THRESHOLD_SERVED = range(5)
SLOT_PRIOR = 4.0

# A kernel's only argument is an int64 array of addresses and sizes, which keeps a call for one row cheap.
(
    AT_HEAD,
    AT_COLUMNS,
    AT_DENSE,
    AT_GAPS,
    AT_LEVELS,
    AT_SCRATCH,
    WIDTH_OF,
    PADDED,
    RECORD,
    LEVEL_COUNT,
    ROW_COUNT,
    AT_ADDRESSES,
    STRIDE,
    AT_SLOTS,
    AT_VALUES,  # of the slots; 0 if they are all 1
    SLOT_COLUMNS,
    AT_TARGET,
    AT_WEIGHTS,
    AT_OUT,
    AT_WATCHED,  # for the watch lane's predictions; 0 if they are not wanted
    DIVERGED_AT,
) = range(21)
CALL = 21
TILE = 32  # rows transposed from columns at a time


@inline
def part(record: Pointer, which: int, lanes: int) -> Pointer:
    return shift(record, TERM_COUNTERS + which * lanes)
